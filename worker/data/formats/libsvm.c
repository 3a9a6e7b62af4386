/* LIBSVM rows: a label, perhaps a qid:, then INDEX:VALUE pairs, perhaps a # comment. An index is
 * any 64-bit number and is the key itself. libffm has FIELD:INDEX:VALUE instead. */
#include "actors/base/memory.h"
#include "worker/data/formats/lines.h"
#include "worker/data/formats/readers.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r'; }

static px_span next_word(px_span *row) {
  const char *at = row->at, *end = at + row->size;
  while (at < end && is_space(*at)) at++;
  const char *start = at;
  while (at < end && !is_space(*at) && *at != '#') at++;
  *row = (px_span){at, at < end && *at == '#' ? 0 : (size_t)(end - at)};
  return (px_span){start, (size_t)(at - start)};
}

/* Takes the label off the front of a row. It is empty if the row starts with a pair. */
static px_span take_label(px_span *row) {
  px_span rest = *row;
  const px_span word = next_word(&rest);
  if (memchr(word.at, ':', word.size)) return (px_span){word.at, 0};
  *row = rest;
  return word;
}

static bool is_qid(px_span word) { return word.size > 4 && memcmp(word.at, "qid:", 4) == 0; }

static px_span take_qid(px_span *row) {
  px_span rest = *row;
  const px_span word = next_word(&rest);
  if (!is_qid(word)) return (px_span){word.at, 0};
  *row = rest;
  return (px_span){word.at + 4, word.size - 4};
}

/* Takes a whole number and its colon off a word. */
static bool take_number(px_span *word, uint64_t *number) {
  size_t colon = 0;
  while (colon < word->size && word->at[colon] != ':') colon++;
  if (colon == word->size || !px_parse_u64((px_span){word->at, colon}, number)) return false;
  *word = (px_span){word->at + colon + 1, word->size - colon - 1};
  return true;
}

/* PX_PENDING when no pair is left. */
static px_status take_pair(px_span *row, const px_schema *schema, px_pair *pair, px_error *err) {
  const px_format format = schema->format;
  px_span word = next_word(row);
  if (is_qid(word)) word = next_word(row);
  if (!word.size) return PX_PENDING;
  px_span rest = word;
  pair->field = 0;
  if ((format != PX_FORMAT_LIBFFM || take_number(&rest, &pair->field)) &&
      take_number(&rest, &pair->index)) {
    if (px_parse_double(rest, &pair->value) && fabs(pair->value) <= FLT_MAX) return PX_OK;
    pair->value = 0; /* a missing value is like no pair */
    if (schema->typed && rest.size > 2 && px_number_is_missing(true, rest)) return PX_OK;
  }
  return PX_FAIL(err, PX_INVALID, "\"%.*s\" is not %s", PX_SPAN_ARGS(word),
                 format == PX_FORMAT_LIBFFM ? "FIELD:INDEX:VALUE, two whole numbers and a number"
                                            : "INDEX:VALUE, a whole number and a number");
}

px_format px_libsvm_recognise(const px_span *rows, size_t n_rows) {
  size_t n_with_pairs = 0, n_with_fields = 0, n_other = 0;
  for (size_t i = 0; i < n_rows; i++) {
    px_span row = rows[i];
    const px_span label = take_label(&row), pair = next_word(&row);
    const bool plain = !memchr(label.at, ',', label.size) && !memchr(label.at, ';', label.size);
    /* A tab before a time of day is a table, not a pair. */
    const bool is_pair = memchr(pair.at, ':', pair.size) && !memmem(pair.at, pair.size, "::", 2) &&
                         strspn(pair.at, "0123456789:.+-eEqid") >= pair.size;
    const px_span after = next_word(&row);
    const px_span first = is_qid(pair) ? after : pair;
    n_with_fields += memchr(first.at, ':', first.size) != memrchr(first.at, ':', first.size);
    if (plain && is_pair && (!after.size || memchr(after.at, ':', after.size)))
      n_with_pairs++;
    else
      n_other += pair.size || !plain;
  }
  if (n_with_pairs <= n_other) return PX_FORMAT_CSV;
  return 2 * n_with_fields > n_with_pairs ? PX_FORMAT_LIBFFM : PX_FORMAT_LIBSVM;
}

static px_status open_pairs(px_data_file *file, const px_file_opening *with, px_error *err) {
  (void)err;
  file->begin = with->sniffer->start;
  file->layout_hash = px_hash_bytes("", 0, 0);
  return PX_OK;
}

static px_cell_type type_of(const px_column_block *block, int64_t column) {
  (void)block;
  return column < 0 ? PX_CELL_TEXT : column ? PX_NO_CELL : PX_CELL_PAIRS;
}

static px_status decode(px_column_block *block, const px_data_file *file, const px_row *row,
                        px_span text, px_error *err) {
  (void)file, (void)row;
  const uint32_t n_fields = block->schema->signature.n_fields;
  px_cells(block, PX_LABEL_COLUMN)[block->n_rows].text = take_label(&text);
  px_cells(block, PX_WEIGHT_COLUMN)[block->n_rows].text = (px_span){"1", 1};
  px_cells(block, PX_GROUP_COLUMN)[block->n_rows].text = take_qid(&text);
  PX_RESERVE(block->pairs, block->pair_capacity, block->n_pairs + text.size / 4 + 2, err);
  px_pair *first = block->pairs + block->n_pairs, *pair = first;
  px_status status = PX_OK;
  for (size_t n_ids = 0; (status = take_pair(&text, block->schema, pair, err)) == PX_OK; pair++) {
    if (block->raw) continue;
    if ((n_ids += pair->value != 0) > PX_MAX_ROW_IDS) return px_too_many_ids(err);
    if (!pair->field || pair->field < n_fields) continue;
    status = PX_FAIL(err, PX_INVALID,
                     "field %" PRIu64
                     " is not among the model's %u\n  Fix the row, or train with more --fields.",
                     pair->field, n_fields);
    break;
  }
  px_cell *cell = &px_cells(block, 0)[block->n_rows];
  cell->run.first = block->n_pairs;
  block->n_pairs += cell->run.count = (size_t)(pair - first);
  if (status == PX_PENDING || block->raw) return PX_OK;
  return px_error_prefix(err, "column %zu: ", cell->run.count + 2);
}

static void name_label(const px_column_block *block, const px_data_file *file, int64_t column,
                       px_error *err) {
  (void)block, (void)file, (void)column;
  px_error_prefix(err, "column 1: ");
}

const px_reader px_libsvm_reader = {open_pairs, px_lines_index, px_lines_cut,
                                    type_of,    decode,         .name_column = name_label};
