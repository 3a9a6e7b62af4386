/* An array is a member NAME.npy: a magic string, a version, a Python dict, and then its items. */
#include "worker/data/formats/npz.h"

#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "actors/base/options.h"
#include "comm/wire/row_type.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>
#include <zip.h>

enum {
  MAX_HEADER_BYTES = 4096,
  PIECE_BYTES = 1 << 15,
  MAX_DEFLATION = 1100,
  MAX_ID_LENGTH = 1 << 16
};

px_status px_npz_open(px_npz *npz, const px_source *source, px_error *err) {
  *npz = (px_npz){source->path, NULL};
  zip_error_t failure = {0};
  if (source->bytes) {
    zip_source_t *bytes = zip_source_buffer_create(source->bytes, source->size, 0, &failure);
    if (bytes && !(npz->archive = zip_open_from_source(bytes, ZIP_RDONLY, &failure)))
      zip_source_free(bytes);
  } else {
    const int descriptor = fcntl(source->descriptor, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0 || lseek(descriptor, 0, SEEK_SET) < 0)
      return px_file_error("read", source->path, err);
    if (!(npz->archive = zip_fdopen(descriptor, 0, &failure.zip_err))) close(descriptor);
  }
  if (npz->archive) return PX_OK;
  if (failure.zip_err == ZIP_ER_MEMORY) return PX_OUT_OF_MEMORY(err);
  return PX_FAIL(err, PX_INVALID, "%s is cut off or damaged, or is no .npz file", source->path);
}

void px_npz_close(px_npz *npz) {
  if (npz->archive) zip_discard(npz->archive);
  npz->archive = NULL;
}

static int64_t member_of(const px_npz *npz, const char *name) {
  px_path member;
  snprintf(member.text, sizeof member.text, "%s.npy", name);
  return npz->archive ? zip_name_locate(npz->archive, member.text, 0) : -1;
}

bool px_npz_has(const px_npz *npz, const char *name) { return member_of(npz, name) >= 0; }

size_t px_npz_count(const px_npz *npz) {
  return (size_t)PX_MAX(zip_get_num_entries(npz->archive, 0), 0);
}

px_span px_npz_name(const px_npz *npz, size_t member) {
  const char *name = zip_get_name(npz->archive, member, 0), *dot = name ? strrchr(name, '.') : NULL;
  return dot && strcmp(dot, ".npy") == 0 ? (px_span){name, (size_t)(dot - name)} : px_span_of("");
}

px_status px_npz_lacks(const px_npz *npz, const char *name, px_error *err) {
  px_error_set(err, PX_INVALID, "%s has no array \"%.100s\"", npz->path, name);
  for (size_t i = 0; i < PX_MIN(px_npz_count(npz), 20); i++) {
    const px_span member = px_npz_name(npz, i);
    if (member.size)
      px_error_append(err, "%s\"%.*s\"", i ? ", " : "; it has ", (int)PX_MIN(member.size, 40),
                      member.at);
  }
  return PX_INVALID;
}

static px_status refuse(const px_array *array, const char *problem, px_error *err) {
  return PX_FAIL(err, PX_INVALID, "%s: array \"%.100s\" %s", array->path, array->name, problem);
}

static px_status read_bytes(const px_array *array, void *to, size_t size, px_error *err) {
  return zip_fread(array->file, to, size) == (int64_t)size
             ? PX_OK
             : refuse(array, "is cut off or damaged", err);
}

static const char *value_of(const char *header, const char *key) {
  const char *at = strstr(header, key);
  return at ? at + strlen(key) + strspn(at + strlen(key), ": ") : "";
}

static px_status parse_type(px_array *array, const char *type, bool of_ids, px_error *err) {
  if (of_ids && strncmp(type, "'|O'", 4) == 0)
    return refuse(array, "holds Python objects\n  Save it as numpy.asarray(ids, dtype=str).", err);
  if (of_ids && strlen(type) >= 5 && *type == '\'' && strchr("US", type[2])) {
    const size_t length = strtoul(type + 3, NULL, 10);
    array->item_bytes = length * (type[2] == 'U' ? sizeof(uint32_t) : 1);
    return length - 1 < MAX_ID_LENGTH ? PX_OK
                                      : refuse(array, "has texts that are empty or too long", err);
  }
  if (strlen(type) < 5 || *type != '\'' || type[4] != '\'' || !strchr("fiub", type[2]) ||
      !strchr(type[2] == 'f'   ? "248"
              : type[2] == 'b' ? "1"
                               : "1248",
              type[3]))
    return refuse(array, "does not hold plain numbers\n  Save it as floats, integers or bools.",
                  err);
  array->item_bytes = (size_t)(type[3] - '0');
  return PX_OK;
}

static px_status parse_header(px_array *array, const char *header, bool of_ids, px_error *err) {
  const char *type = value_of(header, "'descr'"), *at = value_of(header, "'shape'");
  PX_TRY(parse_type(array, type, of_ids, err));
  array->big_endian = type[1] == '>';
  array->kind = type[2];
  array->shape = px_scalar(array->kind == 'f' ? PX_F32 : PX_I64);
  if (*at++ != '(') return refuse(array, "has a damaged header", err);
  for (char *end; isdigit((unsigned char)*at); at = end + strspn(end, "L, ")) {
    if (array->shape.rank == PX_MAX_RANK) return refuse(array, "has more than 8 axes", err);
    array->shape.dims[array->shape.rank++] = strtoll(at, &end, 10);
  }
  if (*at != ')') return refuse(array, "has a damaged header", err);
  if (px_shape_check(&array->shape, err) == PX_OK) return PX_OK;
  return px_error_prefix(err, "%s: array \"%.100s\": ", array->path, array->name);
}

/* Reading on to the end makes libzip compare the checksum. */
static px_status check_end(const px_array *array, px_error *err) {
  return zip_fread(array->file, &(char){0}, 1) == 0
             ? PX_OK
             : refuse(array, "is damaged: its checksum is wrong", err);
}

static px_status open_array(px_array *array, const px_npz *npz, const char *name, bool of_ids,
                            px_error *err) {
  *array = (px_array){npz->path, .name = name};
  const int64_t member = member_of(npz, name);
  if (member < 0) return px_npz_lacks(npz, name, err);
  zip_stat_t info;
  if (zip_stat_index(npz->archive, (uint64_t)member, 0, &info) != 0 ||
      !(array->file = zip_fopen_index(npz->archive, (uint64_t)member, 0)))
    return PX_FAIL(err, PX_INVALID, "%s: cannot read array \"%.100s\": %s", npz->path, name,
                   zip_strerror(npz->archive));
  char header[MAX_HEADER_BYTES + 1] = "";
  uint32_t header_bytes = 0;
  PX_TRY(read_bytes(array, header, 8, err));
  const size_t length_bytes = header[6] == 1 ? 2 : 4;
  if (memcmp(header, "\x93NUMPY", 6) != 0) return refuse(array, "is not in NumPy's format", err);
  PX_TRY(read_bytes(array, &header_bytes, length_bytes, err));
  if (header_bytes > MAX_HEADER_BYTES) return refuse(array, "has a damaged header", err);
  PX_TRY(read_bytes(array, header, header_bytes, err));
  header[header_bytes] = '\0';
  PX_TRY(parse_header(array, header, of_ids, err));
  size_t size = 0;
  if (__builtin_mul_overflow(px_shape_items(&array->shape), array->item_bytes, &size) ||
      info.size != 8 + length_bytes + header_bytes + size ||
      info.size / MAX_DEFLATION > info.comp_size)
    return refuse(array, "does not have the size that its header promises", err);
  if (*value_of(header, "'fortran_order'") != 'T') return PX_OK;
  PX_ALLOC(array->whole, size, err);
  PX_TRY(read_bytes(array, array->whole, size, err));
  return check_end(array, err);
}

px_status px_array_open(px_array *array, const px_npz *npz, const char *name, px_error *err) {
  return open_array(array, npz, name, false, err);
}

px_status px_array_open_ids(px_array *array, const px_npz *npz, const char *name, px_error *err) {
  PX_TRY(open_array(array, npz, name, true, err));
  /* An item as it is stored, and behind it as UTF-8, which is never longer. */
  PX_ALLOC(array->id, 2 * array->item_bytes + PX_NUMBER_TEXT_BYTES, err);
  if (array->kind != 'U') return PX_OK;
  iconv_t narrow = iconv_open("UTF-8", array->big_endian ? "UCS-4BE" : "UCS-4LE");
  if ((intptr_t)narrow == -1) return px_file_error("convert the texts of", npz->path, err);
  array->narrow = narrow;
  return PX_OK;
}

void px_array_close(px_array *array) {
  if (array->narrow) iconv_close(array->narrow);
  free(array->id);
  if (array->file) zip_fclose(array->file);
  free(array->whole);
  *array = (px_array){0};
}

static px_status read_piece(px_array *array, char *piece, int64_t count, px_error *err) {
  const int64_t first = array->n_read;
  array->n_read += count;
  for (int64_t i = 0; array->whole && i < count; i++) {
    int64_t place = 0, rest = first + i;
    for (uint32_t axis = array->shape.rank; axis--; rest /= array->shape.dims[axis])
      place = place * array->shape.dims[axis] + rest % array->shape.dims[axis];
    memcpy(piece + (size_t)i * array->item_bytes, array->whole + (size_t)place * array->item_bytes,
           array->item_bytes);
  }
  if (array->whole) return PX_OK;
  PX_TRY(read_bytes(array, piece, (size_t)count * array->item_bytes, err));
  return array->n_read == px_shape_items(&array->shape) ? check_end(array, err) : PX_OK;
}

/* An unsigned integer keeps its bits. */
static px_status convert(const px_array *array, const char *item, px_array_form form, char *to,
                         px_error *err) {
  const unsigned unused_bits = 64 - 8 * (unsigned)array->item_bytes;
  uint64_t bits = 0;
  memcpy(&bits, item, array->item_bytes);
  if (array->big_endian) bits = __builtin_bswap64(bits) >> unused_bits;
  int64_t integer =
      array->kind == 'i' ? (int64_t)(bits << unused_bits) >> unused_bits : (int64_t)bits;
  double real = array->kind == 'u' ? (double)bits : (double)integer;
  if (array->kind == 'f') {
    float single;
    px_weights_unpack(array->item_bytes == 2 ? PX_ROW_F16 : PX_ROW_F32, &bits, 1, &single);
    real = single;
    if (array->item_bytes == sizeof real) memcpy(&real, &bits, sizeof real);
    if (form == PX_AS_INTEGERS && !(real == floor(real) && fabs(real) <= 0x1p53))
      return refuse(array, "holds fractions, but integers are wanted", err);
    if (form == PX_AS_INTEGERS) integer = (int64_t)real;
  }
  if (form == PX_AS_FLOATS)
    memcpy(to, &(float){(float)real}, sizeof(float));
  else
    memcpy(to, form == PX_AS_DOUBLES ? (const void *)&real : &integer, sizeof real);
  return PX_OK;
}

px_status px_array_read(px_array *array, px_array_form form, int64_t count, void *to,
                        px_error *err) {
  const size_t size = form == PX_AS_FLOATS ? sizeof(float) : sizeof(int64_t);
  if (array->item_bytes == size && !array->big_endian &&
      (array->kind == 'f') == (form != PX_AS_INTEGERS))
    return read_piece(array, to, count, err);
  char piece[PIECE_BYTES], *out = to;
  for (int64_t n_taken; count; count -= n_taken) {
    n_taken = PX_MIN(count, (int64_t)(sizeof piece / array->item_bytes));
    PX_TRY(read_piece(array, piece, n_taken, err));
    for (int64_t i = 0; i < n_taken; i++, out += size)
      PX_TRY(convert(array, piece + (size_t)i * array->item_bytes, form, out, err));
  }
  return PX_OK;
}

px_status px_array_read_id(px_array *array, px_span *id, px_error *err) {
  if (array->kind != 'U' && array->kind != 'S') {
    int64_t number = 0;
    PX_TRY(px_array_read(array, PX_AS_INTEGERS, 1, &number, err));
    if (array->kind == 'u')
      snprintf(array->id, PX_NUMBER_TEXT_BYTES, "%" PRIu64, (uint64_t)number);
    else
      snprintf(array->id, PX_NUMBER_TEXT_BYTES, "%" PRId64, number);
    *id = px_span_of(array->kind != 'b' ? array->id : number ? "true" : "false");
    return PX_OK;
  }
  PX_TRY(read_piece(array, array->id, 1, err));
  *id = (px_span){array->id, array->item_bytes};
  if (array->kind == 'U') {
    char *in = array->id, *start = array->id + array->item_bytes, *out = start;
    size_t left = array->item_bytes, room = array->item_bytes;
    if (iconv(array->narrow, &in, &left, &out, &room) == (size_t)-1)
      return refuse(array, "holds a text that is not Unicode", err);
    *id = (px_span){start, (size_t)(out - start)};
  }
  while (id->size && !id->at[id->size - 1]) id->size--;
  return PX_OK;
}
