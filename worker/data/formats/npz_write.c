/* Each array is spooled to a file of its own, and libzip joins them. */
#include "worker/data/formats/npz.h"

#include "actors/base/memory.h"
#include "actors/base/npy.h"
#include "worker/data/reader/spool.h"

#include <errno.h>
#include <string.h>
#include <zip.h>

px_status px_array_write(px_array_out *array, const void *items, int64_t count, px_error *err) {
  if (!array->spool) {
    PX_TRY(px_spool_create(&array->spool, err));
    px_npy_write_header(array->spool, array->type, &array->shape);
  }
  const size_t size =
      strtoul(array->type + 2, NULL, 10) * (array->type[1] == 'U' ? sizeof(uint32_t) : 1);
  if (strchr("fUS", array->type[1]) || size == sizeof(int64_t)) {
    if (count) fwrite(items, size, (size_t)count, array->spool);
  } else {
    for (int64_t i = 0; i < count; i++) fwrite((const int64_t *)items + i, size, 1, array->spool);
  }
  return ferror(array->spool) ? px_file_error("spool the array", array->name, err) : PX_OK;
}

static px_status add_member(zip_t *archive, px_array_out *array, px_error *err) {
  px_path name;
  PX_TRY(px_path_format(&name, err, "%s.npy", array->name));
  PX_TRY(px_array_write(array, NULL, 0, err));
  if (fflush(array->spool) != 0 || fseeko(array->spool, 0, SEEK_SET) != 0)
    return px_file_error("spool the array", array->name, err);
  zip_source_t *source = zip_source_filep(archive, array->spool, 0, -1);
  if (source) array->spool = NULL;
  const int64_t member = source ? zip_file_add(archive, name.text, source, ZIP_FL_OVERWRITE) : -1;
  if (member >= 0 && zip_set_file_compression(archive, (uint64_t)member, ZIP_CM_STORE, 0) == 0)
    return PX_OK;
  if (member < 0) zip_source_free(source);
  return PX_FAIL(err, PX_IO, "cannot write the array %s: %s", array->name, zip_strerror(archive));
}

/* Lets libzip write an archive into a stream that starts empty. Given a path instead, it would
 * leave a temporary file of its own behind when it is killed. */
static zip_int64_t write_stream(void *stream, void *data, zip_uint64_t size,
                                zip_source_cmd_t command) {
  const zip_source_args_seek_t *seek = data;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
  case ZIP_SOURCE_WRITE: return fwrite(data, 1, size, stream) == size ? (zip_int64_t)size : -1;
  case ZIP_SOURCE_SEEK_WRITE: return fseeko(stream, seek->offset, seek->whence);
  case ZIP_SOURCE_TELL_WRITE: return ftello(stream);
  case ZIP_SOURCE_STAT:
    *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE};
    return sizeof(zip_stat_t);
  case ZIP_SOURCE_ERROR:
    return zip_error_to_data(&(zip_error_t){ZIP_ER_WRITE, errno, NULL}, data, size);
  default: return 0;
  }
}

static px_status open_archive(px_new_file *file, const char *path, zip_t **archive, px_error *err) {
  PX_TRY(px_new_file_open(file, path, err));
  zip_source_t *source = zip_source_function_create(write_stream, file->stream, NULL);
  if (source && (*archive = zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, NULL)))
    return PX_OK;
  zip_source_free(source);
  return PX_OUT_OF_MEMORY(err);
}

px_status px_npz_write(const char *path, px_array_out *arrays, size_t count, px_status status,
                       px_log *log, px_error *err) {
  px_new_file file = {0};
  zip_t *archive = NULL;
  if (status == PX_OK) status = open_archive(&file, path, &archive, err);
  for (size_t i = 0; i < count; i++) {
    if (status == PX_OK) status = add_member(archive, &arrays[i], err);
    if (arrays[i].spool) fclose(arrays[i].spool);
    arrays[i].spool = NULL;
  }
  if (status == PX_OK && zip_close(archive) != 0)
    status = PX_FAIL(err, PX_IO, "cannot write %s: %s", path, zip_strerror(archive));
  if (status != PX_OK && archive) zip_discard(archive);
  status = px_new_file_close(&file, status, err);
  px_error list = {PX_OK, ""};
  for (size_t i = 0; status == PX_OK && i < count; i++)
    px_error_append(&list, "%s %s%s", i ? "," : "", arrays[i].name,
                    strchr(PX_SHAPE_TEXT(&arrays[i].shape), '['));
  if (status == PX_OK) px_log_line(log, "wrote %s:%s", path, list.text);
  return status;
}
