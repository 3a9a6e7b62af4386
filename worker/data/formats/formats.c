/* The table of readers, and the signs by which a format is known. */
#include "worker/data/formats/formats.h"

#include "actors/base/memory.h"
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

static px_status refuse_unread_formats(const px_sniffer *sniffer, const char *path,
                                       bool format_given, px_error *err) {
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
    if (strncmp(sniffer->bytes, unread[i].magic, strlen(unread[i].magic)) == 0)
      return PX_FAIL(err, PX_INVALID, "%s is %s, which paramux does not read\n  %s", path,
                     unread[i].what, unread[i].advice);
  if (sniffer->size > 262 && memcmp(sniffer->bytes + 257, "ustar", 5) == 0)
    return PX_FAIL(err, PX_INVALID,
                   "%s is a tar archive, which paramux does not read\n  Unpack it.", path);
  if (memchr(sniffer->bytes, '\0', PX_MIN(sniffer->size, 1024)))
    return PX_FAIL(err, PX_INVALID,
                   "%s is not text and not an IDX file\n  paramux reads CSV, TSV, Criteo, LIBSVM, "
                   "libffm, IDX and .npz, plain, gzip or zstd.",
                   path);
  return PX_OK;
}

static px_format recognise(px_sniffer *sniffer) {
  if (px_idx_recognise(sniffer->bytes, sniffer->size)) return PX_FORMAT_IDX;
  if (strncmp(sniffer->bytes, "PK\x03\x04", 4) == 0) return PX_FORMAT_NPZ;
  px_sniffer_cut(sniffer, 0);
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
  if (imported && px_format_has_pairs(format))
    return PX_FAIL(err, PX_INVALID,
                   "%s is a %s file, which an imported model does not read\n  Give it columns, IDX "
                   "or an .npz.",
                   path, px_format_names[format]);
  if (format != PX_FORMAT_IDX) PX_TRY(refuse_unread_formats(with->sniffer, path, given, err));
  if (format == PX_FORMAT_NPZ)
    return PX_FAIL(err, PX_INVALID, "--format npz is for --model FILE.onnx");
  if (px_format_has_columns(format) && px_format_has_pairs(found) && !with->draft && !given &&
      !px_table_fits_training(with->sniffer, with->schema))
    return PX_FAIL(err, PX_INVALID,
                   "%s is a %s file, but the training data is a table with columns", path,
                   px_format_names[found]);
  return PX_OK;
}

static px_status read_layout(px_dataset *data, px_data_file *file, const px_file_opening *with,
                             px_error *err) {
  PX_TRY(px_sniffer_read(with->sniffer, &file->source, err));
  const px_format found = recognise(with->sniffer);
  if (with->draft)
    with->draft->format = with->options->format_given ? with->options->format : found;
  PX_TRY(check_format(file->source.path, found, with, err));
  data->reader = px_reader_of(with->schema->format);
  return data->reader->open(file, with, err);
}

/* Takes in the newest file, whose source is open. */
static px_status add_file(px_dataset *data, px_file_opening *with, px_error *err) {
  px_data_file *file = &data->files[data->n_files - 1];
  PX_TRY(px_spool_unpack(&file->source, err));
  file->position = data->size;
  file->has_label = true;
  if (!file->source.size) return PX_OK; /* as jobs that write many parts leave some */
  px_sniffer sniffer = {0};
  const px_status status = read_layout(
      data, file, &(px_file_opening){with->options, with->draft, with->schema, &sniffer}, err);
  px_sniffer_free(&sniffer);
  with->draft = NULL;
  data->size = px_file_end(file);
  return status;
}

static px_status finish(px_dataset *data, const px_data_options *options, const px_schema *schema,
                        px_error *err) {
  data->format = schema->format;
  data->reader = px_reader_of(schema->format);
  data->grouped = options->group != NULL;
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

static px_status open_files(px_dataset *data, const px_files *paths, px_file_opening with,
                            px_error *err) {
  PX_TRY(px_paths_expand(paths, &data->paths, err));
  PX_ALLOC(data->files, data->paths.count, err);
  for (size_t i = 0; i < data->paths.count; i++) {
    PX_TRY(px_source_open(&data->files[data->n_files++].source, data->paths.paths[i], err));
    PX_TRY(add_file(data, &with, err));
  }
  if (with.draft) return PX_FAIL(err, PX_INVALID, "%s is empty", paths->paths[0]);
  return finish(data, with.options, with.schema, err);
}

px_status px_dataset_open_first(px_dataset *data, const px_files *paths,
                                const px_data_options *options, px_schema *schema, px_error *err) {
  return open_files(data, paths, (px_file_opening){options, schema, schema, NULL}, err);
}

px_status px_dataset_open(px_dataset *data, const px_files *paths, const px_data_options *options,
                          const px_schema *schema, px_error *err) {
  return open_files(data, paths, (px_file_opening){options, NULL, schema, NULL}, err);
}

px_status px_dataset_open_bytes(px_dataset *data, const char *name, px_span bytes,
                                const px_data_options *options, const px_schema *schema,
                                px_error *err) {
  PX_ALLOC(data->files, 1, err);
  data->files[data->n_files++].source = (px_source){name, .bytes = bytes.at, .size = bytes.size};
  PX_TRY(add_file(data, &(px_file_opening){options, .schema = schema}, err));
  return finish(data, options, schema, err);
}
