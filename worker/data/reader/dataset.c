/* Opens data files and recognises their format. */
#include "worker/data/reader/dataset.h"

#include "actors/base/memory.h"
#include "worker/data/formats/idx.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/formats/npz_rows.h"
#include "worker/data/formats/table_layout.h"
#include "worker/data/reader/paths.h"
#include "worker/data/reader/spool.h"

#include <inttypes.h>

static px_status refuse_unread_formats(const px_sniffer *head, const char *path, bool format_given,
                                       px_error *err) {
  static const struct {
    const char *magic, *what, *advice;
  } unread[] = {
      {"PAR1", "a Parquet file", "Export it as CSV."},
      {"ORC\x0a", "an ORC file", "Export it as CSV."},
      {"Obj\x01", "an Avro file", "Export it as CSV."},
      {"ARROW1", "an Arrow or Feather file", "Export it as CSV."},
      {"\x89HDF", "an HDF5 file", "Export it as CSV."},
      {"\x93NUMPY", "a NumPy array", "Export it as CSV."},
      {"\x80\x04\x95", "a Python pickle", "Export it as CSV."},
      {"SQLite format 3", "an SQLite database", "Export a table as CSV."},
      {"\xd0\xcf\x11\xe0", "an Excel workbook", "Export it as CSV."},
      {"{\"", "JSON", "Export it as CSV."},
      {"[{\"", "JSON", "Export it as CSV."},
      {"PK\x03\x04", "a zip archive or a spreadsheet", "Unpack it, or export it as CSV."},
      {"\xfd\x37zXZ", "compressed with xz", "Unpack it, or compress it with gzip or zstd."},
      {"BZh91AY", "compressed with bzip2", "Unpack it, or compress it with gzip or zstd."},
      {"\x04\x22\x4d\x18", "compressed with lz4", "Unpack it, or compress it with gzip or zstd."},
      {"\xff\xfe", "UTF-32 text", "Save it as UTF-8."},
  };
  for (size_t i = 0; i < PX_COUNT(unread) && !format_given; i++)
    if (strncmp(head->bytes, unread[i].magic, strlen(unread[i].magic)) == 0)
      return PX_FAIL(err, PX_INVALID, "%s is %s, which paramux does not read\n  %s", path,
                     unread[i].what, unread[i].advice);
  if (head->size > 262 && memcmp(head->bytes + 257, "ustar", 5) == 0)
    return PX_FAIL(err, PX_INVALID,
                   "%s is a tar archive, which paramux does not read\n  Unpack it.", path);
  if (memchr(head->bytes, '\0', PX_MIN(head->size, 1024)))
    return PX_FAIL(err, PX_INVALID,
                   "%s is not text and not an IDX file\n  paramux reads CSV, TSV, Criteo, LIBSVM, "
                   "libffm, IDX and .npz, plain, gzip or zstd.",
                   path);
  return PX_OK;
}

static px_format recognise(px_sniffer *head) {
  if (px_idx_recognise(head->bytes, head->size)) return PX_FORMAT_IDX;
  if (strncmp(head->bytes, "PK\x03\x04", 4) == 0) return PX_FORMAT_NPZ;
  px_sniffer_cut(head, 0);
  return px_libsvm_recognise(head->rows, head->n_rows);
}

/* `draft` is the schema when this file defines it, and otherwise NULL. */
static px_status read_layout(px_data_file *file, px_sniffer *head, const px_data_options *options,
                             px_schema *draft, const px_schema *schema, px_error *err) {
  const char *path = file->source.path;
  const px_format found = recognise(head);
  if (draft) draft->format = options->format_given ? options->format : found;
  if (schema->format == PX_FORMAT_NPZ && schema->signature.n_inputs)
    return px_npz_rows_open(file, options, draft, schema, err);
  if (found == PX_FORMAT_NPZ && strcasestr(path, ".npz"))
    return PX_FAIL(
        err, PX_INVALID, "%s holds arrays, %s", path,
        schema->signature.n_inputs
            ? "but the training data does not"
            : "which only an imported model reads\n  Give --model FILE.onnx, or export it as CSV.");
  if (schema->format == PX_FORMAT_NPZ) {
    PX_TRY(refuse_unread_formats(head, path, options->format_given, err));
    return PX_FAIL(err, PX_INVALID, "--format npz is for --model FILE.onnx");
  }
  if (schema->signature.n_inputs && px_format_has_pairs(schema->format))
    return PX_FAIL(err, PX_INVALID,
                   "%s is a %s file, which an imported model does not read\n  Give it columns, IDX "
                   "or an .npz.",
                   path, px_format_names[schema->format]);
  if (schema->format == PX_FORMAT_IDX) {
    PX_TRY(px_idx_open(file, head->bytes, head->size, err));
    file->has_label |= schema->signature.head.task == PX_OWN_LOSS;
    if (draft) draft->pixels = file->row_bytes;
    if (file->row_bytes == schema->pixels) return PX_OK;
    return PX_FAIL(err, PX_INVALID, "%s has images of %u pixels, but the training data has %u",
                   path, file->row_bytes, schema->pixels);
  }
  PX_TRY(refuse_unread_formats(head, path, options->format_given, err));
  file->begin = head->start;
  file->has_label = true;
  if (px_format_has_pairs(schema->format)) return PX_OK;
  if (px_format_has_pairs(found) && !draft && !options->format_given &&
      !px_columns_fit_training(head, schema))
    return PX_FAIL(err, PX_INVALID,
                   "%s is a %s file, but the training data is a table with columns", path,
                   px_format_names[found]);
  return draft ? px_columns_define(file, head, options, draft, err)
               : px_columns_match(file, head, options, schema, err);
}

static px_status open_files(px_dataset *data, const px_files *paths, const px_data_options *options,
                            px_schema *draft, const px_schema *schema, px_error *err) {
  PX_TRY(px_paths_expand(paths, &data->paths, err));
  PX_ALLOC(data->files, data->paths.count, err);
  for (size_t i = 0; i < data->paths.count; i++) {
    px_data_file *file = &data->files[data->n_files++];
    PX_TRY(px_spool_open(&file->source, data->paths.paths[i], err));
    file->position = data->size;
    file->has_label = true;
    if (!file->source.size) continue; /* as jobs that write many parts leave some */
    px_sniffer head = {0};
    px_status status = px_sniffer_read(&head, &file->source, err);
    if (status == PX_OK) status = read_layout(file, &head, options, draft, schema, err);
    px_sniffer_free(&head);
    PX_TRY(status);
    draft = NULL;
    data->size = px_file_end(file);
  }
  data->format = schema->format;
  data->n_columns = schema->n_columns;
  data->grouped = options->group != NULL;
  if (draft) return PX_FAIL(err, PX_INVALID, "%s is empty", paths->paths[0]);
  if (px_format_has_columns(schema->format)) return PX_OK;
  if (((options->label || options->weight) && schema->format != PX_FORMAT_NPZ) ||
      options->categorical || options->numeric || options->ignore || options->list ||
      options->share || options->cross || options->carry || options->inputs.count)
    return PX_FAIL(err, PX_INVALID,
                   "%s data has no columns to name\n  Leave out the options that name them.",
                   px_format_names[schema->format]);
  if (options->group &&
      !(px_format_has_pairs(schema->format) && strcmp(options->group, "qid") == 0))
    return PX_FAIL(err, PX_INVALID,
                   "--group: %s data has no columns; only a LIBSVM qid can be the group",
                   px_format_names[schema->format]);
  return PX_OK;
}

px_status px_dataset_open_first(px_dataset *data, const px_files *paths,
                                const px_data_options *options, px_schema *schema, px_error *err) {
  return open_files(data, paths, options, schema, schema, err);
}

px_status px_dataset_open(px_dataset *data, const px_files *paths, const px_data_options *options,
                          const px_schema *schema, px_error *err) {
  return open_files(data, paths, options, NULL, schema, err);
}

px_status px_dataset_need_labels(const px_dataset *data, px_error *err) {
  for (const px_data_file *file = data->files; file < PX_END(data->files, data->n_files); file++) {
    if (file->has_label) continue;
    if (data->format != PX_FORMAT_IDX)
      return PX_FAIL(err, PX_INVALID, "%s lacks %s", file->source.path,
                     data->format == PX_FORMAT_NPZ ? "an array that the loss needs"
                                                   : "the label column");
    return PX_FAIL(err, PX_INVALID,
                   "%s has no labels file beside it\n  For NAME-images-idx3-ubyte it is "
                   "NAME-labels-idx1-ubyte.",
                   file->source.path);
  }
  return PX_OK;
}

void px_dataset_close(px_dataset *data) {
  free(data->selection.block_starts);
  if (data->selection.takes_held) *data = (px_dataset){0};
  for (size_t i = 0; i < data->n_files; i++) {
    px_source_close(&data->files[i].source);
    px_source_close(&data->files[i].labels);
    free(data->files[i].labels_path);
    free(data->files[i].field_of);
    free(data->files[i].carried);
    free(data->files[i].spelling.uses);
    free(data->files[i].signs);
  }
  px_paths_free(&data->paths);
  free(data->selection.bad);
  free(data->files);
  free(data->blocks);
  *data = (px_dataset){0};
}

void px_dataset_describe(const px_dataset *data, const char *purpose, px_log *log) {
  const px_data_file *first = px_dataset_file_at(data, 0);
  px_error text;
  px_error_set(&text, PX_OK, "%s: %" PRIu64 " rows in ", purpose, data->n_rows);
  if (data->n_files == 1)
    px_error_append(&text, "%s", first->source.path);
  else
    px_error_append(&text, "%zu files", data->n_files);
  px_error_append(&text, " (%s", px_format_names[data->format]);
  if (first->separator)
    px_error_append(&text, first->has_header ? ", with a header" : ", no header");
  if (first->spelling.decimal == PX_DECIMAL_COMMA) px_error_append(&text, ", decimal commas");
  if (first->n_titles)
    px_error_append(&text, ", %u title line%s skipped", first->n_titles,
                    first->n_titles > 1 ? "s" : "");
  px_log_line(log, "%s)", text.text);
}

const px_data_file *px_dataset_file_at(const px_dataset *data, uint64_t position) {
  size_t low = 0, high = data->n_files - 1;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (px_file_end(&data->files[middle]) <= position)
      low = middle + 1;
    else
      high = middle;
  }
  return &data->files[low];
}
