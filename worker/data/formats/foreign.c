/* Most are known by their first bytes, and two kinds of sparse text by their rows. */
#include "worker/data/formats/foreign.h"

#include "actors/base/memory.h"

#include <string.h>
#include <strings.h>

#define EXPORT "Export it as CSV or Parquet."
#define REPACK "Unpack it, or compress it with gzip or zstd."

typedef struct {
  const char *magic, *what, *advice;
} foreign_format;

static const foreign_format by_magic[] = {
    {"Obj\x01", "an Avro file", EXPORT},
    {"FEA1", "a Feather file of version 1", EXPORT},
    {"\x89HDF", "an HDF5 file", EXPORT},
    {"\x93NUMPY", "a NumPy array", EXPORT},
    {"\x80\x04\x95", "a Python pickle", EXPORT},
    {"\x80\x05\x95", "a Python pickle", EXPORT},
    {"SQLite format 3", "an SQLite database", "Export a table as CSV."},
    {"\xd0\xcf\x11\xe0", "an Excel workbook", EXPORT},
    {"%PDF-", "a PDF file", EXPORT},
    {"PK\x03\x04", "a zip archive or a spreadsheet", "Unpack it, or export it as CSV."},
    {"\xfd\x37zXZ", "compressed with xz", REPACK},
    {"BZh91AY", "compressed with bzip2", REPACK},
    {"\x04\x22\x4d\x18", "compressed with lz4", REPACK},
    {"\xff\x06", "compressed with Snappy", REPACK},
    {"\xff\xfe", "UTF-32 text", "Save it as UTF-8."},
    {"version https://git-lfs", "a Git LFS pointer", "Fetch the data with git lfs pull."},
    {"<!DOCTYPE", "a web page", "If it came from a download, that has failed."},
    {"<!doctype", "a web page", "If it came from a download, that has failed."},
    {"<html", "a web page", "If it came from a download, that has failed."},
    {"<?xml", "XML", EXPORT},
    {"%%MatrixMarket", "a Matrix Market file", "Export it as LIBSVM."},
    {"-- MySQL dump", "an SQL dump", "Export a table as CSV."},
    {"--\n-- PostgreSQL", "an SQL dump", "Export a table as CSV."},
};

static bool is_json(const char *text) {
  const char *object = text + strspn(text, "[ \t\r\n");
  return *object == '{' && object[1 + strspn(object + 1, " \t\r\n")] == '"' &&
         (object[1] != '"' || *text == '[' || strstr(object, "\":"));
}

static bool is_arff(const px_sniffer *sniffer) {
  size_t row = 0;
  while (row < sniffer->n_rows && *sniffer->rows[row].at == '%') row++;
  return row < sniffer->n_rows && strncasecmp(sniffer->rows[row].at, "@relation", 9) == 0;
}

/* A label, and then a bar with a namespace's name or with several features. A table that is split
 * by bars has the same spaces on both sides of each. */
static bool is_vowpal_row(px_span row) {
  const char *end = row.at + row.size, *bar = memchr(row.at, '|', row.size);
  double label = 0;
  if (!bar || bar + 2 >= end || memchr(row.at, ',', (size_t)(bar - row.at)) ||
      memchr(row.at, '\t', row.size) ||
      !px_parse_double((px_span){row.at, strcspn(row.at, " |")}, &label) ||
      !memchr(row.at, ' ', (size_t)(bar - row.at)))
    return false;
  const px_span rest = px_span_trim((px_span){bar + 1, (size_t)(end - bar - 1)});
  return memchr(rest.at, ' ', rest.size) && (bar[1] != ' ' || !memchr(rest.at, '|', rest.size));
}

/* 0,2 5:1 */
static bool has_label_list(px_span row) {
  const size_t labels = strspn(row.at, "0123456789,"),
               index = labels < row.size && row.at[labels] == ' '
                           ? strspn(row.at + labels + 1, "0123456789")
                           : 0;
  return index && row.at[labels + 1 + index] == ':' && memchr(row.at, ',', labels) &&
         !memchr(row.at + labels, ',', row.size - labels) && !memchr(row.at, ';', row.size);
}

static size_t count_rows(const px_sniffer *sniffer, bool (*is_such)(px_span row)) {
  size_t count = 0;
  for (size_t i = 0; i < sniffer->n_rows; i++) count += is_such(sniffer->rows[i]);
  return count;
}

static foreign_format identify(const px_file_opening *with) {
  const px_sniffer *sniffer = with->sniffer;
  const char *text = sniffer->bytes + sniffer->start;
  if (sniffer->size > 262 && memcmp(sniffer->bytes + 257, "ustar", 5) == 0)
    return (foreign_format){"", "a tar archive", "Unpack it."};
  if (with->options->format_given) return (foreign_format){0};
  for (size_t i = 0; i < PX_COUNT(by_magic); i++)
    if (strncmp(text, by_magic[i].magic, strlen(by_magic[i].magic)) == 0) return by_magic[i];
  if (is_json(text)) return (foreign_format){"", "JSON", EXPORT};
  if (!with->draft || with->options->separator) return (foreign_format){0};
  if (is_arff(sniffer)) return (foreign_format){"", "an ARFF file", EXPORT};
  if (10 * count_rows(sniffer, is_vowpal_row) > 9 * sniffer->n_rows)
    return (foreign_format){"", "in Vowpal Wabbit's format",
                            "Export it as LIBSVM or CSV. If it is a table, give --separator."};
  if (4 * count_rows(sniffer, has_label_list) > sniffer->n_rows)
    return (foreign_format){"", "LIBSVM with several labels in a row",
                            "Keep one label in each. If it is a table, give --separator."};
  return (foreign_format){0};
}

px_status px_refuse_foreign(const px_file_opening *with, const char *path, px_error *err) {
  const foreign_format found = identify(with);
  if (found.what)
    return PX_FAIL(err, PX_INVALID, "%s is %s, which paramux does not read\n  %s", path, found.what,
                   found.advice);
  if (!memchr(with->sniffer->bytes, '\0', PX_MIN(with->sniffer->size, 1024))) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "%s is not text, as it holds a zero byte (NUL)\n  paramux reads CSV, TSV, Criteo, "
                 "LIBSVM, libffm, IDX and .npz, plain, gzip or zstd, and Parquet, Arrow and ORC.",
                 path);
}
