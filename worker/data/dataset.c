/* Opens data files and recognises their format. */
#include "worker/data/dataset.h"

#include "actors/base/memory.h"
#include "worker/data/columns.h"
#include "worker/data/idx.h"
#include "worker/data/libsvm.h"

#include <inttypes.h>

static px_status refuse_unread_formats(const px_head *head, const char *path, px_error *err) {
  static const struct {
    const char *magic, *what, *advice;
  } unread[] = {
      {"PAR1", "a Parquet file", "Export it as CSV."},
      {"PK\x03\x04", "a zip archive or a spreadsheet", "Unpack it, or export it as CSV."},
      {"\x28\xb5\x2f\xfd", "compressed with zstd", "Unpack it, or compress it with gzip."},
      {"\xfd\x37zXZ", "compressed with xz", "Unpack it, or compress it with gzip."},
      {"BZh91AY", "compressed with bzip2", "Unpack it, or compress it with gzip."},
      {"\xff\xfe", "UTF-16 text", "Save it as UTF-8."},
      {"\xfe\xff", "UTF-16 text", "Save it as UTF-8."},
  };
  for (size_t i = 0; i < PX_COUNT(unread); i++)
    if (strncmp(head->bytes, unread[i].magic, strlen(unread[i].magic)) == 0)
      return PX_FAIL(err, PX_INVALID, "%s is %s, which paramux does not read\n  %s", path,
                     unread[i].what, unread[i].advice);
  if (memchr(head->bytes, '\0', PX_MIN(head->size, 1024)))
    return PX_FAIL(err, PX_INVALID,
                   "%s is not UTF-8 text and not an IDX file\n  paramux reads CSV, TSV, Criteo, "
                   "LIBSVM and IDX, plain or gzip.",
                   path);
  const char *carriage = memchr(head->bytes, '\r', head->size);
  if (carriage && carriage + 1 < head->bytes + head->size && !memchr(head->bytes, '\n', head->size))
    return PX_FAIL(
        err, PX_INVALID,
        "%s ends its lines with carriage returns alone\n  Save it with Unix or Windows line ends.",
        path);
  return PX_OK;
}

static px_format recognise(px_head *head) {
  if (px_idx_recognise(head->bytes, head->size)) return PX_FORMAT_IDX;
  px_head_cut(head, 0);
  return px_libsvm_recognise(head->rows, head->n_rows) ? PX_FORMAT_LIBSVM : PX_FORMAT_CSV;
}

/* `draft` is the schema when this file defines it, and otherwise NULL. */
static px_status read_layout(px_data_file *file, px_head *head, const px_data_options *options,
                             px_schema *draft, const px_schema *schema, px_error *err) {
  const char *path = file->source.path;
  const px_format found = recognise(head);
  if (draft) draft->format = options->format_given ? options->format : found;
  if (schema->format == PX_FORMAT_IDX) {
    PX_TRY(px_idx_open(file, head->bytes, head->size, err));
    if (draft) draft->pixels = file->image_bytes;
    if (file->image_bytes == schema->pixels) return PX_OK;
    return PX_FAIL(err, PX_INVALID, "%s has images of %u pixels, but the training data has %u",
                   path, file->image_bytes, schema->pixels);
  }
  PX_TRY(refuse_unread_formats(head, path, err));
  file->begin = head->start;
  file->has_label = true;
  if (schema->format == PX_FORMAT_LIBSVM) return PX_OK;
  if (found == PX_FORMAT_LIBSVM && !draft && !options->format_given)
    return PX_FAIL(err, PX_INVALID,
                   "%s is a LIBSVM file, but the training data is a table with columns", path);
  return draft ? px_columns_define(file, head, options, draft, err)
               : px_columns_match(file, head, options, schema, err);
}

static px_status open_files(px_dataset *data, const px_files *paths, const px_data_options *options,
                            px_schema *draft, const px_schema *schema, px_error *err) {
  PX_ALLOC(data->files, paths->count, err);
  for (size_t i = 0; i < paths->count; i++) {
    px_data_file *file = &data->files[data->n_files++];
    PX_TRY(px_source_open(&file->source, paths->paths[i], err));
    file->position = data->size;
    file->has_label = true;
    if (!file->source.size) continue; /* as jobs that write many parts leave some */
    px_head head = {0};
    px_status status = px_head_read(&head, &file->source, err);
    if (status == PX_OK) status = read_layout(file, &head, options, draft, schema, err);
    px_head_free(&head);
    PX_TRY(status);
    draft = NULL;
    data->size = px_file_end(file);
  }
  data->format = schema->format;
  data->n_columns = schema->n_columns;
  return draft ? PX_FAIL(err, PX_INVALID, "%s is empty", paths->paths[0]) : PX_OK;
}

px_status px_dataset_open_first(px_dataset *data, const px_files *paths,
                                const px_data_options *options, px_schema *schema, px_error *err) {
  PX_TRY(open_files(data, paths, options, schema, schema, err));
  if (!px_format_has_columns(schema->format) &&
      (options->label || options->categorical || options->numeric || options->ignore))
    return PX_FAIL(err, PX_INVALID,
                   "%s data has no columns to name\n  Leave out --label, --categorical, --numeric "
                   "and --ignore.",
                   px_format_names[schema->format]);
  return PX_OK;
}

px_status px_dataset_open(px_dataset *data, const px_files *paths, const px_data_options *options,
                          const px_schema *schema, px_error *err) {
  return open_files(data, paths, options, NULL, schema, err);
}

px_status px_dataset_need_labels(const px_dataset *data, px_error *err) {
  for (const px_data_file *file = data->files; file < data->files + data->n_files; file++) {
    if (file->has_label) continue;
    if (data->format != PX_FORMAT_IDX)
      return PX_FAIL(err, PX_INVALID, "%s lacks the label column", file->source.path);
    return PX_FAIL(err, PX_INVALID,
                   "%s has no labels file beside it\n  For NAME-images-idx3-ubyte it is "
                   "NAME-labels-idx1-ubyte.",
                   file->source.path);
  }
  return PX_OK;
}

void px_dataset_close(px_dataset *data) {
  for (size_t i = 0; i < data->n_files; i++) {
    px_source_close(&data->files[i].source);
    px_source_close(&data->files[i].labels);
    free(data->files[i].labels_path);
    free(data->files[i].field_of);
  }
  free(data->files);
  free(data->block_positions);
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
