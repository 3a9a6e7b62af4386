/* Shards get the tasks of all jobs in one order, so a shared table needs no lock. */
#include "server/service/catalog.h"

#include "actors/base/memory.h"

static void release(px_sharded_table *table) {
  if (--table->n_holders) return;
  for (size_t i = 0; i < PX_MAX_SHARDS; i++) px_table_shard_close(&table->shards[i]);
  free(table);
}

/* The link to the table of this name, or the one that ends the list. */
static px_sharded_table **find_name(px_catalog *catalog, const char *name) {
  px_sharded_table **link = &catalog->named;
  while (*link && strcmp((*link)->name, name) != 0) link = &(*link)->next_named;
  return link;
}

/* An `open` with a name and no width takes the table as it is. */
static px_status check_same(const px_sharded_table *table, const px_header *open, px_error *err) {
  const char *field = open->table.width || !*open->name
                          ? px_table_spec_difference(&table->spec, &open->table)
                          : NULL;
  if (!field) return PX_OK;
  if (*table->name)
    return PX_FAIL(err, PX_INVALID,
                   "the table \"%s\" exists with other settings: its %s differs\n  Open it with no "
                   "dim to take it as it is, or drop it first.",
                   table->name, field);
  return PX_FAIL(err, PX_INVALID, "table %u is open already, with other settings: its %s differs",
                 px_handle_of(open->handle, &open->table), field);
}

static px_status check_shareable(const px_sharded_table *table, const px_job_tables *job,
                                 const px_header *open, px_error *err) {
  if (table->partitions.first != job->partitions.first ||
      table->partitions.end != job->partitions.end)
    return PX_FAIL(
        err, PX_INVALID,
        "the table \"%s\" was made with another list of servers\n  Name the same ones in "
        "the same order. To move a table, save it and load it.",
        table->name);
  for (size_t i = 0; i < PX_MAX_TABLES; i++)
    if (job->by_handle[i] == table)
      return PX_FAIL(err, PX_INVALID, "the table \"%s\" is open already", table->name);
  return check_same(table, open, err);
}

static px_status create(px_catalog *catalog, const px_job_tables *job, const px_header *open,
                        px_sharded_table **out, px_error *err) {
  const px_table_spec *spec = &open->table;
  if (*open->name && !spec->width)
    return PX_FAIL(err, PX_INVALID, "there is no table \"%s\"\n  Give a dim to create it.",
                   open->name);
  PX_TRY(px_table_spec_check(spec, err));
  px_sharded_table *counter = spec->min_count ? job->by_handle[spec->counter] : NULL, *table = NULL;
  if (spec->min_count && *open->name)
    return PX_FAIL(err, PX_INVALID, "a table with a name cannot have a min_count");
  if (spec->min_count && !(counter && counter->spec.counts))
    return PX_FAIL(err, PX_INVALID, "table %u is not open as a table of counts", spec->counter);
  PX_ALLOC(table, 1, err);
  table->counter = counter;
  table->spec = *spec;
  table->n_steps = open->step;
  table->partitions = job->partitions;
  table->generation = ++catalog->n_generations;
  table->n_holders = 1;
  table->n_shards = catalog->n_shards;
  memcpy(table->name, open->name, sizeof table->name);
  px_status status = PX_OK;
  for (uint32_t i = 0; i < catalog->n_shards && status == PX_OK; i++)
    status = px_table_shard_open(&table->shards[i], spec, open->step, &catalog->budget, err);
  /* Empty shards are never refused, so only now does it show whether they were too much. */
  if (status == PX_OK) status = px_budget_take(&catalog->budget, PX_FOR_TABLES, 0, err);
  if (status != PX_OK) return release(table), status;
  *out = table;
  return PX_OK;
}

/* Leaves the table with one more holder. */
static px_status acquire(px_catalog *catalog, const px_job_tables *job, const px_header *open,
                         px_sharded_table **out, px_error *err) {
  if (!*open->name) return create(catalog, job, open, out, err);
  px_sharded_table **link = find_name(catalog, open->name);
  PX_TRY(*link ? check_shareable(*link, job, open, err) : create(catalog, job, open, link, err));
  *out = *link;
  (*out)->n_holders++;
  return PX_OK;
}

px_status px_catalog_open(px_catalog *catalog, px_job_tables *job, const px_header *open,
                          px_header *reply, px_error *err) {
  const uint32_t handle = px_handle_of(open->handle, &open->table);
  if (handle >= PX_MAX_TABLES)
    return PX_FAIL(err, PX_INVALID, "table id %u is not below %d", handle, PX_MAX_TABLES);
  px_sharded_table **table = &job->by_handle[handle];
  if (!*table || (*table)->dropped) {
    PX_RESERVE(job->held, job->held_capacity, job->n_held + 1, err);
    reply->created = *open->name && !*find_name(catalog, open->name);
    PX_TRY(acquire(catalog, job, open, table, err));
    job->held[job->n_held++] = *table;
  } else if (strcmp((*table)->name, open->name) != 0) {
    return PX_FAIL(err, PX_INVALID,
                   "table %u is open already, under the name \"%s\"\n  The clients of a group must "
                   "open the same tables in the same order.",
                   handle, (*table)->name);
  } else {
    PX_TRY(check_same(*table, open, err));
  }
  if (!(*table)->mark) (*table)->mark = open->mark;
  reply->table = (*table)->spec;
  return PX_OK;
}

void px_catalog_note_chunk(px_catalog *catalog, const px_chunk *chunk) {
  for (const px_operation *it = chunk->operations; it < chunk->operations + chunk->n_operations;
       it++) {
    px_sharded_table *table = it->table;
    if (it->op.op == PX_OP_CLEAR) table->n_steps = it->op.steps;
    if (it->op.op == PX_OP_CLEAR) table->generation = ++catalog->n_generations;
    if (it->op.op == PX_OP_CLEAR || it->op.op == PX_OP_MARK) table->mark = it->op.mark;
    if (it->op.op != PX_OP_DROP || table->dropped) continue;
    table->dropped = true;
    if (!*table->name) continue;
    *find_name(catalog, table->name) = table->next_named;
    table->n_holders--; /* the chunk's job is another */
  }
}

void px_job_tables_release(px_job_tables *job) {
  for (size_t i = 0; i < job->n_held; i++) release(job->held[i]);
  free(job->held);
}

void px_catalog_free(px_catalog *catalog) {
  for (px_sharded_table *table = catalog->named, *next; table; table = next) {
    next = table->next_named;
    release(table);
  }
}

px_status px_catalog_list(const px_catalog *catalog, px_server_status *out, px_error *err) {
  size_t count = 0;
  for (const px_sharded_table *table = catalog->named; table; table = table->next_named) count++;
  PX_ALLOC(out->tables, count, err);
  for (const px_sharded_table *table = catalog->named; table; table = table->next_named) {
    px_table_status *entry = &out->tables[out->n_tables++];
    *entry = (px_table_status){.width = table->spec.width,
                               .steps = table->n_steps,
                               .rows = px_sharded_table_rows(table),
                               .bytes = px_sharded_table_bytes(table),
                               .evicted = table->n_evicted};
    memcpy(entry->name, table->name, sizeof entry->name);
  }
  return PX_OK;
}
