/* libFuzzer targets for everything that reads untrusted bytes. PARAMUX_FUZZ names one; it works in
 * the current folder. scripts/fuzz.sh runs them. */
#include "actors/base/memory.h"
#include "comm/wire/packet.h"
#include "server/service/task.h"
#include "worker/checkpoint/rows.h"
#include "worker/cli/options.h"
#include "worker/data/features/checks.h"
#include "worker/data/features/infer.h"
#include "worker/data/features/parser.h"
#include "worker/data/features/profile.h"
#include "worker/data/feed/selection.h"
#include "worker/data/formats/formats.h"
#include "worker/data/formats/vector_file.h"
#include "worker/data/reader/index.h"
#include "worker/engine/lower.h"
#include "worker/models/models.h"
#include "worker/models/onnx/import.h"
#include "worker/serve/rows.h"

#include <unistd.h>

static px_error failure, *const err = &failure;

volatile uint64_t sink; /* reading all that a parser promises shows a length that is wrong */

static const char *as_file(const char *name, const uint8_t *bytes, size_t size) {
  FILE *file = fopen(name, "w");
  if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0) abort();
  return name;
}

static px_status read_data(px_dataset *data, px_dataset *again, px_schema *schema,
                           const px_data_options *options) {
  const px_files paths = {(const char *[]){"data"}, 1, 1};
  px_group alone = px_group_single();
  PX_TRY(px_dataset_open_first(data, &paths, options, schema, err));
  PX_TRY(px_dataset_index(data, &alone, err));
  if (!data->n_rows) return PX_OK;
  PX_TRY(px_schema_infer(schema, data, options, err));
  if (options->skip_bad_rows) PX_TRY(px_dataset_skip_bad(data, schema, 100, &alone, NULL, err));
  PX_TRY(px_check_sample(data, schema, NULL, err));
  PX_TRY(px_dataset_profile(data, schema, NULL, err));
  PX_TRY(px_dataset_open(again, &paths, options, schema, err));
  PX_TRY(px_dataset_index(again, &alone, err));
  return px_dataset_profile(again, schema, NULL, err);
}

/* The size picks the options, so that any data file is a seed. */
static void fuzz_data(const uint8_t *bytes, size_t size) {
  const px_data_options choices[] = {{.label_optional = true, .buckets = 2},
                                     {.label = "1", .skip_bad_rows = 100},
                                     {.label = "1",
                                      .list = "2",
                                      .share = "2+3",
                                      .cross = "3+4",
                                      .group = "3",
                                      .buckets = 1,
                                      .skip_bad_rows = 100},
                                     {.label = "1",
                                      .vector = "2",
                                      .time = "3",
                                      .missing = "0",
                                      .escape = PX_ESCAPE_BACKSLASH,
                                      .skip_bad_rows = 100},
                                     {.label = "2",
                                      .weight = "1",
                                      .positive = "1",
                                      .decimal = PX_DECIMAL_COMMA,
                                      .decimal_given = true}};
  px_dataset data = {0}, again = {0};
  px_schema schema = {0};
  as_file("data", bytes, size);
  if (read_data(&data, &again, &schema, &choices[size % PX_COUNT(choices)]) == PX_INTERNAL) abort();
  px_dataset_close(&again);
  px_dataset_close(&data);
  px_schema_free(&schema);
}

/* As far as a job goes before it has servers. Inputs are settled by the arrays in "data". */
static px_status import_model(px_import *import, px_dataset *data, px_schema *schema,
                              px_graph *graph) {
  PX_TRY(px_import_load(import, err));
  PX_TRY(px_import_draft(import, schema, err));
  px_dataset again = {0};
  const px_status status = read_data(
      data, &again, schema, &(px_data_options){.fit = px_import_fit, .fit_context = import});
  px_dataset_close(&again);
  if (status != PX_OK || !data->n_rows) return status;
  px_shape max_shapes[PX_MAX_BATCH_TENSORS];
  px_model model;
  px_gradients gradients;
  px_batch_max_shapes(&schema->signature, 8, max_shapes);
  import->config->training = true;
  PX_TRY(px_model_build(graph, import->config, &schema->signature, max_shapes, &model, err));
  return px_graph_add_gradients(graph, model.scores, &gradients, err);
}

static void use_model(const char *path) {
  px_model_config config = {.kind = PX_MODEL_ONNX};
  px_import import = {path, .config = &config};
  px_dataset data = {0};
  px_schema schema = {0};
  px_graph graph = {0};
  if (import_model(&import, &data, &schema, &graph) == PX_INTERNAL) abort();
  px_graph_free(&graph);
  px_dataset_close(&data);
  px_import_free(&import);
  px_schema_free(&schema);
  px_model_config_free(&config);
}

/* Each of these two goes with a whole file of the other kind, which seeds.py leaves here. */
static void fuzz_onnx(const uint8_t *bytes, size_t size) {
  remove("data");
  if (link("whole.npz", "data") != 0) abort();
  use_model(as_file("model.onnx", bytes, size));
  remove("data");
}

static void fuzz_npz(const uint8_t *bytes, size_t size) {
  as_file("data", bytes, size);
  use_model("whole.onnx");
  px_vector_table table = {0};
  px_group alone = px_group_single();
  if (px_vector_file_read(as_file("vectors.npz", bytes, size), "item", &alone, &table, err) ==
      PX_INTERNAL)
    abort();
  px_vector_table_free(&table);
}

static void fuzz_job(const uint8_t *bytes, size_t size) {
  px_settings settings = {0};
  px_options options = px_settings_options(&settings, PX_TRAIN);
  char *arguments[] = {(char *)as_file("job.yaml", bytes, size)}, *written = NULL;
  if (px_settings_read(&options, 1, arguments, err) == PX_OK &&
      px_options_to_yaml(&options, &written, err) == PX_OK && !*written)
    abort();
  free(written);
  px_options_free(&options);
}

/* Frames are parted by the bytes "||". It goes as far as a server does before its shards. */
static void fuzz_wire(const uint8_t *bytes, size_t size) {
  static px_sharded_table table = {.spec = {.width = 1, .optimizer = PX_ADAM}};
  px_sharded_table *const tables[PX_MAX_TABLES] = {&table};
  px_packet *packet = calloc(1, sizeof *packet);
  if (!packet) abort();
  const uint8_t *end = bytes + size, *stop = memmem(bytes, size, "||", 2);
  const size_t header_size = stop ? (size_t)(stop - bytes) : size;
  px_status status = px_codec_read_once(px_header_fields, bytes, header_size, &packet->header, err);
  while (status == PX_OK && stop && packet->n_frames < PX_MAX_FRAMES) {
    const uint8_t *frame = stop + 2;
    stop = memmem(frame, (size_t)(end - frame), "||", 2);
    status = px_packet_add_copy(packet, frame, (size_t)((stop ? stop : end) - frame), err);
  }
  px_chunk chunk;
  if (status == PX_OK && px_chunk_parse(&chunk, packet, tables, err) == PX_OK)
    for (const px_operation *it = chunk.operations; it < chunk.operations + chunk.n_operations;
         it++) {
      if (it->keys) sink += px_hash_bytes(it->keys, it->op.rows * sizeof(uint64_t), 0);
      if (it->values) sink += px_hash_bytes(it->values, it->op.rows * it->row_bytes, 0);
    }
  if (px_table_spec_check(&packet->header.table, err) == PX_OK &&
      !px_table_spec_stride(&packet->header.table))
    abort();
  while (packet->n_frames) zmq_msg_close(&packet->frames[--packet->n_frames]);
  free(packet);
  px_server_status report = {0};
  if (px_codec_read_once(px_server_status_fields, bytes, header_size, &report, err) == PX_INTERNAL)
    abort();
  free(report.jobs);
}

static px_status hash_page(void *context, const px_table_spec *table, size_t n_rows,
                           const uint64_t *keys, const float *rows, px_error *unused) {
  (void)context, (void)unused;
  sink += px_hash_bytes(keys, n_rows * sizeof *keys, 0);
  if (rows) sink += px_hash_bytes(rows, n_rows * px_table_spec_stride(table) * sizeof *rows, 0);
  return PX_OK;
}

static px_status use_manifest(const px_manifest *manifest, px_graph *graph, size_t rows_size) {
  px_shape max_shapes[PX_MAX_BATCH_TENSORS];
  px_model model;
  px_batch_max_shapes(&manifest->schema.signature, 8, max_shapes);
  PX_TRY(px_model_build(graph, &manifest->model, &manifest->schema.signature, max_shapes, &model,
                        err));
  PX_TRY(px_manifest_check_graph(manifest, graph, err));
  px_checkpoint checkpoint = {{"."}, *manifest};
  checkpoint.manifest.files = &(px_saved_file){"rows", .bytes = rows_size};
  checkpoint.manifest.n_files = 1;
  px_group alone = px_group_single();
  return px_rows_read(&checkpoint, (px_share){.count = 1}, &alone, hash_page, NULL, err);
}

/* A manifest and then a file of rows. The manifest's checksum is mended, or little would get past
 * it. */
static void fuzz_checkpoint(const uint8_t *bytes, size_t size) {
  enum { PREFIX = 24, VERSION_AT = 8, CHECKSUM_AT = 16 };
  uint32_t numbers[2]; /* the version and the body's size */
  if (size < PREFIX) return;
  memcpy(numbers, bytes + VERSION_AT, sizeof numbers);
  const size_t manifest_size = PX_MIN(size, (size_t)PREFIX + numbers[1]);
  char *mended = malloc(manifest_size);
  if (!mended) abort();
  memcpy(mended, bytes, manifest_size);
  const uint64_t checksum =
      px_hash_bytes(bytes + PREFIX, manifest_size - PREFIX, numbers[0] - UINT64_C(1));
  memcpy(mended + CHECKSUM_AT, &checksum, sizeof checksum);
  as_file("rows", bytes + manifest_size, size - manifest_size);
  px_manifest manifest = {0};
  px_graph graph = {0};
  if (px_manifest_decode(&manifest, mended, manifest_size, "manifest", err) == PX_OK &&
      use_manifest(&manifest, &graph, size - manifest_size) == PX_INTERNAL)
    abort();
  px_graph_free(&graph);
  px_manifest_free(&manifest);
  free(mended);
}

typedef struct {
  px_manifest manifest;
  px_served_inputs inputs;
  px_parser *parser;
} served;

static px_status parse_request(const served *model, px_span body, size_t json_bytes,
                               px_infer_request *request, px_request_rows *rows) {
  enum { MAX_ROWS = 64 };
  PX_TRY(px_infer_request_parse(request, body, json_bytes, err));
  PX_TRY(px_request_rows_fill(rows, request, &model->inputs, MAX_ROWS, err));
  px_row handles[MAX_ROWS];
  for (size_t i = 0; i < rows->n_rows; i++) handles[i] = (px_row){.number = i};
  const px_dataset data = {.reader = &px_request_reader,
                           .files = &(px_data_file){.source.path = "request", .layout = rows}};
  px_tensor batch[PX_MAX_BATCH_TENSORS];
  return px_parser_run(model->parser, &(px_row_buffer){&data, .bytes = (char[PX_TEXT_PADDING]){0}},
                       handles, rows->n_rows, batch, err);
}

/* The first is an imported model, made to take arrays. */
static px_status open_served(served *model, size_t number) {
  px_schema *schema = &model->manifest.schema;
  px_path folder;
  PX_TRY(px_path_format(&folder, err, "served/%zu", number));
  PX_TRY(px_manifest_read(&model->manifest, folder.text, err));
  if (!number) schema->format = PX_FORMAT_NPZ, schema->n_columns = 0;
  PX_TRY(px_served_inputs_list(&model->inputs, schema, err));
  return px_parser_new(schema, true, &model->parser, err);
}

/* A byte that picks one of the models in the folder "served", the JSON, a zero byte, and the binary
 * tensors. */
static void fuzz_request(const uint8_t *bytes, size_t size) {
  static served models[8];
  if (!size) return;
  const size_t number = *bytes % PX_COUNT(models),
               json_bytes = strnlen((const char *)bytes + 1, size - 1),
               n_binary = size - PX_MIN(size, json_bytes + 2);
  served *model = &models[number];
  if (!model->parser && open_served(model, number) != PX_OK) abort();
  char *body = calloc(json_bytes + n_binary + !(json_bytes + n_binary), 1);
  if (!body) abort();
  memcpy(mempcpy(body, bytes + 1, json_bytes), bytes + size - n_binary, n_binary);
  px_infer_request request = {0};
  px_request_rows rows = {0};
  if (parse_request(model, (px_span){body, json_bytes + n_binary}, json_bytes, &request, &rows) ==
      PX_INTERNAL)
    abort();
  px_request_rows_free(&rows);
  px_infer_request_free(&request);
  free(body);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  static const struct {
    const char *name;
    void (*run)(const uint8_t *bytes, size_t size);
  } targets[] = {{"data", fuzz_data},      {"onnx", fuzz_onnx}, {"npz", fuzz_npz},
                 {"job", fuzz_job},        {"wire", fuzz_wire}, {"checkpoint", fuzz_checkpoint},
                 {"request", fuzz_request}};
  const char *name = getenv("PARAMUX_FUZZ");
  for (size_t i = 0; name && i < PX_COUNT(targets); i++)
    if (strcmp(name, targets[i].name) == 0) return targets[i].run(bytes, size), 0;
  abort();
}
