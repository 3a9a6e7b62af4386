/* The leaves are matched like a header's names. Those that nothing uses are then taken out. */
#include "worker/data/formats/arrow_layout.h"

#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "actors/base/module.h"
#include "worker/data/columns/binding.h"
#include "worker/data/columns/roles.h"
#include "worker/data/formats/header.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_columns.h"

#include <glob.h>
#include <string.h>

enum { FREE_MEMORY_BYTES = 256 << 20, MEMORY_EXPANSION = 20 };

/* A header may start with PAR1 or ORC too, but holds no control characters. PX_FRAME for any other.
 */
static px_arrow_format format_of(const px_sniffer *sniffer) {
  bool is_binary = false;
  for (size_t i = 0; i < PX_MIN(sniffer->size, 1024); i++)
    is_binary |= (unsigned char)sniffer->bytes[i] < '\t' && sniffer->bytes[i] != '\x01';
  const char *start = is_binary || sniffer->size < 8 ? sniffer->bytes : "";
  return strncmp(start, "PAR1", 4) == 0 || strncmp(start, "PARE", 4) == 0 ? PX_PARQUET
         : strncmp(start, "ARROW1", 6) == 0                               ? PX_ARROW_FILE
         : strncmp(start, "\xff\xff\xff\xff", 4) == 0                     ? PX_ARROW_STREAM
         : strncmp(start, "ORC", 3) == 0                                  ? PX_ORC
                                                                          : PX_FRAME;
}

bool px_arrow_recognise(const px_sniffer *sniffer) { return format_of(sniffer) != PX_FRAME; }

typedef struct {
  px_arrow_layout *layout;
  const px_file_opening *with;
  px_arrow_file *handle;
  px_arrow_contents contents;
  px_arrow_leaves leaves;
  px_fields names;
  uint32_t *places; /* for each leaf and each constant: its field if it is read */
} opener;

static bool read_bytes(const void *source, int64_t offset, void *to, int64_t size) {
  px_error reported_by_arrow;
  return !size ||
         px_source_read(source, (uint64_t)offset, to, (size_t)size, &reported_by_arrow) == PX_OK;
}

static px_status read_contents(opener *self, px_data_file *file, px_error *err) {
  px_arrow_layout *layout = self->layout;
  px_arrow_stream *batches = file->source.batches;
  const int64_t size = (int64_t)file->source.size;
  layout->input = (px_arrow_input){batches ? PX_FRAME : format_of(self->with->sniffer), read_bytes,
                                   &file->source, size,
                                   .max_memory_bytes = FREE_MEMORY_BYTES + MEMORY_EXPANSION * size};
  if (batches) {
    self->contents.n_pieces = 1;
    if (!batches->release) return PX_FAIL(err, PX_INVALID, "the table has been released");
    if (batches->get_schema(batches, &self->contents.schema) == 0) return PX_OK;
    return px_arrow_fail(file, batches->get_last_error(batches), err);
  }
  const void *module = NULL;
  if (px_module_load("arrow", &module, err) != PX_OK)
    return px_error_prefix(
        err,
        "%s is %s, which needs paramux's Arrow module: run scripts/install-arrow.sh "
        "in its source folder, and build and install again\n  ",
        file->source.path, px_arrow_format_names[layout->input.format]);
  layout->module = module;
  const char *message = layout->module->open(&layout->input, &self->handle, &self->contents);
  return message ? px_arrow_fail(file, message, err) : PX_OK;
}

/* What the type settles. Numbers may still be ids, and text may hold times or lists. */
static uint32_t role_of(const px_arrow_leaf *leaf, const px_schema *schema) {
  const bool imported = px_is_imported(&schema->signature);
  switch (leaf->type.kind) {
  case PX_ARROW_LIST:
  case PX_ARROW_FIXED_LIST:
    if (leaf->item.kind == PX_ARROW_NULL) return PX_UNDECIDED; /* later files may tell */
    return imported ? PX_IGNORED : leaf->item.kind == PX_ARROW_FLOAT ? PX_VECTOR : PX_LIST;
  case PX_ARROW_DATE:
  case PX_ARROW_CLOCK:
  case PX_ARROW_TIMESTAMP: return imported ? PX_IGNORED : PX_TIME;
  case PX_ARROW_TEXT:
  case PX_ARROW_TEXT_VIEW:
  case PX_ARROW_FIXED_TEXT: return PX_UNDECIDED_TEXT;
  default: return leaf->type.index_bytes ? PX_UNDECIDED_TEXT : PX_UNDECIDED;
  }
}

/* A model that was trained without a header takes the columns by their places. */
static px_status match_by_position(opener *self, const px_schema *own, px_error *err) {
  px_table_file *table = &self->layout->table;
  const bool unlabelled = px_schema_is_unlabelled(own, table->n_fields);
  if (!unlabelled && table->n_fields != own->n_columns)
    return PX_FAIL(err, PX_INVALID,
                   "%s has %u columns, but the training data has %u and no names to match them by",
                   table->file->source.path, table->n_fields, own->n_columns);
  for (uint32_t i = 0, field = 0; i < own->n_columns; i++)
    table->field_of[i] =
        unlabelled && px_column_is_target(own, &own->columns[i]) ? PX_NO_COLUMN : field++;
  return PX_OK;
}

/* An imported model's input may have claimed the column for single integers. */
static void settle_role(px_schema *schema, uint32_t number, const px_arrow_leaf *leaf) {
  px_column *column = &schema->columns[number];
  const bool has_lists = leaf->type.kind == PX_ARROW_LIST || leaf->type.kind == PX_ARROW_FIXED_LIST,
             is_open =
                 column->role == PX_UNDECIDED || (column->role == PX_INTEGER && !column->inherited);
  if (has_lists && is_open && px_binding_take_list(schema, number))
    column->role = PX_LIST;
  else if (column->role == PX_UNDECIDED)
    column->role = role_of(leaf, schema);
}

static px_status find_columns(opener *self, px_error *err) {
  const px_file_opening *with = self->with;
  px_table_file *table = &self->layout->table;
  if (with->draft) {
    with->draft->separator[0] = ',';
    PX_TRY(px_table_define_columns(table, with, &self->names, err));
  } else {
    const px_schema own = px_table_own_columns(table, with->schema);
    PX_ALLOC(table->field_of, with->schema->n_columns, err);
    if (!px_header_names(&own)) PX_TRY(match_by_position(self, &own, err));
    PX_TRY(px_table_match_columns(table, with, &self->names, err));
  }
  px_schema *open = with->draft ? with->draft : with->growing;
  for (uint32_t i = 0; open && i < open->n_columns; i++)
    if (table->field_of[i] < table->n_fields)
      settle_role(open, i, &self->leaves.items[table->field_of[i]]);
  return px_table_find_extras(table, with, &self->names, err);
}

/* With `renumber`, a field moves to its place among those that are read. */
static void use_field(opener *self, uint32_t *field, bool renumber) {
  if (*field == PX_NO_COLUMN) return;
  if (renumber)
    *field = self->places[*field];
  else
    self->places[*field] = 0;
}

static px_status use_fields(opener *self, bool renumber, px_error *err) {
  px_table_file *table = &self->layout->table;
  const px_schema *schema = self->with->schema;
  uint32_t bound = schema->n_columns;
  if (self->with->options->eval_after)
    PX_TRY(
        px_column_find_bound(schema, self->with->options->eval_after, &bound, &(px_span){0}, err));
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (renumber || schema->columns[i].role != PX_IGNORED || i == bound)
      use_field(self, &table->field_of[i], renumber);
  use_field(self, &table->label_field, renumber);
  use_field(self, &table->weight_field, renumber);
  use_field(self, &table->group_field, renumber);
  for (uint32_t i = 0; i < table->n_carried; i++) use_field(self, &table->carried[i], renumber);
  return PX_OK;
}

static px_status choose_leaves(opener *self, px_error *err) {
  px_arrow_layout *layout = self->layout;
  px_table_file *table = &layout->table;
  const px_arrow_leaf *leaves = self->leaves.items;
  const size_t n_leaves = self->leaves.count;
  PX_ALLOC(self->places, n_leaves + table->n_constants, err);
  PX_ALLOC(layout->wanted, (size_t)self->contents.schema.n_children, err);
  PX_ALLOC(layout->read, n_leaves, err);
  for (size_t i = 0; i < n_leaves; i++) self->places[i] = PX_NO_COLUMN;
  PX_TRY(use_fields(self, false, err));
  table->n_fields = 0;
  for (size_t i = 0; i < n_leaves; i++) {
    if (self->places[i] == PX_NO_COLUMN) continue;
    if (leaves[i].type.kind == PX_ARROW_UNREAD)
      return PX_FAIL(err, PX_INVALID,
                     "%s: column \"%s\" has the type %s, which paramux does not read\n  Name it in "
                     "--ignore, or flatten it.",
                     table->file->source.path, leaves[i].name, leaves[i].type_name);
    self->places[i] = table->n_fields++;
    layout->wanted[*leaves[i].path] = true;
  }
  if (!table->n_fields) layout->wanted[*leaves->path] = true; /* for the number of rows */
  for (size_t i = 0; i < n_leaves; i++)
    if (layout->wanted[*leaves[i].path] || !layout->module)
      layout->read[layout->n_leaves++] = self->places[i] != PX_NO_COLUMN;
  for (uint32_t i = 0; i < table->n_constants; i++)
    self->places[n_leaves + i] = table->n_fields + i;
  return use_fields(self, true, err);
}

/* Their logs say which files still count. The table's folder is the first above the partitions. */
static void warn_of_table_format(const char *path, px_log *log) {
  px_path folder, pattern;
  px_error too_long;
  char *slash = realpath(path, folder.text) ? strrchr(folder.text, '/') : NULL;
  if (!slash) return;
  do *slash = '\0';
  while ((slash = strrchr(folder.text, '/')) && strchr(slash, '='));
  glob_t found = {0};
  const bool is_iceberg =
      slash && strcmp(slash, "/data") == 0 &&
      px_path_format(&pattern, &too_long, "%s/../metadata/*.metadata.json", folder.text) == PX_OK &&
      glob(pattern.text, GLOB_NOSORT, NULL, &found) == 0;
  globfree(&found);
  if (is_iceberg || px_folder_has(folder.text, "_delta_log") ||
      px_folder_has(folder.text, ".hoodie"))
    px_log_warn(log,
                "%s holds a Delta Lake, Iceberg or Hudi table, and rows that were deleted from it "
                "are read too\n  Unless rows were only ever added, write it out as plain Parquet.",
                folder.text);
}

static px_status open_layout(opener *self, px_data_file *file, px_error *err) {
  px_arrow_layout *layout = self->layout;
  PX_TRY(read_contents(self, file, err));
  layout->n_pieces = self->contents.n_pieces;
  layout->n_rows = self->contents.n_rows;
  if (px_arrow_leaves_list(&self->leaves, &self->contents.schema, err) != PX_OK)
    return px_error_prefix(err, "%s: ", file->source.path);
  if (!self->leaves.count) return PX_FAIL(err, PX_INVALID, "%s has no columns", file->source.path);
  PX_ALLOC(self->names.items, self->leaves.count, err);
  for (size_t i = 0; i < self->leaves.count; i++)
    self->names.items[self->names.count++] = px_span_trim(px_span_of(self->leaves.items[i].name));
  layout->table = (px_table_file){file, true, .n_fields = (uint32_t)self->leaves.count};
  PX_TRY(find_columns(self, err));
  if (layout->module && self->with->options->log)
    warn_of_table_format(file->source.path, self->with->options->log);
  return choose_leaves(self, err);
}

px_status px_arrow_open(px_data_file *file, const px_file_opening *with, px_error *err) {
  opener self = {.with = with};
  PX_ALLOC(self.layout, 1, err);
  file->layout = self.layout;
  const px_status status = open_layout(&self, file, err);
  if (self.contents.schema.release) self.contents.schema.release(&self.contents.schema);
  if (self.handle) self.layout->module->close(self.handle);
  if (file->source.batches)
    self.layout->frame_leaves = self.leaves;
  else
    free(self.leaves.items);
  px_fields_free(&self.names);
  free(self.places);
  return status;
}

void px_arrow_layout_free(void *layout) {
  px_arrow_layout *self = layout;
  px_table_file_free(&self->table);
  free(self->wanted);
  free(self->read);
  free(self->frame_leaves.items);
}
