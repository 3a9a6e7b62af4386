/* An item is read from its end, so that a column's name may hold colons. */
#include "worker/data/columns/label_list.h"

#include "worker/spec/signature.h"

#include <string.h>

/* Returns false if the word is neither a task nor a weight. */
static bool take_word(px_span word, px_listed_label *label) {
  for (uint32_t task = 0; task <= PX_REGRESSION; task++)
    if (px_span_is_caseless(word, px_task_names[task]))
      return label->task = task, label->task_given = true;
  double weight = 0;
  return px_parse_double(word, &weight) && (label->weight = weight, true);
}

bool px_label_list_next(const char **list, px_listed_label *label) {
  px_span item;
  if (!px_list_next(list, &item)) return false;
  *label = (px_listed_label){.positive = {"", 0}, .weight = 1};
  for (const char *colon;
       (colon = memrchr(item.at, ':', item.size)) &&
       take_word((px_span){colon + 1, (size_t)(item.at + item.size - colon - 1)}, label);)
    item.size = (size_t)(colon - item.at);
  const char *sign = memchr(item.at, '=', item.size);
  label->column = px_span_trim((px_span){item.at, sign ? (size_t)(sign - item.at) : item.size});
  if (sign)
    label->positive = px_span_trim((px_span){sign + 1, (size_t)(item.at + item.size - sign - 1)});
  return true;
}
