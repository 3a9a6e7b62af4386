/* The table of readers, and the signs by which a format is known. */
#include "worker/data/formats/formats.h"

#include "actors/base/memory.h"
#include "worker/data/formats/foreign.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_layout.h"
#include "worker/data/reader/paths.h"
#include "worker/data/reader/spool.h"

const px_reader *px_reader_of(uint32_t format) {
  static const px_reader *const readers[] = {
      [PX_FORMAT_CSV] = &px_table_reader,     [PX_FORMAT_CRITEO] = &px_table_reader,
      [PX_FORMAT_LIBSVM] = &px_libsvm_reader, [PX_FORMAT_LIBFFM] = &px_libsvm_reader,
      [PX_FORMAT_IDX] = &px_idx_reader,       [PX_FORMAT_NPZ] = &px_npz_reader};
  return readers[format];
}

static px_format recognise(px_sniffer *sniffer) {
  if (px_idx_recognise(sniffer->bytes, sniffer->size)) return PX_FORMAT_IDX;
  if (strncmp(sniffer->bytes, "PK\x03\x04", 4) == 0) return PX_FORMAT_NPZ;
  px_sniffer_cut(sniffer, "");
  return px_libsvm_recognise(sniffer->rows, sniffer->n_rows);
}

/* Fails if the file looks like another format than the schema's, or the model cannot read that. */
static px_status check_format(const char *path, px_format found, const px_file_opening *with,
                              px_error *err) {
  const uint32_t format = with->schema->format;
  const bool imported = px_is_imported(&with->schema->signature),
             given = with->options->format_given;
  if (format == PX_FORMAT_NPZ && imported) return PX_OK;
  if (found == PX_FORMAT_NPZ && strcasestr(path, ".npz"))
    return PX_FAIL(
        err, PX_INVALID, "%s holds arrays, %s", path,
        imported
            ? "but the training data does not"
            : "which only an imported model reads\n  Give --model FILE.onnx, or export it as CSV.");
  if (imported && format == PX_FORMAT_LIBFFM)
    return PX_FAIL(err, PX_INVALID,
                   "%s is a %s file, which an imported model does not read\n  Give it columns, "
                   "LIBSVM, IDX or an .npz.",
                   path, px_format_names[format]);
  if (format != PX_FORMAT_IDX) PX_TRY(px_refuse_foreign(with, path, err));
  if (format == PX_FORMAT_NPZ)
    return PX_FAIL(err, PX_INVALID, "--format npz is for --model FILE.onnx");
  if (px_format_has_columns(format) && px_format_has_pairs(found) && !with->draft && !given &&
      !px_table_fits_training(with))
    return PX_FAIL(err, PX_INVALID,
                   "%s is a %s file, but the training data is a table with columns", path,
                   px_format_names[found]);
  return PX_OK;
}

px_status px_reader_check_same(const px_reader *before, const px_reader *reader,
                               const px_data_file *file, px_error *err) {
  if (before == reader) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "%s is %s, unlike the files before it\n  Give text, or Parquet, Arrow and ORC, but "
      "not both at once.",
      file->source.path, reader == &px_arrow_reader ? "not text" : "text");
}

/* A model reads typed columns wherever it reads a table of text, but one data set is one or the
 * other. */
static px_status choose_reader(px_dataset *data, const px_data_file *file,
                               const px_file_opening *with, px_error *err) {
  const char *path = file->source.path;
  const px_data_options *options = with->options;
  const bool has_types = file->source.batches || px_arrow_recognise(with->sniffer);
  const px_format found = has_types ? PX_FORMAT_CSV : recognise(with->sniffer);
  if (with->draft)
    with->draft->format = options->format_given && !has_types ? options->format : found;
  if (has_types && !px_format_has_columns(with->schema->format))
    return PX_FAIL(err, PX_INVALID, "%s is a table with columns, but the training data is %s", path,
                   px_format_names[with->schema->format]);
  if (!has_types) PX_TRY(check_format(path, found, with, err));
  const px_reader *reader = has_types ? &px_arrow_reader : px_reader_of(with->schema->format);
  if (data->reader) PX_TRY(px_reader_check_same(data->reader, reader, file, err));
  data->reader = reader;
  return PX_OK;
}

/* Takes in the newest file, whose source is open. */
static px_status add_file(px_dataset *data, px_file_opening *with, px_error *err) {
  px_data_file *file = &data->files[data->n_files - 1];
  PX_TRY(px_spool_unpack(&file->source, err));
  file->position = data->size;
  file->has_label = true;
  if (!file->source.size && !file->source.batches)
    return PX_OK; /* as jobs that write many parts leave some */
  px_sniffer sniffer = {0};
  with->sniffer = &sniffer;
  px_status status = px_sniffer_read(&sniffer, &file->source, err);
  if (status == PX_OK) status = choose_reader(data, file, with, err);
  if (status == PX_OK) status = data->reader->open(file, with, err);
  px_sniffer_free(&sniffer);
  with->sniffer = NULL;
  with->follows_first |= with->draft || with->growing;
  with->draft = with->growing = NULL;
  data->size = px_file_end(file);
  return status;
}

static px_status finish(px_dataset *data, const px_data_options *options, const px_schema *schema,
                        px_error *err) {
  data->format = schema->format;
  if (!data->reader) data->reader = px_reader_of(schema->format);
  data->grouped = options->group || *schema->group;
  if (px_format_has_columns(schema->format)) return PX_OK;
  if (((options->label || options->weight) && schema->format != PX_FORMAT_NPZ) ||
      options->categorical || options->numeric || options->ignore || options->list ||
      options->share || options->cross || options->carry || options->inputs.count ||
      options->vector || options->time || options->eval_after || options->labels ||
      options->sequence || options->item)
    return PX_FAIL(err, PX_INVALID,
                   "%s data has no columns to name\n  Leave out the options that name them.",
                   px_format_names[schema->format]);
  if (data->grouped && !(px_format_has_pairs(schema->format) &&
                         (!options->group || strcmp(options->group, "qid") == 0)))
    return PX_FAIL(err, PX_INVALID,
                   "--group: %s data has no columns; only a LIBSVM qid can be the group",
                   px_format_names[schema->format]);
  return PX_OK;
}

static px_status open_files(px_dataset *data, const px_files *paths, px_file_opening with,
                            px_error *err) {
  if (!paths) {
    PX_TRY(add_file(data, &with, err));
    return finish(data, with.options, with.schema, err);
  }
  PX_TRY(px_paths_expand(paths, &data->paths, err));
  with.base_bytes = with.options->base_bytes ? with.options->base_bytes : px_paths_base(paths);
  with.follows_first = with.options->base_bytes && !with.draft && !with.growing;
  PX_ALLOC(data->files, data->paths.count, err);
  for (size_t i = 0; i < data->paths.count; i++) {
    PX_TRY(px_source_open(&data->files[data->n_files++].source, data->paths.paths[i], err));
    if (add_file(data, &with, err) == PX_OK) continue;
    if (i && data->paths.count > paths->count)
      px_error_append(err,
                      "\n  If this file is not part of the data, choose the others with a glob.");
    return err->status;
  }
  if (with.draft) return PX_FAIL(err, PX_INVALID, "%s is empty", paths->paths[0]);
  return finish(data, with.options, with.schema, err);
}

static px_status keep_missing_words(const px_data_options *options, px_schema *schema,
                                    px_error *err) {
  if (!options->missing ||
      px_text_copy(schema->missing, sizeof schema->missing, px_span_of(options->missing)))
    return PX_OK;
  return PX_FAIL(err, PX_INVALID, "--missing has more than %zu bytes", sizeof schema->missing - 1);
}

/* A model's own loss may be one of a list too. */
static px_status keep_group(const px_data_options *options, px_schema *schema, px_error *err) {
  const bool ranks = options->task_given && options->task == PX_RANK;
  if (!ranks && !(options->group && schema->signature.head.task == PX_OWN_LOSS)) return PX_OK;
  if (px_text_copy(schema->group, sizeof schema->group,
                   px_span_of(options->group ? options->group : "qid")))
    return PX_OK;
  return PX_FAIL(err, PX_INVALID, "--group has more than %zu bytes", sizeof schema->group - 1);
}

px_status px_dataset_open_first(px_dataset *data, const px_files *paths,
                                const px_data_options *options, px_schema *schema, px_error *err) {
  schema->typed = true;
  PX_TRY(keep_group(options, schema, err));
  PX_TRY(keep_missing_words(options, schema, err));
  return open_files(data, paths, (px_file_opening){options, schema, .schema = schema}, err);
}

px_status px_dataset_open_as(px_dataset *data, const px_files *paths,
                             const px_data_options *options, px_schema *schema, px_schema_use use,
                             px_error *err) {
  if (use == PX_SCHEMA_DEFINE) return px_dataset_open_first(data, paths, options, schema, err);
  if (use == PX_SCHEMA_MATCH) return px_dataset_open(data, paths, options, schema, err);
  PX_TRY(keep_missing_words(options, schema, err));
  return open_files(data, paths, (px_file_opening){options, .schema = schema, .growing = schema},
                    err);
}

px_status px_dataset_open(px_dataset *data, const px_files *paths, const px_data_options *options,
                          const px_schema *schema, px_error *err) {
  return open_files(data, paths, (px_file_opening){options, .schema = schema}, err);
}

px_status px_dataset_take_source(px_dataset *data, px_source source, px_error *err) {
  if (!(data->files = calloc(1, sizeof *data->files)))
    return px_source_close(&source), PX_OUT_OF_MEMORY(err);
  data->files[data->n_files++].source = source;
  return PX_OK;
}

px_status px_dataset_open_source(px_dataset *data, px_source source, const px_data_options *options,
                                 const px_schema *schema, px_error *err) {
  PX_TRY(px_dataset_take_source(data, source, err));
  return px_dataset_open(data, NULL, options, schema, err);
}
