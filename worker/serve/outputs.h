/* The outputs that a model gives, and the reply that holds them.
 *
 * They are "prediction", or one for each label by its name. A head with classes adds the likeliest
 * as "class", or LABEL.class. A search gives each column of its items, and their scores as
 * "prediction". */
#pragma once

#include "comm/net/http.h"
#include "worker/infer/scorer.h"
#include "worker/serve/lanes.h"

typedef struct {
  const px_scorer *scorer;
  size_t top; /* of a search; otherwise 0 */
  struct px_served_output *items;
  uint32_t count;
} px_served_outputs;

/* For a scorer that has its items, if any. */
PX_MUST_CHECK px_status px_served_outputs_list(px_served_outputs *self, const px_scorer *scorer,
                                               uint32_t top, px_error *err);

/* Adds "outputs" to a model's metadata. */
void px_served_outputs_describe(const px_served_outputs *self, px_json *json);

/* Fails if the request asks for one that there is not, and with PX_FULL if its scores would be more
 * than PX_MAX_REQUEST_VALUES. */
PX_MUST_CHECK px_status px_served_outputs_check(const px_served_outputs *self,
                                                const px_infer_request *request, size_t n_rows,
                                                px_error *err);

typedef struct {
  const char *model_name;
  const px_infer_request *request;
  const px_scores *scores;
  size_t n_rows;
} px_answer;

PX_MUST_CHECK px_status px_served_outputs_reply(const px_served_outputs *outputs, px_answer answer,
                                                px_http_reply *reply, px_error *err);

void px_served_outputs_free(px_served_outputs *self);
