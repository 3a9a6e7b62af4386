/* It polls, which also works on network file systems and through a link that is moved. A poll lists
 * one folder and looks at one file. */
#include "worker/serve/follower.h"

#include "actors/base/memory.h"

#include <malloc.h>
#include <sys/stat.h>

enum { POLL_MS = 50, FIRST_RETRY_MS = 250, LAST_RETRY_MS = 30000 };

/* Tells one written checkpoint from another. Zeroed, there is none. */
typedef struct {
  px_path folder;
  ino_t inode, parent; /* of its manifest, and of the folder that holds the checkpoints */
  int64_t written_at_ns, arrived_at_ns; /* a copy may keep the first */
} stamp;

struct px_follower {
  const px_serving_spec *spec;
  px_log *log;
  px_thread thread;
  atomic_bool stopping, must_reload;
  stamp served, tried;
  px_error failure; /* of the last try */
  int64_t retry_ms, retry_at_ms, taken_at_ns;
  bool owes_reload;

  px_monitor monitor; /* for the rest, which only the following thread writes; and `n_users` */
  px_served_model *model;
  px_following state;
  bool has_given_up; /* on the first version */
};

px_status px_follower_new(const px_serving_spec *spec, px_log *log, px_follower **out,
                          px_error *err) {
  PX_ALLOC(*out, 1, err);
  (*out)->spec = spec;
  (*out)->log = log;
  px_monitor_init(&(*out)->monitor);
  return PX_OK;
}

static bool look_at(const px_path *folder, const char *name, struct stat *info) {
  px_path path;
  px_error too_long;
  return px_path_format(&path, &too_long, "%s/%s", folder->text, name) == PX_OK &&
         stat(path.text, info) == 0;
}

static int64_t ns_of(struct timespec time) {
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static stamp stamp_of(const char *from) {
  stamp found = {0};
  px_error shown_by_the_load;
  struct stat manifest, parent;
  if (px_checkpoints_find(from, &found.folder, &shown_by_the_load) != PX_OK ||
      !look_at(&found.folder, "manifest", &manifest) || !look_at(&found.folder, "..", &parent))
    return found;
  found.inode = manifest.st_ino;
  found.parent = parent.st_ino;
  found.written_at_ns = ns_of(manifest.st_mtim);
  found.arrived_at_ns = ns_of(manifest.st_ctim);
  return found;
}

static bool is_same(const stamp *a, const stamp *b) {
  return a->inode == b->inode && a->written_at_ns == b->written_at_ns &&
         strcmp(a->folder.text, b->folder.text) == 0;
}

/* Whether it is the newest only because the one being served was deleted: it lay beside that when
 * it was taken. A job that ends at an earlier checkpoint writes its manifest again. */
static bool is_left_over(const px_follower *self, const stamp *newest) {
  return newest->inode && newest->parent == self->served.parent &&
         newest->arrived_at_ns < self->taken_at_ns &&
         strcmp(newest->folder.text, self->spec->from) != 0 &&
         strcmp(newest->folder.text, self->served.folder.text) < 0;
}

/* Makes this the model that requests get, and closes the one before once they are through with it.
 */
static void publish(px_follower *self, px_served_model *model, const char *folder) {
  const stamp now = stamp_of(folder);
  struct timespec time;
  clock_gettime(CLOCK_REALTIME_COARSE, &time); /* that of files */
  if (now.inode) self->served = now;
  self->taken_at_ns = ns_of(time);
  px_lock(&self->monitor);
  px_served_model *old = self->model == model ? NULL : self->model;
  ++*(self->model == model ? &self->state.n_applied : &self->state.n_loads);
  self->model = model;
  self->state.is_ready = true;
  self->state.version = model->version.steps;
  self->state.saved_at_s = (double)self->served.written_at_ns / 1e9;
  while (old && old->n_users) px_wait(&self->monitor);
  px_unlock(&self->monitor);
  if (!old) return;
  px_served_model_close(&old);
  malloc_trim(0);
}

static px_status load(px_follower *self, const char *from, px_error *err) {
  px_served_model *model = NULL;
  if (px_served_model_open(self->spec, from, &self->stopping, &model, err) != PX_OK)
    return px_served_model_close(&model), err->status;
  publish(self, model, model->scorer.model.folder.text);
  return PX_OK;
}

/* `from` is the run, or one of its checkpoints. */
static px_status switch_to(px_follower *self, const char *from, bool anew, px_error *err) {
  if (anew) return load(self, from, err);
  px_served_model *model = self->model;
  const uint64_t before = model->version.checksum;
  px_group alone = px_group_single();
  px_restore checkpoint = {0};
  px_status status = px_restore_open(&checkpoint, &alone, from, err);
  const bool differs = status == PX_OK && checkpoint.history.newest.checksum != before,
             applies = differs && px_served_model_can_apply(model, &checkpoint);
  if (applies) status = px_served_model_apply(model, &checkpoint, err);
  if (model->version.checksum != before) publish(self, model, checkpoint.folder.text);
  px_restore_free(&checkpoint);
  return differs && !applies ? load(self, from, err) : status;
}

/* After the newest checkpoint has failed: those before it, as far as they are an improvement. */
static void try_earlier(px_follower *self, bool anew) {
  const char *run = self->spec->from;
  const uint64_t least = self->state.is_ready ? self->state.version - anew : 0;
  uint64_t steps = 0;
  px_path folder;
  px_error like_the_newest;
  px_status status = px_checkpoints_newest(run, UINT64_MAX, &steps, &like_the_newest);
  while (status == PX_OK && steps > least && !self->stopping) {
    status = px_checkpoints_newest(run, steps, &steps, &like_the_newest);
    if (status == PX_OK) status = px_checkpoints_path(run, steps, "", &folder, &like_the_newest);
    if (status == PX_OK && steps > least &&
        switch_to(self, folder.text, anew, &like_the_newest) == PX_OK)
      return;
  }
}

static void note_failure(px_follower *self, const px_error *err, bool is_new) {
  self->retry_ms = is_new ? FIRST_RETRY_MS : PX_MIN(2 * self->retry_ms, LAST_RETRY_MS);
  self->retry_at_ms = px_now_ms() + self->retry_ms;
  px_lock(&self->monitor);
  self->state.n_failures++;
  px_unlock(&self->monitor);
  if (self->model && !self->stopping && strcmp(err->text, self->failure.text) != 0)
    px_log_line(self->log,
                self->state.is_ready ? "warning: staying at version %" PRIu64 ": %.*s"
                                     : "warning: cannot bring back version %" PRIu64 ": %.*s",
                self->state.version, (int)strcspn(err->text, "\n"), err->text);
  self->failure = *err;
}

/* Returns whether it has just stopped working. */
static bool check_model(px_follower *self) {
  px_error why;
  if (!self->state.is_ready || px_served_model_check(self->model, &why) == PX_OK) return false;
  px_log_line(self->log, "warning: requests fail until the model is loaded again: %s", why.text);
  px_lock(&self->monitor);
  self->state.is_ready = false;
  px_unlock(&self->monitor);
  return true;
}

static void poll_run(px_follower *self) {
  const bool has_broken = check_model(self), reloads = atomic_exchange(&self->must_reload, false);
  const stamp newest = stamp_of(self->spec->from);
  const bool is_new = has_broken || reloads || !self->retry_ms || !is_same(&newest, &self->tried),
             anew = (self->owes_reload |= reloads) || !self->state.is_ready;
  if (!is_new && (self->failure.status == PX_OK || px_now_ms() < self->retry_at_ms)) return;
  self->tried = newest;
  const px_following before = self->state;
  px_error err;
  const px_status status =
      !anew && is_left_over(self, &newest)
          ? PX_FAIL(&err, PX_INVALID, "its checkpoint is gone; SIGHUP goes back to %s",
                    newest.folder.text)
          : switch_to(self, self->spec->from, anew, &err);
  if (status == PX_INVALID || status == PX_IO) try_earlier(self, anew);
  const bool is_routine = self->state.n_loads == before.n_loads && self->failure.status == PX_OK;
  self->owes_reload &= self->state.n_loads == before.n_loads;
  if (self->state.n_loads > before.n_loads || self->state.n_applied > before.n_applied)
    (is_routine ? px_log_progress : px_log_line)(self->log, "serving version %" PRIu64 " as %s",
                                                 self->state.version, self->spec->name);
  if (status != PX_OK) {
    note_failure(self, &err, is_new);
    return;
  }
  self->failure = (px_error){PX_OK, ""};
  self->retry_ms = FIRST_RETRY_MS;
}

/* Returns false once it is to stop. */
static bool rest(px_follower *self) {
  const int64_t until_ms = px_now_ms() + POLL_MS;
  px_lock(&self->monitor);
  while (!self->stopping && px_wait_until(&self->monitor, until_ms)) continue;
  px_unlock(&self->monitor);
  return !self->stopping;
}

static void *follow(void *argument) {
  px_follower *self = argument;
  const char *from = self->spec->from;
  for (bool told = false; self->spec->waits && !stamp_of(from).inode && rest(self); told = true)
    if (!told) px_log_line(self->log, "waiting for the first checkpoint of %s", from);
  if (!self->stopping) poll_run(self);
  while (self->model && rest(self)) poll_run(self);
  px_lock(&self->monitor);
  self->has_given_up = !self->model;
  px_unlock(&self->monitor);
  return NULL;
}

px_status px_follower_outcome(px_follower *self, px_error *err) {
  px_lock(&self->monitor);
  const px_status status = self->model          ? PX_OK
                           : self->has_given_up ? (*err = self->failure).status
                                                : PX_PENDING;
  px_unlock(&self->monitor);
  return status;
}

px_status px_follower_start(px_follower *self, px_error *err) {
  return px_thread_start(&self->thread, "px-follower", follow, self, err);
}

void px_follower_reload(px_follower *self) { self->must_reload = true; }

px_served_model *px_follower_take(px_follower *self) {
  px_lock(&self->monitor);
  px_served_model *model = self->state.is_ready ? self->model : NULL;
  if (model) model->n_users++;
  px_unlock(&self->monitor);
  return model;
}

void px_follower_give_back(px_follower *self, px_served_model **model) {
  px_lock(&self->monitor);
  if (!--(*model)->n_users && *model != self->model) px_notify(&self->monitor);
  px_unlock(&self->monitor);
  *model = NULL;
}

px_following px_follower_state(px_follower *self) {
  px_lock(&self->monitor);
  const px_following state = self->state;
  px_unlock(&self->monitor);
  return state;
}

void px_follower_free(px_follower **follower) {
  px_follower *self = *follower;
  if (!self) return;
  px_lock(&self->monitor);
  self->stopping = true;
  px_notify(&self->monitor);
  px_unlock(&self->monitor);
  px_thread_join(&self->thread);
  px_served_model_close(&self->model);
  px_monitor_destroy(&self->monitor);
  free(self);
  *follower = NULL;
}
