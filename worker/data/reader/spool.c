/* One copy for each layer: the pipe, gzip, zstd, the text's encoding, and its line ends. */
#include "worker/data/reader/spool.h"

#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum { BUFFER_BYTES = 1 << 16 };

/* Stops quietly at a failed write, which the caller finds in `to`. */
typedef px_status decoder(const px_source *from, FILE *to, px_error *err);

static px_status copy_stream(const px_source *from, FILE *to, px_error *err) {
  char buffer[BUFFER_BYTES];
  for (ssize_t size; !ferror(to) && (size = read(from->descriptor, buffer, sizeof buffer));) {
    if (size < 0 && errno != EINTR) return px_file_error("read", from->path, err);
    if (size > 0) fwrite(buffer, 1, (size_t)size, to);
  }
  return PX_OK;
}

/* A file is one member after another, with nothing but zeros of padding between or behind them.
 * gzread is not used, because it takes a member with a damaged start for the end of the file. */
static px_status pump_gzip(z_stream *stream, unsigned char packed[BUFFER_BYTES],
                           unsigned char plain[BUFFER_BYTES], const px_source *from, FILE *to,
                           px_error *err) {
  for (uint64_t offset = 0; offset < from->size && !ferror(to); offset += BUFFER_BYTES) {
    stream->next_in = packed;
    stream->avail_in = (uInt)PX_MIN(from->size - offset, BUFFER_BYTES);
    PX_TRY(px_source_read(from, offset, packed, stream->avail_in, err));
    /* Output that is still held back comes with later input: a member ends in a checksum. */
    while (stream->avail_in && !ferror(to)) {
      if (!stream->total_in && !*stream->next_in) {
        stream->next_in++, stream->avail_in--;
        continue;
      }
      stream->next_out = plain;
      stream->avail_out = BUFFER_BYTES;
      const int code = inflate(stream, Z_NO_FLUSH);
      if (code == Z_MEM_ERROR) return PX_OUT_OF_MEMORY(err);
      if (code != Z_OK && code != Z_STREAM_END)
        return PX_FAIL(err, PX_INVALID, "%s: the gzip data is damaged", from->path);
      fwrite(plain, 1, BUFFER_BYTES - stream->avail_out, to);
      if (code == Z_STREAM_END) inflateReset(stream);
    }
  }
  return stream->total_in && !ferror(to)
             ? PX_FAIL(err, PX_INVALID, "%s: the gzip data is cut off", from->path)
             : PX_OK;
}

static px_status decode_gzip(const px_source *from, FILE *to, px_error *err) {
  enum { GZIP_WRAPPER = 16 };
  unsigned char packed[BUFFER_BYTES], plain[BUFFER_BYTES];
  z_stream stream = {0};
  if (inflateInit2(&stream, GZIP_WRAPPER + MAX_WBITS) != Z_OK) return PX_OUT_OF_MEMORY(err);
  const px_status status = pump_gzip(&stream, packed, plain, from, to, err);
  inflateEnd(&stream);
  return status;
}

static px_status refuse_zstd(size_t result, const char *path, px_error *err) {
  const ZSTD_ErrorCode code = ZSTD_getErrorCode(result);
  if (code == ZSTD_error_memory_allocation)
    return PX_FAIL(err, PX_NO_MEMORY, "%s: out of memory for the zstd window", path);
  if (code == ZSTD_error_dictionary_wrong)
    return PX_FAIL(err, PX_INVALID,
                   "%s: the zstd data needs a dictionary\n  Unpack it with zstd -D.", path);
  return PX_FAIL(err, PX_INVALID, "%s: the zstd data is damaged: %s", path,
                 ZSTD_getErrorName(result));
}

static px_status pump_zstd(ZSTD_DCtx *stream, const px_source *from, FILE *to, px_error *err) {
  char packed[BUFFER_BYTES], plain[BUFFER_BYTES];
  size_t wanted = 0; /* 0 between frames */
  for (uint64_t offset = 0; offset < from->size && !ferror(to); offset += sizeof packed) {
    ZSTD_inBuffer in = {packed, PX_MIN(from->size - offset, sizeof packed), 0};
    PX_TRY(px_source_read(from, offset, packed, in.size, err));
    for (bool more = true; more && !ferror(to);) {
      ZSTD_outBuffer out = {plain, sizeof plain, 0};
      if (ZSTD_isError(wanted = ZSTD_decompressStream(stream, &out, &in)))
        return refuse_zstd(wanted, from->path, err);
      fwrite(plain, 1, out.pos, to);
      more = in.pos < in.size || (wanted && out.pos == out.size);
    }
  }
  return wanted && !ferror(to)
             ? PX_FAIL(err, PX_INVALID, "%s: the zstd data is cut off", from->path)
             : PX_OK;
}

static px_status decode_zstd(const px_source *from, FILE *to, px_error *err) {
  ZSTD_DCtx *stream = ZSTD_createDCtx();
  /* By default libzstd refuses windows past 128 MB, which zstd --long can write. */
  if (stream)
    ZSTD_DCtx_setParameter(stream, ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  const px_status status = stream ? pump_zstd(stream, from, to, err) : PX_OUT_OF_MEMORY(err);
  ZSTD_freeDCtx(stream);
  return status;
}

static px_status pump_utf16(iconv_t converter, const px_source *from, FILE *to, px_error *err) {
  char wide[BUFFER_BYTES], plain[2 * BUFFER_BYTES];
  for (uint64_t offset = 0; offset < from->size && !ferror(to);) {
    char *in = wide, *out = plain;
    size_t left = PX_MIN(from->size - offset, sizeof wide), room = sizeof plain;
    PX_TRY(px_source_read(from, offset, wide, left, err));
    iconv(converter, &in, &left, &out, &room); /* a character that is cut in two is read again */
    if (in == wide)
      return PX_FAIL(err, PX_INVALID, "%s: the UTF-16 text is damaged or cut off at byte %llu",
                     from->path, (unsigned long long)offset);
    fwrite(plain, 1, (size_t)(out - plain), to);
    offset += (uint64_t)(in - wide);
  }
  return PX_OK;
}

static px_status decode_utf16(const px_source *from, FILE *to, px_error *err) {
  unsigned char first = 0;
  PX_TRY(px_source_read(from, 0, &first, 1, err));
  iconv_t converter = iconv_open("UTF-8", first == 0 || first == 0xfe ? "UTF-16BE" : "UTF-16LE");
  if ((intptr_t)converter == -1) return px_file_error("convert", from->path, err);
  const px_status status = pump_utf16(converter, from, to, err);
  iconv_close(converter);
  return status;
}

static px_status decode_returns(const px_source *from, FILE *to, px_error *err) {
  char buffer[BUFFER_BYTES];
  for (uint64_t offset = 0; offset < from->size && !ferror(to); offset += sizeof buffer) {
    const size_t size = PX_MIN(from->size - offset, sizeof buffer);
    PX_TRY(px_source_read(from, offset, buffer, size, err));
    for (size_t i = 0; i < size; i++) buffer[i] = (char)(buffer[i] == '\r' ? '\n' : buffer[i]);
    fwrite(buffer, 1, size, to);
  }
  return PX_OK;
}

/* Many systems keep /tmp in memory, and /var/tmp on a disk. A container may lack the latter. */
static const char *spool_folder(void) {
  const char *folder = getenv("TMPDIR");
  return folder && *folder ? folder : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

px_status px_spool_open_empty(px_source *spool, px_error *err) {
  px_path name;
  PX_TRY(px_path_format(&name, err, "%s/paramux-XXXXXX", spool_folder()));
  const int descriptor = mkostemp(name.text, O_CLOEXEC);
  if (descriptor < 0) return px_file_error("create a spool file in", spool_folder(), err);
  unlink(name.text);
  *spool = (px_source){"the spool", .is_open = true, .descriptor = descriptor};
  return PX_OK;
}

px_status px_spool_create(FILE **out, px_error *err) {
  px_source spool = {0};
  PX_TRY(px_spool_open_empty(&spool, err));
  if ((*out = fdopen(spool.descriptor, "w+"))) return PX_OK;
  px_source_close(&spool);
  return PX_OUT_OF_MEMORY(err);
}

px_status px_spool_fail(const char *path, px_error *err) {
  return PX_FAIL(err, PX_IO, "cannot spool %s to %s: %s\n  Set TMPDIR to a folder with more room.",
                 path, spool_folder(), strerror(errno));
}

px_status px_spool_adopt(px_source *source, FILE *written, px_status status, px_error *err) {
  int copy = -1;
  if (status == PX_OK && (fflush(written) != 0 || ferror(written) ||
                          (copy = fcntl(fileno(written), F_DUPFD_CLOEXEC, 0)) < 0))
    status = px_spool_fail(source->path, err);
  if (status == PX_OK) {
    px_source_close(source);
    *source = (px_source){source->path, .is_open = true, .descriptor = copy,
                          .size = (uint64_t)ftello(written)};
  }
  if (written) fclose(written);
  return status;
}

static px_status spool(px_source *source, decoder *decode, px_error *err) {
  FILE *to = NULL;
  PX_TRY(px_spool_create(&to, err));
  return px_spool_adopt(source, to, decode(source, to, err), err);
}

static bool is_gzip(px_span start) { return strncmp(start.at, "\x1f\x8b", 2) == 0; }

/* pzstd starts with a frame that is to be skipped. */
static bool is_zstd(px_span start) {
  return strncmp(start.at, "\x28\xb5\x2f\xfd", 4) == 0 ||
         strncmp(start.at, "\x50\x2a\x4d\x18", 4) == 0;
}

/* By its byte order mark, or by a zero beside each of its first characters. */
static bool is_utf16(px_span start) {
  const char *c = start.at;
  if (strncmp(c, "\xff\xfe", 2) == 0 || strncmp(c, "\xfe\xff", 2) == 0) return c[2] || c[3];
  return start.size >= 8 && ((c[0] && !c[1] && c[2] && !c[3] && c[4] && !c[5]) ||
                             (!c[0] && c[1] && !c[2] && c[3] && !c[4] && c[5]));
}

/* Text whose lines end in carriage returns alone, as old Macintosh programs write. */
static bool has_only_returns(px_span start) {
  return start.size > 1 && memchr(start.at, '\r', start.size - 1) &&
         !memchr(start.at, '\n', start.size) && !memchr(start.at, '\0', start.size);
}

static const struct {
  bool (*shows)(px_span start);
  decoder *decode;
} layers[] = {{is_gzip, decode_gzip},
              {is_zstd, decode_zstd},
              {is_utf16, decode_utf16},
              {has_only_returns, decode_returns}};

bool px_spool_is_packed(px_span start) {
  for (size_t i = 0; start.size >= 8 && i < PX_COUNT(layers); i++)
    if (layers[i].shows(start)) return true;
  return false;
}

px_status px_spool_unpack(px_source *source, px_error *err) {
  if (source->is_stream) PX_TRY(spool(source, copy_stream, err));
  char start[BUFFER_BYTES];
  for (size_t i = 0; i < PX_COUNT(layers); i++) {
    const size_t size = PX_MIN(source->size, sizeof start);
    memset(start, 0, 8);
    PX_TRY(px_source_read(source, 0, start, size, err));
    if (layers[i].shows((px_span){start, size})) PX_TRY(spool(source, layers[i].decode, err));
  }
  return PX_OK;
}

px_status px_spool_open(px_source *source, const char *path, px_error *err) {
  PX_TRY(px_source_open(source, path, err));
  return px_spool_unpack(source, err);
}
