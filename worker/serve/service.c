/* Each connection's thread parses its request, waits for its scores, and writes its reply. */
#include "worker/serve/service.h"

#include "actors/base/memory.h"

#include <string.h>

/* A connection keeps its buffers between requests, unless a large one has made them large. */
enum { KEPT_BYTES = 1 << 20 };

typedef struct {
  px_infer_request request;
  px_request_rows rows;
  px_scores scores;
} connection;

static void free_connection(void *state) {
  connection *self = state;
  px_infer_request_free(&self->request);
  px_request_rows_free(&self->rows);
  free(self->scores.values);
  free(self);
}

typedef struct {
  px_inference_service *service;
  const px_http_request *request;
  px_http_reply *reply;
  px_served_model *model;
  uint64_t version; /* the one that its path names, or 0 */
} call;

/* The lines after the first advise on options and files. */
static void refuse(px_http_reply *reply, px_error *err) {
  char *advice = strstr(err->text, "\n  ");
  if (advice) *advice = '\0';
  px_http_refuse(reply,
                 err->status == PX_INVALID ? 400
                 : err->status == PX_FULL  ? 413
                                           : 503,
                 err->text);
}

static bool check_version(const call *self, uint64_t served) {
  if (!self->version || self->version == served) return true;
  px_error why;
  px_error_set(&why, PX_OK, "version %" PRIu64 " is not being served; version %" PRIu64 " is",
               self->version, served);
  px_http_refuse(self->reply, 404, why.text);
  return false;
}

static px_status infer(const call *self, connection *with, px_error *err) {
  const px_span body = self->request->body;
  const char *header = px_http_header(self->request, "Inference-Header-Content-Length");
  uint64_t json_bytes = body.size;
  if (header && !px_parse_u64(px_span_trim(px_span_of(header)), &json_bytes))
    return PX_FAIL(err, PX_INVALID, "Inference-Header-Content-Length is not a size");
  px_inference_service *service = self->service;
  const px_served_model *model = self->model;
  PX_TRY(px_infer_request_parse(&with->request, body, json_bytes, err));
  PX_TRY(px_request_rows_fill(&with->rows, &with->request, &model->inputs, service->max_rows, err));
  PX_TRY(px_served_outputs_check(&model->outputs, &with->request, with->rows.n_rows, err));
  if (px_lanes_score(model->lanes, &with->rows, &with->scores, err) != PX_OK)
    return err->status = err->status == PX_FULL ? PX_NO_MEMORY : err->status; /* a server's */
  atomic_fetch_add_explicit(&service->n_rows, with->rows.n_rows, memory_order_relaxed);
  atomic_fetch_add_explicit(&service->n_batches, with->scores.led_batch, memory_order_relaxed);
  if (!check_version(self, with->scores.version.steps)) return PX_OK;
  const px_answer answer = {service->name, &with->request, &with->scores, with->rows.n_rows};
  return px_served_outputs_reply(&model->outputs, answer, self->reply, err);
}

static void answer_inference(const call *self) {
  void **state = self->request->state;
  px_error err;
  if (!*state) *state = calloc(1, sizeof(connection));
  connection *with = *state;
  if ((with ? infer(self, with, &err) : PX_OUT_OF_MEMORY(&err)) != PX_OK) refuse(self->reply, &err);
  if (with && PX_MAX(self->request->body.size, with->scores.capacity * sizeof(float)) > KEPT_BYTES)
    free_connection(with), *state = NULL;
}

typedef void json_writer(const call *self, px_json *json);

static void answer_json(const call *self, json_writer *write) {
  px_http_reply *reply = self->reply;
  FILE *to = open_memstream(&reply->body, &reply->size);
  if (!to) return;
  px_json json;
  px_error err;
  px_json_start(&json, to, PX_JSON_COMPACT);
  px_json_object(&json, NULL);
  write(self, &json);
  px_json_end(&json);
  const bool finished = px_json_finish(&json, &err) == PX_OK;
  reply->status = fclose(to) == 0 && finished ? 200 : 500;
  reply->content_type = "application/json";
}

static void write_server(const call *self, px_json *json) {
  (void)self;
  px_json_string(json, "name", "paramux");
  px_json_string(json, "version", PX_VERSION);
  px_json_array(json, "extensions");
  px_json_string(json, NULL, "binary_tensor_data");
  px_json_end(json);
}

static void write_live(const call *self, px_json *json) {
  (void)self;
  px_json_bool(json, "live", true);
}

static void write_ready(const call *self, px_json *json) {
  if (self->model) px_json_string(json, "name", self->service->name);
  px_json_bool(json, "ready", true);
}

static void write_model(const call *self, px_json *json) {
  char version[PX_NUMBER_TEXT_BYTES];
  snprintf(version, sizeof version, "%" PRIu64, px_follower_state(self->service->follower).version);
  px_json_string(json, "name", self->service->name);
  px_json_array(json, "versions");
  px_json_string(json, NULL, version);
  px_json_end(json);
  px_json_string(json, "platform", "paramux");
  px_served_inputs_describe(&self->model->inputs, json);
  px_served_outputs_describe(&self->model->outputs, json);
}

static void answer_metrics(const call *self) {
  px_inference_service *service = self->service;
  const px_following state = px_follower_state(service->follower);
  px_scrape scrape;
  px_scrape_start(&scrape);
  px_scrape_family(&scrape, "paramux_serve_requests_total", PX_METRIC_COUNTER,
                   "Inference requests, and those refused at the door, by HTTP status.");
  for (unsigned status = 0; status < PX_COUNT(service->n_replies); status++) {
    char code[PX_NUMBER_TEXT_BYTES];
    snprintf(code, sizeof code, "%u", status);
    if (status == 200 || service->n_replies[status])
      px_scrape_sample(&scrape, PX_LABELS("code", code), (double)service->n_replies[status]);
  }
  px_scrape_family(&scrape, "paramux_serve_request_duration_seconds", PX_METRIC_HISTOGRAM,
                   "From an inference request's last byte until its reply is ready.");
  px_scrape_histogram(&scrape, NULL, &service->seconds);
  px_scrape_counter(&scrape, "paramux_serve_rows_total", "Rows scored.", (double)service->n_rows);
  px_scrape_counter(&scrape, "paramux_serve_batches_total",
                    "Batches that the scored requests made up.", (double)service->n_batches);
  px_scrape_counter(&scrape, "paramux_serve_ids_total", "Ids looked up, each once in a batch.",
                    (double)service->keys.n_pulled);
  px_scrape_counter(&scrape, "paramux_serve_unknown_ids_total",
                    "Those of them for which the model has no weights.",
                    (double)service->keys.n_unknown);
  px_scrape_gauge(&scrape, "paramux_serve_ready", "1 while the model can answer.", state.is_ready);
  px_scrape_gauge(&scrape, "paramux_serve_version", "The step of the checkpoint being served.",
                  (double)state.version);
  px_scrape_gauge(&scrape, "paramux_serve_checkpoint_timestamp_seconds",
                  "When that checkpoint was written.", state.saved_at_s);
  px_scrape_family(&scrape, "paramux_serve_switches_total", PX_METRIC_COUNTER,
                   "Versions taken: loaded in full, or by applying changes.");
  px_scrape_sample(&scrape, PX_LABELS("kind", "full"), (double)state.n_loads);
  px_scrape_sample(&scrape, PX_LABELS("kind", "changes"), (double)state.n_applied);
  px_scrape_counter(&scrape, "paramux_serve_switch_failures_total",
                    "Tries to take the newest checkpoint that failed.", (double)state.n_failures);
  px_scrape_finish(&scrape, self->reply);
}

static bool check_method(const call *self, const char *wanted) {
  const char *method = self->request->method;
  if (strcmp(method, wanted) == 0 || (strcmp(method, "HEAD") == 0 && *wanted == 'G')) return true;
  px_http_refuse(self->reply, 405, *wanted == 'G' ? "this path takes GET" : "this path takes POST");
  self->reply->header_name = "Allow";
  snprintf(self->reply->header_value, sizeof self->reply->header_value, "%s", wanted);
  return false;
}

static void refuse_unready(const call *self) {
  px_http_refuse(self->reply, 503, "the model is not loaded; the server's log says why");
}

static void refuse_path(const call *self) {
  px_error why;
  px_error_set(&why, PX_OK, "there is no such model or path; POST to /v2/models/%s/infer",
               self->service->name);
  px_http_refuse(self->reply, 404, why.text);
}

static bool take_prefix(const char **path, const char *prefix) {
  const size_t size = strlen(prefix);
  return strncmp(*path, prefix, size) == 0 && (*path += size);
}

static void count_reply(void *context, unsigned status) {
  px_inference_service *service = context;
  if (status < PX_COUNT(service->n_replies))
    atomic_fetch_add_explicit(&service->n_replies[status], 1, memory_order_relaxed);
}

/* `rest` follows the model's name in the path. */
static void answer_model(call *self, const char *rest) {
  px_inference_service *service = self->service;
  const int64_t start_ns = px_now_ns();
  if (take_prefix(&rest, "/versions/")) {
    const px_span number = {rest, strcspn(rest, "/")};
    rest += number.size;
    if (!px_parse_u64(number, &self->version) || !self->version) rest = "none";
  }
  const bool infers = strcmp(rest, "/infer") == 0, asks_ready = strcmp(rest, "/ready") == 0;
  if (!infers && !asks_ready && *rest) {
    refuse_path(self);
    return;
  }
  if (!check_method(self, infers ? "POST" : "GET")) return;
  if (!(self->model = px_follower_take(service->follower)))
    refuse_unready(self);
  else if (infers)
    answer_inference(self);
  else if (check_version(self, px_follower_state(service->follower).version))
    answer_json(self, asks_ready ? write_ready : write_model);
  if (self->model) px_follower_give_back(service->follower, &self->model);
  if (!infers) return;
  count_reply(service, self->reply->status);
  px_histogram_observe(&service->seconds, (double)(px_now_ns() - start_ns) / 1e9);
}

static void answer_server(const call *self) { answer_json(self, write_server); }
static void answer_live(const call *self) { answer_json(self, write_live); }

static void answer_ready(const call *self) {
  if (px_follower_state(self->service->follower).is_ready)
    answer_json(self, write_ready);
  else
    refuse_unready(self);
}

static void handle(void *context, const px_http_request *request, px_http_reply *reply) {
  static const struct {
    const char *path;
    void (*answer)(const call *self);
  } routes[] = {{"/v2", answer_server},
                {"/v2/", answer_server},
                {"/v2/health/live", answer_live},
                {"/v2/health/ready", answer_ready},
                {"/metrics", answer_metrics}};
  call self = {context, request, .reply = reply};
  const char *rest = request->path;
  size_t i = 0;
  while (i < PX_COUNT(routes) && strcmp(rest, routes[i].path) != 0) i++;
  if (i < PX_COUNT(routes)) {
    if (check_method(&self, "GET")) routes[i].answer(&self);
  } else if (take_prefix(&rest, "/v2/models/") && take_prefix(&rest, self.service->name)) {
    answer_model(&self, rest);
  } else {
    refuse_path(&self);
  }
}

px_http_handler px_inference_service_start(px_inference_service *service) {
  static const double bounds[] = {25e-6, 50e-6, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3,
                                  0.01,  0.025, 0.05, 0.1,    0.25, 1,    5};
  px_histogram_init(&service->seconds, bounds, PX_COUNT(bounds));
  return (px_http_handler){handle, free_connection, count_reply, service};
}
