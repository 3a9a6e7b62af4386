/* A piece is the whole rows that have come since the last one. The first member reads the pipe and
 * sends its bytes to the others. A fixed number of first lines show the layout, which all pieces
 * borrow. */
#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "worker/data/feed/inlet.h"
#include "worker/data/formats/lines.h"
#include "worker/data/formats/sniff.h"
#include "worker/data/reader/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 20 };

typedef struct {
  px_inlet inlet;
  const char *name;
  int descriptor; /* -1 in all but the first member */
  bool at_end, sampling;
  bool repeats;    /* the next piece is the sample again */
  px_dataset head; /* the first lines */
  char *text;      /* what has come; while sampling, from the start */
  size_t size, capacity;
  size_t given;     /* the bytes of `text` that lie before the next piece */
  uint64_t n_lines; /* likewise, since the start */
} pipe_inlet;

typedef struct {
  size_t size;
  bool at_end;
} news;

static px_status read_pipe(pipe_inlet *self, int wait_ms, news *came, px_error *err) {
  struct pollfd readable = {self->descriptor, POLLIN, 0};
  while (came->size < READ_BYTES && !came->at_end &&
         poll(&readable, 1, came->size ? 0 : wait_ms) > 0) {
    const ssize_t size =
        read(self->descriptor, self->text + self->size + came->size, READ_BYTES - came->size);
    if (size < 0)
      return errno == EINTR || errno == EAGAIN ? PX_OK : px_file_error("read", self->name, err);
    came->size += (size_t)size;
    came->at_end = !size;
  }
  return PX_OK;
}

static px_status receive(pipe_inlet *self, int wait_ms, px_error *err) {
  px_group *group = self->inlet.spec.group;
  PX_RESERVE(self->text, self->capacity, self->size + READ_BYTES, err);
  news came = {0};
  if (group->rank == 0) PX_TRY(read_pipe(self, wait_ms, &came, err));
  PX_TRY(px_group_broadcast(group, &came, sizeof came, 0, err));
  if (came.size) PX_TRY(px_group_broadcast(group, self->text + self->size, came.size, 0, err));
  self->size += came.size;
  self->at_end = came.at_end;
  return PX_OK;
}

static px_status copy_text(const pipe_inlet *self, size_t from, size_t size, px_source *to,
                           px_error *err) {
  *to = (px_source){self->name, .size = size, .owns_bytes = true};
  char *bytes = NULL;
  PX_ALLOC(bytes, size, err);
  to->bytes = memcpy(bytes, self->text + from, size);
  return PX_OK;
}

/* Makes a data set of some of the text, with the layout of the first lines. */
static px_status wrap(const pipe_inlet *self, size_t from, size_t size, px_dataset *data,
                      px_error *err) {
  const px_dataset *head = &self->head;
  *data = (px_dataset){head->format, head->reader, head->grouped, .size = size};
  PX_ALLOC(data->files, 1, err);
  px_data_file *file = &data->files[data->n_files++];
  *file = *head->files;
  file->begin = 0;
  file->borrows_layout = true;
  PX_TRY(copy_text(self, from, size, &file->source, err));
  file->source.lines_before = self->n_lines;
  return PX_OK;
}

static void pass(pipe_inlet *self, size_t size) {
  const char *at = self->text + self->given, *end = at + size;
  for (; (at = memchr(at, '\n', (size_t)(end - at))); at++) self->n_lines++;
  self->given += size;
}

static px_status refuse_format(const pipe_inlet *self, px_error *err) {
  return PX_FAIL(
      err, PX_INVALID,
      "%s is not plain lines of text, and --follow reads no other format from a pipe\n  "
      "Unpack or convert it on its way, or move the files into a folder and follow that.",
      self->name);
}

/* Does nothing until enough lines have come. */
static px_status open_head(pipe_inlet *self, px_error *err) {
  const px_inlet_spec *spec = &self->inlet.spec;
  uint64_t n_wanted = PX_MIN(PX_MAX(spec->n_first_rows, 2), PX_SNIFFED_ROWS);
  size_t size = 0;
  for (; size < self->size && n_wanted; size++) n_wanted -= self->text[size] == '\n';
  if (!size || (n_wanted && !self->at_end && size <= PX_MAX_ROW_BYTES)) return PX_OK;
  px_source source;
  PX_TRY(copy_text(self, 0, size, &source, err));
  PX_TRY(px_dataset_take_source(&self->head, source, err));
  if (px_spool_is_packed((px_span){self->text, size}) || memchr(self->text, '\0', size))
    return refuse_format(self, err);
  PX_TRY(px_dataset_open_as(&self->head, NULL, &spec->options, spec->schema, spec->use, err));
  if (self->head.reader->cut != px_lines_cut) return refuse_format(self, err);
  pass(self, self->head.files->begin);
  if (px_lines_have_header(self->head.files)) self->inlet.n_header_lines = self->n_lines;
  PX_TRY(px_dataset_need_weights(&self->head, err));
  return px_dataset_need_labels(&self->head, err);
}

static px_status next(px_inlet *inlet, int wait_ms, px_dataset *piece, px_error *err) {
  pipe_inlet *self = PX_CONTAINER(inlet, pipe_inlet, inlet);
  if (!self->sampling && self->given) {
    memmove(self->text, self->text + self->given, self->size -= self->given);
    self->given = 0;
  }
  if (!self->at_end && !self->repeats) PX_TRY(receive(self, wait_ms, err));
  self->repeats = false;
  inlet->ended = self->at_end;
  if (!self->head.n_files) PX_TRY(open_head(self, err));
  if (!self->head.n_files) return PX_OK;
  const px_span rest = {self->text + self->given, self->size - self->given};
  size_t size = self->at_end ? rest.size : px_lines_whole(self->head.files, rest);
  if (rest.size - size > PX_MAX_ROW_BYTES) size = rest.size; /* indexing says what is wrong */
  if (!size) return PX_OK;
  PX_TRY(wrap(self, self->given, size, piece, err));
  pass(self, size);
  px_group alone = px_group_single();
  return px_dataset_index(piece, &alone, err);
}

static px_status rewind_pipe(px_inlet *inlet, px_dataset *sample, px_error *err) {
  pipe_inlet *self = PX_CONTAINER(inlet, pipe_inlet, inlet);
  const size_t begin = self->head.files->begin, end = self->given;
  self->given = self->n_lines = 0;
  self->sampling = inlet->ended = false;
  self->repeats = true;
  pass(self, begin);
  return wrap(self, begin, end - begin, sample, err);
}

static void free_pipe(px_inlet *inlet) {
  pipe_inlet *self = PX_CONTAINER(inlet, pipe_inlet, inlet);
  if (self->descriptor >= 0) close(self->descriptor);
  px_dataset_close(&self->head);
  free(self->text);
  free(self);
}

px_status px_pipe_inlet_new(px_inlet_spec spec, px_inlet **out, px_error *err) {
  static const px_inlet_kind kind = {next, rewind_pipe, free_pipe};
  pipe_inlet *self = NULL;
  PX_ALLOC(self, 1, err);
  *out = &self->inlet;
  const bool is_standard = strcmp(spec.path, "-") == 0;
  *self = (pipe_inlet){{&kind, .spec = spec},
                       is_standard ? "standard input" : spec.path,
                       -1,
                       .sampling = spec.samples};
  if (spec.group->rank) return PX_OK;
  /* Opening a named pipe would otherwise block until it has a writer. */
  self->descriptor = is_standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                 : open(spec.path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (self->descriptor < 0)
    return PX_FAIL(err, PX_INVALID, "cannot open %s: %s", self->name, strerror(errno));
  if (is_standard && px_same_file("/dev/stdin", "/dev/null"))
    return PX_FAIL(err, PX_INVALID,
                   "the first worker has no standard input to follow\n  Under mpirun with N server "
                   "ranks, give mpirun --stdin N. Or name a pipe made by mkfifo in --data.");
  fcntl(self->descriptor, F_SETPIPE_SZ, READ_BYTES); /* so that the writer goes on during a loop */
  return PX_OK;
}
