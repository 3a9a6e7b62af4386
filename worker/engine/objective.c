/* One form of loss for each task. */
#include "worker/engine/objective.h"

#include "actors/base/memory.h"
#include "worker/ops/tensors.h"

/* A missing label takes its row's weight away, for that head alone. */
static px_value sum_of_heads(px_graph *graph, const px_head *all, const px_model *model) {
  px_value sum = PX_NO_VALUE;
  for (int64_t i = 0, first = 0; i < all->n_heads; first += px_head_outputs(&all->heads[i++])) {
    const px_head *head = &all->heads[i];
    const px_value scores =
                       px_part_along(graph, model->scores, first, first + px_head_outputs(head), 1),
                   labels = px_part_along(graph, model->in[PX_BATCH_LABELS], 2 * i, 2 * i + 1, 1),
                   known =
                       px_part_along(graph, model->in[PX_BATCH_LABELS], 2 * i + 1, 2 * i + 2, 1),
                   weights = px_multiply(graph, known, model->in[PX_BATCH_WEIGHTS]),
                   loss = PX_APPLY_WITH(graph, PX_OP_LOSS, (px_attributes){.task = head->task},
                                        scores, labels, weights),
                   term = px_multiply(graph, loss, px_float(graph, (float)head->weight));
    sum = i ? px_add(graph, sum, term) : term;
  }
  return sum;
}

static px_value in_batch_losses(px_graph *graph, const px_model_config *config,
                                const px_model *model, const px_catalogue *catalogue) {
  const px_value products =
                     px_matmul(graph, model->queries, model->items, false, true, PX_NO_VALUE),
                 shares = px_graph_tensor(graph, px_vector(PX_F32, (int64_t)catalogue->n_items),
                                          catalogue->log_shares);
  return PX_APPLY_WITH(graph, PX_OP_IN_BATCH,
                       (px_attributes){.retrieval.scale = 1 / config->temperature}, products,
                       model->in[PX_BATCH_LABELS], shares);
}

px_value px_objective_loss(px_graph *graph, const px_model_config *config,
                           const px_signature *signature, const px_model *model,
                           const px_search_spec *search, px_value *minimised) {
  const uint32_t task = signature->head.task;
  const px_value labels = model->in[PX_BATCH_LABELS], weights = model->in[PX_BATCH_WEIGHTS];
  if (task == PX_MULTITASK) return *minimised = sum_of_heads(graph, &signature->head, model);
  if (task == PX_RANK)
    return *minimised = PX_APPLY(graph, PX_OP_LIST_LOSS, model->scores, labels, weights,
                                 model->in[PX_BATCH_GROUPS]);
  if (task == PX_OWN_LOSS || task == PX_RETRIEVAL) {
    const px_value losses = task == PX_OWN_LOSS
                                ? model->losses
                                : in_batch_losses(graph, config, model, search->catalogue);
    return *minimised =
               px_reduce(graph, PX_SUM, px_multiply(graph, losses, weights), PX_LIST_OF(graph, 0));
  }
  const px_value loss = PX_APPLY_WITH(graph, PX_OP_LOSS, (px_attributes){.task = task},
                                      model->scores, labels, weights);
  /* An imported model's rate is meant for the whole squared error, as in PyTorch. */
  *minimised = signature->n_inputs && task == PX_REGRESSION ? px_add(graph, loss, loss) : loss;
  return loss;
}

static px_value retrieved(px_graph *graph, const px_model_config *config, const px_model *model,
                          const px_search_spec *search) {
  if (!search->vectors)
    return px_concat(graph, (const px_value[]){model->scores, model->queries, model->items}, 3, 1);
  const int64_t n_items = (int64_t)search->catalogue->n_items;
  const px_attributes how = {
      .retrieval = {search->measures ? 1 / config->temperature : 0, PX_MIN(search->top, n_items)}};
  const px_value items = px_graph_tensor(graph, px_matrix(PX_F32, n_items, config->dim),
                                         search->vectors),
                 found = PX_APPLY_WITH(graph, PX_OP_SEARCH, how, model->queries, items);
  return px_concat(graph, (const px_value[]){model->scores, found}, 2, 1);
}

void px_objective_results(px_graph *graph, const px_model_config *config,
                          const px_signature *signature, const px_model *model,
                          const px_search_spec *search, px_value results[PX_RESULTS]) {
  const uint32_t task = signature->head.task;
  const px_value labels = model->in[PX_BATCH_LABELS];
  results[PX_RESULT_SCORES] =
      task == PX_RETRIEVAL ? retrieved(graph, config, model, search) : model->scores;
  results[PX_RESULT_WEIGHTS] = model->in[PX_BATCH_WEIGHTS];
  results[PX_RESULT_LABELS] = task == PX_OWN_LOSS ? px_add(graph, labels, model->losses) : labels;
  results[PX_RESULT_GROUPS] = model->in[PX_BATCH_GROUPS];
}
