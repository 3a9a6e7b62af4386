/* What holds for a data set of any format. */
#include "worker/data/reader/dataset.h"

#include "actors/base/memory.h"
#include "worker/data/reader/paths.h"

#include <inttypes.h>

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

px_status px_dataset_need_weights(const px_dataset *data, px_error *err) {
  for (const px_data_file *file = data->files; file < PX_END(data->files, data->n_files); file++)
    if (file->lacks_weight)
      return PX_FAIL(
          err, PX_INVALID,
          "%s lacks the weight column\n  To train on without weights, name the column in --ignore.",
          file->source.path);
  return PX_OK;
}

void px_dataset_close(px_dataset *data) {
  free(data->selection.block_starts);
  if (data->selection.takes_held || data->selection.takes_validation) *data = (px_dataset){0};
  for (size_t i = 0; i < data->n_files; i++) {
    px_source_close(&data->files[i].source);
    px_source_close(&data->files[i].labels);
    if (data->files[i].borrows_layout) continue;
    if (data->files[i].layout && data->reader->free_layout)
      data->reader->free_layout(data->files[i].layout);
    free(data->files[i].layout);
  }
  px_paths_free(&data->paths);
  px_source_close(&data->spool);
  free(data->records);
  free(data->extents);
  free(data->selection.held);
  free(data->selection.dropped);
  free(data->selection.groups);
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
  px_error format;
  px_error_set(&format, PX_OK, "%s", px_format_names[data->format]);
  if (data->reader->describe) data->reader->describe(first, &format);
  px_log_line(log, "%s (%s)", text.text, format.text);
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
