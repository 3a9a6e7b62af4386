/* The sizes and places of a model's inputs. */
#include "worker/spec/signature.h"

#include "actors/base/memory.h"

const char *const px_task_names[] = {"binary", "multiclass", "regression", "own", NULL};

void px_signature_free(px_signature *signature) {
  free(signature->head.classes);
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
