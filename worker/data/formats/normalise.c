/* Each field is judged alone, so a stray byte or a file joined from several changes no other. */
#include "worker/data/formats/normalise.h"

#include "actors/base/memory.h"

#include <errno.h>
#include <string.h>

static bool is_ascii(px_span text) {
  uint64_t all = 0, word;
  for (size_t i = 0; text.size < sizeof word && i < text.size; i++)
    all |= (unsigned char)text.at[i];
  for (size_t i = 0; text.size >= sizeof word && i < text.size; i += sizeof word) {
    memcpy(&word, text.at + PX_MIN(i, text.size - sizeof word), sizeof word);
    all |= word;
  }
  return !(all & UINT64_C(0x8080808080808080));
}

static bool failed_to_open(iconv_t converter) { return (intptr_t)converter == -1; }

static px_status open_converters(px_normaliser *self, px_error *err) {
  self->from_utf8 = iconv_open("UTF-16LE", "UTF-8");
  self->from_windows = iconv_open("UTF-8", "WINDOWS-1252");
  self->is_open = true;
  if (!failed_to_open(self->from_utf8) && !failed_to_open(self->from_windows)) return PX_OK;
  return PX_FAIL(err, PX_INTERNAL, "the C library cannot convert text: %s", strerror(errno));
}

/* `spare` has three bytes for each of the field's. Returns whether all of it was converted. */
static bool convert(iconv_t converter, px_span field, char *spare, px_span *out) {
  char *from = (char *)field.at, *to = spare;
  size_t room = 3 * field.size;
  const bool whole = iconv(converter, &from, &field.size, &to, &room) != (size_t)-1;
  *out = (px_span){spare, (size_t)(to - spare)};
  return whole;
}

static size_t count_digits(px_span text, size_t at) {
  size_t end = at;
  while (end < text.size && text.at[end] >= '0' && text.at[end] <= '9') end++;
  return end - at;
}

/* The bytes of a mark and three digits at this place, or 0. The marks are the other style's decimal
 * one, the apostrophe, and the plain, no-break and narrow spaces. */
static size_t group_at(px_decimal style, px_span text, size_t at) {
  const char *const marks[] = {
      style == PX_DECIMAL_COMMA ? "." : ",", "'", " ", "\xc2\xa0", "\xa0", "\xe2\x80\xaf"};
  for (size_t i = 0; at + 3 < text.size && i < PX_COUNT(marks); i++) {
    const size_t size = strlen(marks[i]);
    if (memcmp(text.at + at, marks[i], size) == 0 && count_digits(text, at + size) == 3)
      return size + 3;
  }
  return 0;
}

bool px_is_number_in(px_decimal style, px_span text) {
  const char mark = style == PX_DECIMAL_COMMA ? ',' : '.';
  size_t at = text.size && (text.at[0] == '-' || text.at[0] == '+'),
         n_digits = count_digits(text, at);
  const bool groups =
      style != PX_DECIMAL_PLAIN && n_digits >= 1 && n_digits <= 3 && text.at[at] != '0';
  at += n_digits;
  for (size_t size; groups && (size = group_at(style, text, at));) at += size;
  if (at < text.size && text.at[at] == mark) {
    n_digits += count_digits(text, ++at);
    at += count_digits(text, at);
  }
  if (at + 1 < text.size && (text.at[at] | 0x20) == 'e') {
    at += 1 + (size_t)(text.at[at + 1] == '-' || text.at[at + 1] == '+');
    if (!count_digits(text, at)) return false;
    at += count_digits(text, at);
  }
  return n_digits && at == text.size;
}

px_span px_plain_number(px_decimal style, px_span number, char *spare) {
  size_t size = 0;
  for (const char *c = number.at; c < PX_END(number.at, number.size); c++)
    if (*c == (style == PX_DECIMAL_COMMA ? ',' : '.'))
      spare[size++] = '.';
    else if (strchr("0123456789+-eE", *c))
      spare[size++] = *c;
  return (px_span){spare, size};
}

enum { COMMA = 1, POINT = 2, GROUPED = 4, EITHER_COMMA = 8, SPACED = 16 };

void px_decimal_signs_add(px_decimal_signs *signs, px_span value) {
  const bool as_comma = px_is_number_in(PX_DECIMAL_COMMA, value),
             as_point = px_is_number_in(PX_DECIMAL_POINT, value),
             is_plain = px_is_number_in(PX_DECIMAL_PLAIN, value),
             comma = memchr(value.at, ',', value.size), point = memchr(value.at, '.', value.size);
  ++*(as_comma || as_point ? &signs->n_numbers : &signs->n_words);
  /* 1.234.567 and 1,234,567 show nothing: they may be a version or a list. */
  if (as_comma && as_point)
    signs->marks |= comma ? EITHER_COMMA : is_plain || point ? 0 : SPACED;
  else if (as_comma && comma)
    signs->marks |= COMMA;
  else if (as_point && point)
    signs->marks |= is_plain ? POINT : GROUPED | POINT;
}

px_decimal px_decimal_of(unsigned marks, px_decimal trained) {
  if (marks & COMMA) return marks & POINT ? trained : PX_DECIMAL_COMMA;
  if (trained == PX_DECIMAL_COMMA && !(marks & POINT)) return trained;
  if ((marks & GROUPED) || (marks & (SPACED | EITHER_COMMA)) == SPACED) return PX_DECIMAL_POINT;
  return trained == PX_DECIMAL_COMMA ? PX_DECIMAL_PLAIN : trained;
}

static px_field_use use_of(const px_dialect *dialect, size_t field) {
  return field < dialect->n_uses ? dialect->uses[field] : PX_UNUSED_FIELD;
}

static bool is_respelled_in(px_decimal style, px_span field) {
  return style != PX_DECIMAL_PLAIN && px_is_number_in(style, field);
}

/* `spare` has two bytes for each of the field's. */
static bool reads_alike(px_decimal a, px_decimal b, px_span field, char *spare) {
  const px_span one = is_respelled_in(a, field) ? px_plain_number(a, field, spare) : field,
                other = is_respelled_in(b, field) ? px_plain_number(b, field, spare + field.size)
                                                  : field;
  return one.size == other.size && memcmp(one.at, other.at, one.size) == 0;
}

/* The first field that the rival style would change, or `count` if the row leaves no doubt. */
static size_t find_doubt(const px_dialect *dialect, const px_span *fields, size_t count,
                         char *spare) {
  bool rival_is_likely = dialect->rival_trained;
  for (size_t i = 0; i < count; i++) {
    if (use_of(dialect, i) != PX_NUMBER_FIELD) continue;
    const bool own = px_is_number_in(dialect->decimal, fields[i]),
               rival = px_is_number_in(dialect->rival, fields[i]);
    if (own && !rival) return count;
    rival_is_likely |= rival && !own;
  }
  for (size_t i = 0; rival_is_likely && i < count; i++)
    if ((use_of(dialect, i) == PX_NUMBER_FIELD || use_of(dialect, i) == PX_CATEGORY_FIELD) &&
        !reads_alike(dialect->decimal, dialect->rival, fields[i], spare))
      return i;
  return count;
}

px_status px_normalise_fields(px_normaliser *normaliser, px_dialect dialect, px_span row,
                              px_span *fields, size_t *count, px_error *err) {
  const bool recoding = !dialect.keep_bytes && !is_ascii(row);
  if (!recoding && px_dialect_is_plain(&dialect)) return PX_OK;
  if (recoding && !normaliser->is_open) PX_TRY(open_converters(normaliser, err));
  PX_RESERVE(normaliser->bytes, normaliser->capacity, 3 * row.size, err);
  char *spare = normaliser->bytes;
  const size_t doubted =
      dialect.rival == dialect.decimal ? *count : find_doubt(&dialect, fields, *count, spare);
  if (doubted < *count) {
    *count = doubted;
    return PX_FAIL(
        err, PX_INVALID,
        "\"%.*s\" could mean two things, as %s\n  Say which is meant, with --decimal %s or %s.",
        PX_SPAN_ARGS(fields[doubted]),
        dialect.rival_trained ? "other rows write numbers unlike the training data"
                              : "its row has a decimal point",
        px_decimal_names[dialect.decimal], px_decimal_names[dialect.rival]);
  }
  for (px_span *field = fields, recoded; field < fields + *count; field++) {
    if (use_of(&dialect, (size_t)(field - fields)) != PX_LIST_FIELD &&
        is_respelled_in(dialect.decimal, *field))
      *field = px_plain_number(dialect.decimal, *field, spare);
    else if (recoding && !is_ascii(*field) &&
             !convert(normaliser->from_utf8, *field, spare, &recoded) &&
             convert(normaliser->from_windows, *field, spare, &recoded))
      *field = recoded;
    else
      continue;
    spare += field->size;
  }
  return PX_OK;
}

void px_normaliser_free(px_normaliser *normaliser) {
  if (normaliser->is_open && !failed_to_open(normaliser->from_utf8))
    iconv_close(normaliser->from_utf8);
  if (normaliser->is_open && !failed_to_open(normaliser->from_windows))
    iconv_close(normaliser->from_windows);
  free(normaliser->bytes);
}
