/* The sizes and places of a model's inputs. */
#include "worker/spec/signature.h"

#include "actors/base/memory.h"

const char *const px_task_names[] = {"binary", "multiclass", "regression", "own",
                                     "rank",   "retrieval",  "multitask",  NULL};

void px_signature_free(px_signature *signature) {
  for (uint32_t i = 0; signature->head.heads && i < signature->head.n_heads; i++)
    free(signature->head.heads[i].classes);
  free(signature->head.heads);
  free(signature->head.classes);
  free(signature->features);
  free(signature->inputs);
  free(signature->lookups);
  free(signature->tables);
  *signature = (px_signature){0};
}

px_status px_signature_place_inputs(px_signature *signature, px_error *err) {
  signature->n_numbers = signature->n_integers = 0;
  for (uint32_t i = 0; i < signature->n_inputs; i++) {
    px_model_input *input = &signature->inputs[i];
    uint32_t *count = input->integers ? &signature->n_integers : &signature->n_numbers;
    input->first = *count;
    if ((*count += px_input_items(input)) > PX_MAX_ROW_ITEMS)
      return PX_FAIL(err, PX_INVALID, "the model's inputs have more than %d items in a row",
                     PX_MAX_ROW_ITEMS);
  }
  return PX_OK;
}

bool px_has_candidate(const px_signature *signature) {
  for (uint32_t i = 0; signature->features && i < signature->n_fields; i++)
    if (signature->features[i].candidate) return true;
  return false;
}

uint32_t px_head_outputs(const px_head *head) {
  if (head->task != PX_MULTITASK)
    return head->task == PX_MULTICLASS ? head->n_classes
           : head->task == PX_OWN_LOSS ? head->n_scores
                                       : 1;
  uint32_t sum = 0;
  for (uint32_t i = 0; i < head->n_heads; i++) sum += px_head_outputs(&head->heads[i]);
  return sum;
}

uint32_t px_input_items(const px_model_input *input) {
  enum { MOST = 8 * PX_MAX_ROW_ITEMS };
  uint64_t count = 1;
  for (uint32_t i = 0; i < input->n_axes; i++)
    count = PX_MIN(count * PX_MAX(PX_MIN(input->axes[i].size, MOST), 1), MOST);
  return (uint32_t)count;
}

px_shape px_input_shape(const px_model_input *input, int64_t rows) {
  px_shape shape = {input->integers ? PX_I64 : PX_F32, input->n_axes + 1, {rows}};
  for (uint32_t i = 0; i < input->n_axes; i++)
    shape.dims[i + 1] = input->axes[i].size ? (int64_t)input->axes[i].size : PX_UNBOUNDED;
  return shape;
}
