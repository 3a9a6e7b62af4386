/* Two labels make a binary task; words, or a few whole numbers, make classes; other numbers make a
 * regression. */
#include "worker/data/features/labels.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/features/polarity.h"

enum { MAX_NUMBERED_CLASSES = 20 };

/* NumPy writes the label 1 as 1.000000000000000000e+00. */
static px_span plain_label(px_span text, char spare[PX_NUMBER_TEXT_BYTES]) {
  double value = 0;
  if (text.size > 4 && text.at[text.size - 3] == '+' && px_parse_double(text, &value))
    return px_number_text(value, spare);
  return px_id_text(true, text).size ? text : (px_span){"", 0};
}

px_span px_target_text(const px_column_block *block, int64_t column, size_t row,
                       char spare[PX_NUMBER_TEXT_BYTES]) {
  const px_cell cell = px_cells(block, column)[row];
  if (block->label_type == PX_CELL_TEXT) {
    const px_span text = px_raw_text(cell, spare);
    return block->schema->typed && text.size > 1 ? plain_label(text, spare) : text;
  }
  if (isnan(cell.real)) return (px_span){"", 0};
  if (cell.real >= 0 && cell.real < 10 && cell.real == (int)cell.real)
    return (px_span){&"0123456789"[(int)cell.real], 1};
  return (px_span){spare, (size_t)snprintf(spare, PX_NUMBER_TEXT_BYTES, "%.17g", cell.real)};
}

/* Beside the positive "click", the label "none" is a negative. */
bool px_label_is_missing(const px_schema *schema, const px_head *head, px_span name) {
  double number = 0;
  return schema->typed && px_number_is_missing(true, name) &&
         (!head->others_negative || px_parse_double(px_span_of(head->classes->name), &number) ||
          strcmp(head->classes->name, "true") == 0);
}

static px_status count_label(px_label_tally *tally, px_span name, uint64_t times, px_error *err) {
  const uint64_t hash = px_hash_bytes(name.at, name.size, 0);
  if (tally->n_distinct > PX_MAX_CLASSES) return PX_OK;
  size_t i = 0;
  while (i < tally->n_distinct && tally->distinct[i].hash != hash) i++;
  if (i == tally->n_distinct) {
    PX_RESERVE(tally->distinct, tally->capacity, i + 1, err);
    tally->distinct[tally->n_distinct++] = (px_label_count){.hash = hash};
    if (!px_text_copy(tally->distinct[i].name, PX_LABEL_BYTES, name))
      return PX_FAIL(err, PX_INVALID, "the label \"%.*s...\" is longer than %d bytes",
                     PX_SPAN_ARGS(name), PX_LABEL_BYTES - 1);
  }
  tally->distinct[i].count += times;
  return PX_OK;
}

px_status px_label_tally_add(px_label_tally *tally, px_span label, px_error *err) {
  const px_span name = px_label_canonical(label);
  tally->n_rows++;
  if (!name.size) return PX_OK; /* reported when its row is trained on */
  double value = 0;
  if (px_parse_double(label, &value))
    px_moments_add(&tally->numbers, value);
  else
    tally->n_words++;
  tally->n_fractions += value != floor(value);
  /* Past a few hundred fractions these are no classes, and counting them is slow. */
  return tally->n_fractions && tally->n_distinct > 256 && !tally->n_words
             ? PX_OK
             : count_label(tally, name, 1, err);
}

void px_label_tally_free(px_label_tally *tally) { free(tally->distinct); }

/* Numbers by value, then words by their bytes. */
static int by_name(const void *a, const void *b) {
  const char *left = ((const px_label_count *)a)->name, *right = ((const px_label_count *)b)->name;
  double x = INFINITY, y = INFINITY;
  if (!px_parse_double(px_span_of(left), &x)) x = INFINITY;
  if (!px_parse_double(px_span_of(right), &y)) y = INFINITY;
  return x != y ? (x > y) - (x < y) : strcmp(left, right);
}

/* A few words among many numbers are mistakes, and reading their rows will say so. */
static bool is_numeric(const px_label_tally *tally) {
  return tally->n_words <= tally->numbers.count / 50;
}

static void drop_stray_words(px_label_tally *tally) {
  double value = 0;
  while (is_numeric(tally) && tally->n_distinct &&
         !px_parse_double(px_span_of(tally->distinct[tally->n_distinct - 1].name), &value))
    tally->n_distinct--;
}

/* Among numbers, or beside a yes and a no, a word such as None is no class, and its rows are bad.
 * Beside a yes alone it is the no. */
static void drop_missing(px_label_tally *tally) {
  const char *others[2] = {"", ""};
  size_t n_others = 0;
  bool all_plain = true;
  double value = 0;
  for (size_t i = 0; i < tally->n_distinct; i++) {
    const px_span name = px_span_of(tally->distinct[i].name);
    if (px_number_is_missing(true, name)) continue;
    all_plain &= px_parse_double(name, &value) || px_polarity(name);
    others[n_others++ > 0] = name.at;
  }
  if (n_others < 2 ? px_polarity(px_span_of(others[0])) >= 0
                   : !all_plain && (n_others > 2 || !px_polarity_order(others[0], others[1])))
    return;
  n_others = 0;
  for (size_t i = 0; i < tally->n_distinct; i++)
    if (px_number_is_missing(true, px_span_of(tally->distinct[i].name)))
      tally->n_words -= tally->distinct[i].count;
    else
      tally->distinct[n_others++] = tally->distinct[i];
  tally->n_distinct = n_others;
}

/* As when files that write 0 and 1 were joined with some that write False and True. */
static bool is_yes_or_no(const px_label_tally *tally) {
  size_t n_positive = 0;
  for (size_t i = 0; i < tally->n_distinct; i++) {
    const int polarity = px_polarity(px_span_of(tally->distinct[i].name));
    if (!polarity) return false;
    n_positive += polarity > 0;
  }
  const bool has_three_numbers = tally->n_distinct > 2 && strcmp(tally->distinct[1].name, "0") == 0;
  return n_positive && n_positive < tally->n_distinct && !has_three_numbers;
}

static px_task_type guess_task(const px_label_tally *tally, const px_data_options *options,
                               const px_schema *schema, const px_head *head) {
  if (options->positive) return PX_BINARY;
  if (options->classes || head->n_scores > 1) return PX_MULTICLASS;
  if (tally->n_distinct <= 2 || is_yes_or_no(tally)) return PX_BINARY;
  if (head->n_scores && is_numeric(tally)) return PX_REGRESSION;
  const bool few_whole = !tally->n_fractions && tally->n_distinct <= MAX_NUMBERED_CLASSES &&
                         2 * tally->n_distinct <= tally->n_rows;
  /* Words among measurements, such as <1.0, make bad rows and not a class of every number. */
  if (tally->numbers.count > 2 * tally->n_words && tally->n_fractions &&
      tally->n_distinct > MAX_NUMBERED_CLASSES)
    return PX_REGRESSION;
  return !is_numeric(tally) || few_whole || schema->format == PX_FORMAT_IDX ? PX_MULTICLASS
                                                                            : PX_REGRESSION;
}

static px_status add_class(px_head *head, px_span name, bool positive, px_error *err) {
  for (uint32_t i = 0; i < head->n_classes; i++)
    if (px_span_is(name, head->classes[i].name)) return PX_OK;
  if (head->n_classes == PX_MAX_CLASSES)
    return PX_FAIL(err, PX_INVALID,
                   "the label has more than %d classes\n  Check --label, or use --task regression.",
                   PX_MAX_CLASSES);
  px_class *added = &head->classes[head->n_classes++];
  added->positive = positive;
  if (name.size && px_text_copy(added->name, sizeof added->name, name)) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "a class's name must have from 1 to %d bytes",
                 PX_LABEL_BYTES - 1);
}

static px_status add_listed(px_head *head, const char *list, bool positive, px_error *err) {
  for (px_span item; px_list_next(&list, &item);)
    PX_TRY(add_class(head, px_label_canonical(item), positive, err));
  return PX_OK;
}

static px_status refuse(const px_label_tally *tally, const char *problem, const char *advice,
                        px_error *err) {
  px_error_set(err, PX_INVALID, "%s; the labels seen are", problem);
  for (size_t i = 0; i < PX_MIN(tally->n_distinct, 10); i++)
    px_error_append(err, "%s \"%.40s\"", i ? "," : "", tally->distinct[i].name);
  px_error_append(err, "%s\n  %s", tally->n_distinct > 10 ? " ..." : "", advice);
  return PX_INVALID;
}

/* Of two numbers the larger is positive; of two words the one that says so, or else the rarer. */
static px_status pair_classes(const px_label_tally *tally, px_head *head,
                              const px_data_options *options, px_error *err) {
  static const char *const pairs[][2] = {{"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}};
  const px_label_count *first = &tally->distinct[0],
                       *second = &tally->distinct[tally->n_distinct - 1];
  for (size_t i = 0; is_yes_or_no(tally) && i < tally->n_distinct; i++) {
    const px_span name = px_span_of(tally->distinct[i].name);
    PX_TRY(add_class(head, name, px_polarity(name) > 0, err));
  }
  if (head->n_classes) return PX_OK;
  if (tally->n_distinct > 2)
    return refuse(tally, "a binary task needs two labels", "Name the positive ones in --positive.",
                  err);
  for (size_t i = 0; i < PX_COUNT(pairs); i++) {
    const int n_matching =
        (strcmp(first->name, pairs[i][0]) == 0) + (strcmp(second->name, pairs[i][1]) == 0);
    if (n_matching < (int)tally->n_distinct)
      continue; /* a rare class may be missing from the sample */
    PX_TRY(add_class(head, px_span_of(pairs[i][0]), false, err));
    return add_class(head, px_span_of(pairs[i][1]), true, err);
  }
  if (first == second)
    return refuse(tally, "there is only one label",
                  options->follows ? "Name the positive one in --positive, even if it has not come "
                                     "yet, or raise --sample-rows."
                                   : "Check --label, or give --positive.",
                  err);
  const int order = tally->n_words ? px_polarity_order(first->name, second->name) : 1;
  const bool second_is_positive = order ? order > 0 : second->count <= first->count;
  if (!order)
    px_log_warn(
        options->log,
        "of the labels \"%.60s\" and \"%.60s\", the rarer \"%.60s\" is taken as positive\n  "
        "Name the positive one in --positive.",
        first->name, second->name, (second_is_positive ? second : first)->name);
  PX_TRY(add_class(head, px_span_of(first->name), !second_is_positive, err));
  return add_class(head, px_span_of(second->name), second_is_positive, err);
}

static px_status settle_binary(const px_label_tally *tally, const px_data_options *options,
                               bool whole, px_head *head, px_error *err) {
  const char *positive = options->positive;
  head->others_negative = positive != NULL;
  PX_TRY(positive ? add_listed(head, positive, true, err)
                  : pair_classes(tally, head, options, err));
  uint64_t n_positive = 0;
  for (size_t i = 0; i < tally->n_distinct; i++)
    for (uint32_t c = 0; c < head->n_classes; c++)
      if (head->classes[c].positive && strcmp(head->classes[c].name, tally->distinct[i].name) == 0)
        n_positive += tally->distinct[i].count;
  /* So that the parser does not take one of these for a misspelt positive, or for missing. */
  for (uint32_t c = 0, n_listed = head->n_classes; positive && c < n_listed; c++)
    for (size_t i = 0; i < tally->n_distinct; i++)
      if (px_labels_alike(px_span_of(head->classes[c].name), px_span_of(tally->distinct[i].name)) ||
          px_number_is_missing(true, px_span_of(tally->distinct[i].name)))
        PX_TRY(add_class(head, px_span_of(tally->distinct[i].name), false, err));
  if (positive && !n_positive && options->follows)
    px_log_warn(options->log,
                "no label in the stream's sample is the positive %.100s\n  Check its spelling, or "
                "raise --sample-rows.",
                positive);
  else if (positive && !n_positive && (whole || tally->n_distinct > 1))
    return refuse(tally, "no label matches --positive", "Spell it as the file does.", err);
  head->label_mean = (double)n_positive / (double)tally->n_rows;
  return PX_OK;
}

px_status px_head_add_positives(px_head *head, const char *list, px_error *err) {
  px_head named = {0};
  PX_ALLOC(named.classes, PX_MAX_CLASSES, err);
  px_status status = add_listed(&named, list, true, err);
  const uint32_t n_positive = named.n_classes;
  for (uint32_t i = 0; status == PX_OK && i < head->n_classes; i++) {
    const px_class *known = &head->classes[i];
    bool is_named = false;
    for (uint32_t c = 0; c < n_positive; c++)
      is_named |= strcmp(named.classes[c].name, known->name) == 0;
    status =
        is_named == known->positive
            ? add_class(&named, px_span_of(known->name), false, err)
            : PX_FAIL(err, PX_INVALID, "--positive: the model of --init-from takes \"%.60s\" as %s",
                      known->name,
                      known->positive ? "positive\n  List it too." : "negative\n  Leave it out.");
  }
  if (status != PX_OK) return free(named.classes), status;
  free(head->classes);
  head->classes = named.classes;
  head->n_classes = named.n_classes;
  head->others_negative = true;
  return PX_OK;
}

/* Labels that all number one of an imported model's scores mean those, seen in the sample or not.
 */
static px_status number_classes(const px_label_tally *tally, px_head *head, px_error *err) {
  uint64_t number = 0;
  for (size_t i = 0; i < tally->n_distinct; i++)
    if (!px_parse_u64(px_span_of(tally->distinct[i].name), &number) || number >= head->n_scores)
      return PX_OK;
  for (uint32_t i = 0; i < head->n_scores; i++) {
    char name[PX_NUMBER_TEXT_BYTES];
    snprintf(name, sizeof name, "%u", i);
    PX_TRY(add_class(head, px_span_of(name), false, err));
  }
  return PX_OK;
}

/* A word among numbered classes is more often a tool's way to write a missing label. */
static void warn_of_odd_class(const px_label_tally *tally, px_log *log) {
  double value = 0;
  for (size_t i = 0; i < tally->n_distinct; i++) {
    const px_span name = px_span_of(tally->distinct[i].name);
    if (px_parse_double(name, &value) ||
        (tally->n_words > tally->numbers.count &&
         (!px_number_is_missing(true, name) || px_span_is_caseless(name, "none"))))
      continue;
    px_log_warn(
        log,
        "the label \"%.60s\" is taken for a class\n  If it stands for a missing label, give "
        "it in --missing; if not, list the classes in --classes.",
        name.at);
    return;
  }
}

static px_status settle_multiclass(const px_label_tally *tally, const px_data_options *options,
                                   px_head *head, px_error *err) {
  PX_TRY(add_listed(head, options->classes, false, err));
  if (!options->classes) warn_of_odd_class(tally, options->log);
  if (!options->classes) PX_TRY(number_classes(tally, head, err));
  for (size_t i = 0; !options->classes && i < tally->n_distinct; i++)
    PX_TRY(add_class(head, px_span_of(tally->distinct[i].name), false, err));
  if (head->n_scores && head->n_scores != head->n_classes) {
    char problem[128];
    snprintf(problem, sizeof problem,
             "the model gives %u score%s for a row, but there are %u classes", head->n_scores,
             head->n_scores == 1 ? "" : "s", head->n_classes);
    return refuse(
        tally, problem,
        "Check --label and --task, or list the classes in the model's order in --classes.", err);
  }
  return head->n_classes > 1
             ? PX_OK
             : refuse(tally, "a multiclass task needs two classes or more",
                      options->follows ? "List them in --classes, or raise --sample-rows."
                                       : "List them in --classes.",
                      err);
}

px_status px_label_tally_settle(px_label_tally *tally, const px_data_options *options, bool whole,
                                const px_schema *schema, px_head *head, px_error *err) {
  if (!tally->n_distinct)
    return PX_FAIL(err, PX_INVALID, "the label is missing in every row that was sampled\n  %s",
                   px_format_has_pairs(schema->format)
                       ? "Start each row with its label alone; one with a weight, as in 1:0.5, is "
                         "not read."
                       : "Check --label.");
  qsort(tally->distinct, tally->n_distinct, sizeof *tally->distinct, by_name);
  if (!options->classes) drop_missing(tally);
  if (!options->positive && tally->n_distinct > 2 && !is_yes_or_no(tally)) drop_stray_words(tally);
  head->task = options->task_given ? options->task : guess_task(tally, options, schema, head);
  if ((options->positive && head->task != PX_BINARY) ||
      (options->classes && head->task != PX_MULTICLASS))
    return PX_FAIL(
        err, PX_INVALID,
        "--positive is for binary tasks and --classes for multiclass ones, but the task is %s",
        px_task_names[head->task]);
  if (head->task != PX_MULTICLASS && head->n_scores > 1)
    return PX_FAIL(err, PX_INVALID,
                   "the model gives %u scores for a row, but a %s task takes one\n  Use --task "
                   "multiclass, or --loss.",
                   head->n_scores, px_task_names[head->task]);
  if (head->task == PX_RANK) {
    head->label_mean = tally->numbers.mean;
    return tally->numbers.count
               ? PX_OK
               : refuse(tally, "ranking needs grades, which are numbers", "Check --label.", err);
  }
  if (head->task == PX_REGRESSION) {
    if (!tally->numbers.count)
      return refuse(tally, "regression needs numbers", "Check --label and --task.", err);
    const double deviation = px_moments_deviation(&tally->numbers);
    if (!isfinite(deviation))
      return PX_FAIL(err, PX_INVALID, "the labels are too large to standardise");
    head->label_mean = schema->signature.n_inputs ? 0 : tally->numbers.mean;
    head->label_deviation = deviation > 0 && !schema->signature.n_inputs ? deviation : 1;
    return PX_OK;
  }
  free(head->classes); /* of an earlier sample */
  head->n_classes = 0;
  PX_ALLOC(head->classes, PX_MAX_CLASSES, err);
  if (head->task == PX_BINARY) return settle_binary(tally, options, whole, head, err);
  return settle_multiclass(tally, options, head, err);
}
