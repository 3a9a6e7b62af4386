/* Job files: one YAML mapping from option names to values or lists of values. */
#include "actors/base/memory.h"
#include "actors/base/options.h"
#include "actors/base/text.h"

#include <errno.h>
#include <string.h>
#include <yaml.h>

static const char *scalar_text(const yaml_node_t *node) {
  return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static px_status store_list(px_options *options, const px_option *option, yaml_document_t *document,
                            const yaml_node_t *list, FILE *joined, px_error *err) {
  const yaml_node_item_t *first = list->data.sequence.items.start;
  for (const yaml_node_item_t *item = first; item < list->data.sequence.items.top; item++) {
    const char *text = scalar_text(yaml_document_get_node(document, *item));
    if (!text) return PX_FAIL(err, PX_INVALID, "a list may only hold plain values");
    if (option->type == PX_OPTION_FILES)
      PX_TRY(px_options_store(options, option, text, err));
    else
      fprintf(joined, "%s%s", item == first ? "" : ",", text);
  }
  return PX_OK;
}

static px_status store_node(px_options *options, const px_option *option, yaml_document_t *document,
                            const yaml_node_t *node, px_error *err) {
  if (scalar_text(node)) return px_options_store(options, option, scalar_text(node), err);
  if (node->type != YAML_SEQUENCE_NODE)
    return PX_FAIL(err, PX_INVALID, "expected a value or a list");
  char *text = NULL;
  size_t size = 0;
  FILE *joined = open_memstream(&text, &size);
  if (!joined) return PX_OUT_OF_MEMORY(err);
  px_status status = store_list(options, option, document, node, joined, err);
  if (fclose(joined) != 0) status = PX_OUT_OF_MEMORY(err);
  if (status == PX_OK && option->type != PX_OPTION_FILES)
    status = px_options_store(options, option, text, err);
  free(text);
  return status;
}

static px_status store_pair(px_options *options, yaml_document_t *document,
                            const yaml_node_pair_t *pair, bool *seen, px_error *err) {
  const char *name = scalar_text(yaml_document_get_node(document, pair->key));
  if (!name) return PX_FAIL(err, PX_INVALID, "expected an option's name");
  const px_option *option = NULL;
  PX_TRY(px_options_find(options, name, "", &option, err));
  const ptrdiff_t index = option - options->table;
  if (seen[index]) return PX_FAIL(err, PX_INVALID, "%s is set twice", name);
  seen[index] = true;
  if (options->given[index]) return PX_OK;
  options->given[index] = true;
  const px_status status =
      store_node(options, option, document, yaml_document_get_node(document, pair->value), err);
  return status == PX_OK ? PX_OK : px_error_prefix(err, "%s: ", name);
}

static px_status store_document(px_options *options, yaml_document_t *document, const char *path,
                                px_error *err) {
  const yaml_node_t *root = yaml_document_get_root_node(document);
  if (!root) return PX_OK;
  if (root->type != YAML_MAPPING_NODE)
    return PX_FAIL(err, PX_INVALID,
                   "%s: a job file holds \"name: value\" lines\n  Data files go after --data.",
                   path);
  bool seen[PX_MAX_OPTIONS] = {false};
  for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
       pair < root->data.mapping.pairs.top; pair++)
    if (store_pair(options, document, pair, seen, err) != PX_OK)
      return px_error_prefix(err, "%s:%zu: ", path,
                             yaml_document_get_node(document, pair->key)->start_mark.line + 1);
  return PX_OK;
}

px_status px_options_read_yaml(px_options *options, const char *path, px_error *err) {
  FILE *file = fopen(path, "re");
  if (!file)
    return PX_FAIL(err, PX_INVALID, "cannot open the job file %s: %s", path, strerror(errno));
  yaml_parser_t parser;
  yaml_document_t document;
  px_status status = yaml_parser_initialize(&parser) ? PX_OK : PX_OUT_OF_MEMORY(err);
  if (status == PX_OK) {
    yaml_parser_set_input_file(&parser, file);
    if (yaml_parser_load(&parser, &document)) {
      status = store_document(options, &document, path, err);
      yaml_document_delete(&document);
    } else {
      status =
          PX_FAIL(err, PX_INVALID, "%s:%zu: not valid YAML: %s", path, parser.problem_mark.line + 1,
                  parser.problem ? parser.problem : "unreadable");
    }
    yaml_parser_delete(&parser);
  }
  fclose(file);
  return status;
}

static int add_scalar(yaml_document_t *document, const char *text) {
  return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
                                  YAML_ANY_SCALAR_STYLE);
}

/* Returns the new node, or 0 on failure. */
static int add_value(yaml_document_t *document, const px_options *options,
                     const px_option *option) {
  char number[PX_NUMBER_TEXT_BYTES];
  if (option->type != PX_OPTION_FILES)
    return add_scalar(document, px_options_text(options, option, number));
  const px_files *files = (const void *)((const char *)options->values + option->offset);
  const int list = yaml_document_add_sequence(document, NULL, YAML_ANY_SEQUENCE_STYLE);
  for (size_t i = 0; list && i < files->count; i++) {
    const int item = add_scalar(document, files->paths[i]);
    if (!item || !yaml_document_append_sequence_item(document, list, item)) return 0;
  }
  return list;
}

static px_status fill_document(const px_options *options, yaml_document_t *document,
                               px_error *err) {
  const int root = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
  if (!root) return PX_OUT_OF_MEMORY(err);
  for (size_t i = 0; i < options->n_options; i++) {
    const px_option *option = &options->table[i];
    if (option->per_process || !(option->commands & options->command) ||
        !(options->given[i] || (option->fallback && !options->omits_defaults)))
      continue;
    char name[64];
    px_text_copy(name, sizeof name, px_span_of(option->name));
    for (char *c = name; (c = strchr(c, '-'));) *c = '_';
    const int key = add_scalar(document, name);
    const int value = add_value(document, options, option);
    if (!key || !value || !yaml_document_append_mapping_pair(document, root, key, value))
      return PX_FAIL(err, PX_INVALID, "the value of --%s is not UTF-8, so no job file can hold it",
                     option->name);
  }
  return PX_OK;
}

static px_status emit(const px_options *options, yaml_emitter_t *emitter, px_error *err) {
  yaml_document_t document;
  if (!yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1)) return PX_OUT_OF_MEMORY(err);
  if (fill_document(options, &document, err) != PX_OK) {
    yaml_document_delete(&document);
    return err->status;
  }
  yaml_emitter_set_unicode(emitter, 1);
  yaml_emitter_set_width(emitter, -1);
  /* Dumping frees the document. */
  return yaml_emitter_dump(emitter, &document) && yaml_emitter_flush(emitter)
             ? PX_OK
             : PX_OUT_OF_MEMORY(err);
}

px_status px_options_to_yaml(const px_options *options, char **out, px_error *err) {
  size_t size = 0;
  FILE *stream = open_memstream(out, &size);
  if (!stream) return PX_OUT_OF_MEMORY(err);
  yaml_emitter_t emitter;
  px_status status = yaml_emitter_initialize(&emitter) ? PX_OK : PX_OUT_OF_MEMORY(err);
  if (status == PX_OK) {
    yaml_emitter_set_output_file(&emitter, stream);
    status = emit(options, &emitter, err);
    yaml_emitter_delete(&emitter);
  }
  return fclose(stream) == 0 ? status : PX_OUT_OF_MEMORY(err);
}
