/* The serve command. Its main thread only waits for signals. */
#include "worker/cli/commands.h"
#include "worker/serve/service.h"

#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

enum { KEPT_HEAP_BYTES = 1 << 20 };

typedef struct {
  px_serving_spec spec;
  px_inference_service service;
  px_http *http;
  px_path folder;
} server;

/* The default is the name of the run's folder, also if --from is one of its checkpoints. */
static px_status choose_name(server *self, const px_settings *settings, px_error *err) {
  const char *name = settings->name;
  if (!name) {
    char *path = self->folder.text;
    PX_TRY(px_path_absolute(&self->folder, settings->from, err));
    char *inside = px_folder_has(path, "manifest") ? strstr(path, "/checkpoints/step-") : NULL;
    if (inside) *inside = '\0';
    for (size_t size = strlen(path); size && strchr("/.", path[size - 1]);) path[--size] = '\0';
    name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  }
  self->service.name = name;
  if (*name && !strchr(name, '/') && strlen(name) < PX_LABEL_BYTES) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "\"%.60s\" cannot name a model in a URL\n  Give --name a short word with no slash.", name);
}

static px_status check_settings(const px_worker *worker, const px_options *options, px_error *err) {
  const px_settings *settings = options->values;
  if (worker->launch.world.size > 1)
    return PX_FAIL(err, PX_INVALID,
                   "serve is one process\n  Start it without mpirun; --servers spreads a model "
                   "over hosts.");
  if (px_options_given(options, &settings->top) && !settings->items.count)
    return PX_FAIL(err, PX_INVALID, "--top needs items to choose from\n  Name them with --items.");
  if (!settings->wait && px_checkpoints_find(settings->from, &(px_path){""}, err) != PX_OK)
    return px_error_append(err, "\n  If its job has yet to save one, add --wait."), err->status;
  for (size_t i = 0; i < settings->items.count; i++) {
    struct stat info;
    if (strcmp(settings->items.paths[i], "-") == 0 ||
        (stat(settings->items.paths[i], &info) == 0 && S_ISFIFO(info.st_mode)))
      return PX_FAIL(err, PX_INVALID,
                     "--items is read again with each full checkpoint, so it cannot be a pipe");
  }
  return PX_OK;
}

/* Returns PX_OK once it is told to stop. */
static px_status await_stop(const server *self, const sigset_t *signals, px_error *err) {
  for (px_status loaded = PX_PENDING;;) {
    const struct timespec soon = {.tv_nsec = 2000000};
    const int number =
        loaded == PX_OK ? sigwaitinfo(signals, NULL) : sigtimedwait(signals, NULL, &soon);
    if (number == SIGTERM || number == SIGINT) return PX_OK;
    if (number == SIGHUP) px_follower_reload(self->service.follower);
    if (loaded == PX_OK ||
        (loaded = px_follower_outcome(self->service.follower, err)) == PX_PENDING)
      continue;
    PX_TRY(loaded);
    printf("listening on %s\n", px_http_url(self->http));
    fflush(stdout);
  }
}

static px_status serve(server *self, px_worker *worker, const px_options *options, px_error *err) {
  const px_settings *s = options->values;
  PX_TRY(check_settings(worker, options, err));
  PX_TRY(choose_name(self, s, err));
  self->spec =
      (px_serving_spec){s->from,  self->service.name, worker->cluster, s->reading,
                        s->items, (uint32_t)s->top,   s->wait,         &self->service.keys};
  self->service.max_rows = s->max_request_rows;
  PX_TRY(px_follower_new(&self->spec, &worker->log, &self->service.follower, err));
  const px_http_options http = {s->listen,      s->token_file,      s->tls_cert,
                                s->tls_key,     s->max_body << 20U, (uint32_t)s->max_connections,
                                s->idle_timeout};
  /* By default each large block that is freed raises what every thread's heap may then keep. */
  mallopt(M_MMAP_THRESHOLD, KEPT_HEAP_BYTES);
  mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
  signal(SIGPIPE, SIG_IGN); /* the reader of the log may go */
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  PX_TRY(px_http_start(&http, px_inference_service_start(&self->service), &self->http, err));
  PX_TRY(px_follower_start(self->service.follower, err));
  const px_status status = await_stop(self, &signals, err);
  sigdelset(&signals, SIGTERM);
  sigdelset(&signals, SIGHUP);
  pthread_sigmask(SIG_UNBLOCK, &signals, NULL); /* Ctrl-C now quits at once */
  return status;
}

px_status px_serve(px_worker *worker, px_options *options, px_error *err) {
  server self = {0};
  const px_status status = serve(&self, worker, options, err);
  px_http_stop(&self.http);
  px_follower_free(&self.service.follower);
  return px_worker_finish(worker, status, err);
}
