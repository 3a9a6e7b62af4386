/* paramux-worker: picks the command and reads its options. */
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "worker/cli/commands.h"
#include "worker/models/onnx/operators.h"
#include "worker/train/interrupt.h"
#include "worker/train/train.h"
#include "worker/tune/search.h"

#include <signal.h>

typedef struct {
  const char *name, *usage, *summary;
  uint32_t mask;
  px_command_main *run;
} command;

static const command commands[] = {
    {"train", "[JOB.yaml] --data FILE... [--eval FILE...] [--model NAME|FILE.onnx] [--out RUN]",
     "Trains a model. Flags override the job file. Start it under mpirun for several workers.",
     PX_TRAIN, px_train},
    {"tune", "[train's options] [--budget TIME] [--trials N]",
     "Searches the model and the settings that are not given, and trains the winner.", PX_TUNE,
     px_tune},
    {"predict", "--from RUN --data FILE...", "Prints one prediction for each row, in input order.",
     PX_PREDICT, px_predict},
    {"serve", "--from RUN [--name NAME] [--listen HOST:PORT]",
     "Answers the Open Inference Protocol over HTTP, with the run's newest checkpoint as it "
     "trains.",
     PX_SERVE, px_serve},
    {"recommend", "--from RUN --data QUERIES... --items ITEMS... [--top K]",
     "Prints a two-tower model's best items for each row, as CSV: the columns of --carry, the "
     "rank, the item's columns and its score.",
     PX_RECOMMEND, px_recommend},
    {"embed",
     "--from RUN --items ITEMS...|--data FILE... [--column COL] --to FILE.npz|FILE.parquet",
     "Writes vectors beside their ids: a two-tower model's for the items or for the queries in "
     "--data, "
     "or the embeddings of one column's ids.",
     PX_EMBED, px_embed},
    {"export", "--from RUN --to FILE.onnx|FILE.safetensors",
     "Writes a trained model for onnxruntime, or its weights alone.", PX_EXPORT, px_export},
    {"encode", "--from RUN --data FILE... --to FILE.npz",
     "Turns rows into the inputs of the exported model.", PX_ENCODE, px_encode},
    {"run", "MODEL.onnx --data IN.npz --to OUT.npz",
     "Runs an ONNX graph once, on arrays named as its inputs.", PX_RUN, px_run_model},
    {"inspect", "RUN...|DATA",
     "Lists and verifies a run's checkpoints, compares several runs, or shows what train would "
     "read from a file or folder.",
     PX_INSPECT, px_inspect},
    {"graph", "[train's options] [--dump text|json|dot]",
     "Prints the graph of actors that train would run for each step.", PX_GRAPH, px_show_graph},
};

static void print_overview(void) {
  puts("Usage:");
  for (const command *it = commands; it < commands + PX_COUNT(commands); it++)
    printf("  paramux-worker %s %s\n      %s\n", it->name, it->usage, it->summary);
  puts("\nparamux-worker COMMAND --help lists a command's options.");
}

static int print_reference(const px_options *options, const char *form) {
  px_command described[PX_COUNT(commands)];
  for (const command *it = commands; it < commands + PX_COUNT(commands); it++)
    described[it - commands] = (px_command){it->name, it->usage, it->summary, it->mask};
  const px_executable program = {"paramux-worker",
                                 "train models on parameter servers, and use them", described,
                                 PX_COUNT(commands), *options};
  if (px_executable_describe(&program, form, stdout)) return 0;
  return fputs("paramux-worker: " PX_REFERENCE_USAGE, stderr), 2;
}

static px_status find_command(const char *name, const command **out, px_error *err) {
  px_nearest nearest = {.typed = px_span_of(name)};
  for (*out = commands; *out < commands + PX_COUNT(commands); ++*out) {
    if (strcmp((*out)->name, name) == 0) return PX_OK;
    px_nearest_offer(&nearest, (*out)->name);
  }
  static const char help[] = "paramux-worker --help lists the commands.";
  if (!*name) return PX_FAIL(err, PX_INVALID, "no command was given\n  %s", help);
  if (nearest.best)
    return PX_FAIL(err, PX_INVALID, "unknown command \"%s\"\n  Did you mean %s?", name,
                   nearest.best);
  return PX_FAIL(err, PX_INVALID, "unknown command \"%s\"\n  %s", name, help);
}

/* Reads a command's name and its options, which are the `argc` words of `argv`. */
static px_status read_job(px_options *options, int argc, char **argv, const command **chosen,
                          px_error *err) {
  PX_TRY(find_command(argc ? argv[0] : "", chosen, err));
  options->command = (*chosen)->mask;
  return px_settings_read(options, argc - 1, argv + 1, err);
}

static void print_setting(const char *name, const char *value) {
  if (value) printf("%s=%s%c", name, value, '\0');
}

/* For paramux-launch: prints what the flags and the job file add up to, as NAME=VALUE with a zero
 * byte after each. A list of files gives one for each file, and an option with no value none. */
static px_status resolve(px_log *log, px_options *options, int argc, char **argv) {
  const command *chosen = NULL;
  px_error err;
  if (read_job(options, argc, argv, &chosen, &err) != PX_OK)
    return px_log_error(log, &err), err.status;
  for (int at = 0; at < argc; at++)
    if (argv[at] == options->operand) printf("operand-at=%d%c", at, '\0');
  for (const px_option *it = options->table; it < options->table + options->n_options; it++) {
    char number[PX_NUMBER_TEXT_BYTES];
    print_setting(it->name, px_options_text(options, it, number));
    if (it->type != PX_OPTION_FILES) continue;
    const px_files *files = (const void *)((const char *)options->values + it->offset);
    for (size_t i = 0; i < files->count; i++) print_setting(it->name, files->paths[i]);
  }
  return fflush(stdout) == 0 ? PX_OK : PX_IO;
}

/* The life of a rank that --server-ranks makes a dedicated server. */
static px_status be_server(px_worker *worker) {
  px_launch *launch = &worker->launch;
  const px_job_start start = {&launch->world, &launch->peers, true,
                              .options = worker->cluster.process};
  px_error err;
  signal(SIGUSR1, SIG_IGN); /* mpirun passes the request to save and stop to every rank */
  px_process_keep_heap();
  const px_status status = px_process_serve_job(&worker->process, &start, PX_OK, &err);
  if (status != PX_OK && launch->world.broken) px_log_error(&worker->log, &err);
  return status;
}

/* The other commands leave all their work to the first process. */
static bool splits_work(const command *chosen) {
  return chosen->mask == PX_TRAIN || chosen->mask == PX_TUNE || chosen->mask == PX_PREDICT ||
         chosen->mask == PX_EXPORT || chosen->mask == PX_RECOMMEND || chosen->mask == PX_EMBED;
}

static px_status run(px_worker *worker, px_options *options, int argc, char **argv) {
  const px_settings *s = options->values;
  const command *chosen = NULL;
  px_error err = {PX_OK, ""};
  const px_status status = read_job(options, argc, argv, &chosen, &err);
  const bool runs = status == PX_OK && !options->help;
  worker->cluster =
      (px_cluster_spec){s->servers, s->process, s->timeout, (uint32_t)s->replicas, s->async};
  /* Even with a mistyped flag the ranks meet, so that it is reported once and not by each. */
  px_launch *launch = &worker->launch;
  bool is_server = false;
  if (px_launch_join(runs ? s->server_ranks : 0, launch, &is_server, &err) != PX_OK ||
      (runs && splits_work(chosen) && px_launch_check_joined(launch, &err) != PX_OK))
    return px_worker_finish(worker, err.status, &err);
  if (is_server) return be_server(worker);
  ((px_settings *)options->values)->reading.log = px_worker_log(worker);
  if (runs) worker->options = options;
  if (runs && splits_work(chosen)) {
    px_worker_set_timeouts(worker);
    if (px_settings_compare(options, &launch->peers, &err) != PX_OK)
      return px_worker_finish(worker, err.status, &err);
  }
  if (runs) return chosen->run(worker, options, &err);
  if (status == PX_OK && px_worker_leads(worker)) {
    printf("Usage: paramux-worker %s %s\n\n%s\n", chosen->name, chosen->usage, chosen->summary);
    px_options_describe(options, stdout);
  }
  return px_worker_finish(worker, status, &err);
}

int main(int argc, char **argv) {
  const char *first = argc > 1 ? argv[1] : "";
  px_worker worker = {.log = px_log_open(stderr, "paramux-worker")};
  px_settings settings = {0};
  px_options options = px_settings_options(&settings, 0);
  if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0)
    return print_overview(), 0;
  if (strcmp(first, "--version") == 0) return puts("paramux-worker " PX_VERSION) < 0;
  if (strcmp(first, "--reference") == 0) return print_reference(&options, argv[2]);
  if (strcmp(first, "--operators") == 0) return px_operators_describe(stdout), 0;
  px_descriptors_allow_many(); /* every data file stays open, and a folder can hold thousands */
  if (strcmp(first, "train") == 0 || strcmp(first, "tune") == 0) px_interrupt_expect();
  const px_status status = strcmp(first, "--resolve") == 0
                               ? resolve(&worker.log, &options, argc - 2, argv + 2)
                               : run(&worker, &options, argc - 1, argv + 1);
  px_process_free(&worker.process);
  px_options_free(&options);
  px_launch_leave(&worker.launch);
  return px_status_exit_code(status);
}
