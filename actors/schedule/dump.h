/* Prints a compiled actor set as text, JSON or Graphviz. The same set always prints the same. */
#pragma once

#include "actors/set/ancestry.h"

typedef enum { PX_DUMP_TEXT, PX_DUMP_JSON, PX_DUMP_DOT } px_dump_format;

extern const char *const px_dump_names[];

typedef struct {
  size_t n_mailboxes;
  size_t n_messages; /* along arrows, in one step */
  size_t arena_bytes, lower_bound_bytes;
} px_set_costs;

/* Leaves the set's ancestry behind, for the caller to free. */
PX_MUST_CHECK px_status px_set_measure(const px_set *set, px_ancestry *ancestry,
                                       px_set_costs *costs, px_error *err);

PX_MUST_CHECK px_status px_set_dump(const px_set *set, px_dump_format format, FILE *to,
                                    px_error *err);
