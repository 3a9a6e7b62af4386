/* The manifest file: a fixed prefix, then one msgpack record. */
#include "worker/checkpoint/manifest.h"

#include "actors/base/file.h"
#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/source.h"
#include "worker/graph/weights.h"

typedef struct {
  char magic[8];
  uint32_t version, body_bytes;
  uint64_t checksum; /* of the body */
} prefix;

static const char magic[8] = "paramux";

static const px_field table_fields[] = {PX_RECORD_FIELD(px_saved_table, spec, px_table_spec_fields),
                                        PX_FIELD(px_saved_table, rows, U64),
                                        {0}};

static const px_field weight_fields[] = {
    PX_FIELD(px_saved_weight, name, TEXT),
    PX_FIELD(px_saved_weight, offset, U64),
    PX_FIELD(px_saved_weight, rows, U64),
    PX_FIELD(px_saved_weight, columns, U64),
    {0},
};

static const px_field file_fields[] = {PX_FIELD(px_saved_file, name, TEXT),
                                       PX_FIELD(px_saved_file, bytes, U64),
                                       PX_FIELD(px_saved_file, checksum, U64),
                                       {0}};

static const px_field fields[] = {
    PX_FIELD(px_manifest, steps, U64),
    PX_FIELD(px_manifest, rows_trained, U64),
    PX_FIELD(px_manifest, digest, TEXT),
    PX_RECORD_FIELD(px_manifest, schema, px_schema_fields),
    PX_RECORD_FIELD(px_manifest, model, px_model_config_fields),
    PX_ITEMS_FIELD(px_manifest, tables, LIST, table_fields),
    PX_ITEMS_FIELD(px_manifest, weights, LIST, weight_fields),
    PX_ITEMS_FIELD(px_manifest, files, LIST, file_fields),
    {0},
};

px_status px_manifest_add_weights(px_manifest *manifest, const px_graph *graph, px_error *err) {
  PX_ALLOC(manifest->weights, graph->n_nodes, err);
  uint64_t offset = 0;
  for (const px_graph_node *node = graph->nodes; node < graph->nodes + graph->n_nodes; node++) {
    if (node->kind != PX_VALUE_WEIGHT) continue;
    px_saved_weight *weight = &manifest->weights[manifest->n_weights++];
    *weight = (px_saved_weight){"", offset, (uint64_t)node->shape.dims[0],
                                (uint64_t)px_shape_width(&node->shape)};
    px_text_copy(weight->name, sizeof weight->name, px_span_of(node->name));
    offset += (uint64_t)px_weight_room(&node->shape);
  }
  return PX_OK;
}

px_status px_manifest_check_graph(const px_manifest *manifest, const px_graph *graph,
                                  px_error *err) {
  px_manifest built = {0};
  PX_TRY(px_manifest_add_weights(&built, graph, err));
  bool same = built.n_weights == manifest->n_weights && manifest->n_tables == graph->n_tables + 1 &&
              manifest->tables[PX_DENSE_TABLE].spec.width == PX_DENSE_BLOCK;
  for (uint32_t i = 0; same && i < built.n_weights; i++) {
    const px_saved_weight *a = &built.weights[i], *b = &manifest->weights[i];
    same = strcmp(a->name, b->name) == 0 && a->offset == b->offset && a->rows == b->rows &&
           a->columns == b->columns;
  }
  for (const px_graph_node *node = graph->nodes; same && node < graph->nodes + graph->n_nodes;
       node++)
    same = node->kind != PX_VALUE_TABLE ||
           manifest->tables[node->index].spec.width == px_shape_width(&node->shape);
  px_manifest_free(&built);
  return same ? PX_OK
              : PX_FAIL(err, PX_INVALID,
                        "the saved weights do not fit the %s model that they are said to be",
                        px_model_names[manifest->model.kind]);
}

px_status px_manifest_write(const px_manifest *manifest, const char *folder, px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/manifest", folder));
  prefix head = {.version = PX_FORMAT_VERSION};
  msgpack_sbuffer bytes = {0};
  px_status status = PX_OK;
  if (msgpack_sbuffer_write(&bytes, (const char *)&head, sizeof head) == 0 &&
      px_record_write(fields, manifest, msgpack_sbuffer_write, &bytes)) {
    memcpy(head.magic, magic, sizeof magic);
    head.body_bytes = (uint32_t)(bytes.size - sizeof head);
    head.checksum = px_hash_bytes(bytes.data + sizeof head, head.body_bytes, 0);
    memcpy(bytes.data, &head, sizeof head);
    status = px_file_replace(path.text, bytes.data, bytes.size, err);
  } else {
    status = PX_OUT_OF_MEMORY(err);
  }
  msgpack_sbuffer_destroy(&bytes);
  return status;
}

static px_status decode(px_manifest *manifest, const char *body, size_t size, px_error *err) {
  PX_TRY(px_record_read_once(fields, body, size, manifest, err));
  PX_TRY(px_schema_check(&manifest->schema, err));
  for (uint32_t i = 0; i < manifest->n_tables; i++) {
    PX_TRY(px_table_spec_check(&manifest->tables[i].spec, err));
    if (manifest->tables[i].spec.id != i)
      return PX_FAIL(err, PX_INVALID, "its tables are out of order");
  }
  for (uint32_t i = 0; i < manifest->n_files; i++)
    if (strchr(manifest->files[i].name, '/'))
      return PX_FAIL(err, PX_INVALID, "it names a file outside its folder");
  return PX_OK;
}

static px_status read_source(px_manifest *manifest, const px_source *source, char **body,
                             px_error *err) {
  const char *path = source->path;
  prefix head = {0};
  PX_TRY(px_source_read(source, 0, &head, PX_MIN(sizeof head, source->size), err));
  if (memcmp(head.magic, magic, sizeof magic) != 0)
    return PX_FAIL(err, PX_INVALID, "%s is not a paramux manifest", path);
  if (head.version != PX_FORMAT_VERSION)
    return PX_FAIL(
        err, PX_INVALID,
        "%s has format version %u, and this release reads version %d\n  Use a newer paramux.", path,
        head.version, PX_FORMAT_VERSION);
  if (source->size != sizeof head + head.body_bytes)
    return PX_FAIL(err, PX_INVALID, "%s is damaged: it has the wrong size", path);
  PX_ALLOC(*body, head.body_bytes, err);
  PX_TRY(px_source_read(source, sizeof head, *body, head.body_bytes, err));
  if (px_hash_bytes(*body, head.body_bytes, 0) != head.checksum)
    return PX_FAIL(err, PX_INVALID, "%s is damaged: its checksum is wrong", path);
  if (decode(manifest, *body, head.body_bytes, err) == PX_OK) return PX_OK;
  px_error_prefix(err, "cannot use %s: ", path);
  return err->status = PX_INVALID;
}

px_status px_manifest_read(px_manifest *manifest, const char *folder, px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/manifest", folder));
  px_source source;
  char *body = NULL;
  px_status status = px_source_open(&source, path.text, err);
  if (status == PX_OK) status = read_source(manifest, &source, &body, err);
  free(body);
  px_source_close(&source);
  return status;
}

void px_manifest_free(px_manifest *manifest) {
  px_schema_free(&manifest->schema);
  free(manifest->tables);
  free(manifest->weights);
  free(manifest->files);
  *manifest = (px_manifest){0};
}
