/* paramux-worker: picks the command and reads its options. */
#include "actors/base/memory.h"
#include "worker/onnx/operators.h"
#include "worker/train/commands.h"
#include "worker/train/interrupt.h"

#include <sys/resource.h>

typedef struct {
  const char *name, *usage, *summary;
  uint32_t mask;
  px_status (*run)(px_worker *worker);
} command;

static const command commands[] = {
    {"train", "[JOB.yaml] --data FILE... [--eval FILE...] [--model NAME|FILE.onnx] [--out RUN]",
     "Trains a model. Flags override the job file. Start it under mpirun for several workers.",
     PX_TRAIN, px_train},
    {"predict", "--from RUN --data FILE...", "Prints one prediction for each row, in input order.",
     PX_PREDICT, px_predict},
    {"export", "--from RUN --to FILE.onnx|FILE.safetensors",
     "Writes a trained model for onnxruntime, or its weights alone.", PX_EXPORT, px_export},
    {"encode", "--from RUN --data FILE... --to FILE.npz",
     "Turns rows into the inputs of the exported model.", PX_ENCODE, px_encode},
    {"run", "MODEL.onnx --data IN.npz --to OUT.npz",
     "Runs an ONNX graph once, on arrays named as its inputs.", PX_RUN, px_run_model},
    {"inspect", "RUN|DATA",
     "Lists and verifies a run's checkpoints, or shows what train would read from a file or "
     "folder.",
     PX_INSPECT, px_inspect},
    {"graph", "[train's options] [--dump text|json|dot]",
     "Prints the actor set that train would run for each step.", PX_GRAPH, px_show_graph},
};

static void print_overview(void) {
  puts("Usage:");
  for (const command *it = commands; it < commands + PX_COUNT(commands); it++)
    printf("  paramux-worker %s %s\n      %s\n", it->name, it->usage, it->summary);
  puts("\nparamux-worker COMMAND --help lists a command's options.");
}

static int print_reference(px_settings *settings, const char *form) {
  px_command described[PX_COUNT(commands)];
  for (const command *it = commands; it < commands + PX_COUNT(commands); it++)
    described[it - commands] = (px_command){it->name, it->usage, it->summary, it->mask};
  const px_program program = {"paramux-worker", "train models on parameter servers, and use them",
                              described, PX_COUNT(commands), px_settings_options(settings, 0)};
  if (px_program_describe(&program, form, stdout)) return 0;
  return fputs("paramux-worker: " PX_REFERENCE_USAGE, stderr), 2;
}

static px_status find_command(const char *name, const command **out, px_error *err) {
  px_nearest nearest = {.typed = px_span_of(name)};
  for (*out = commands; *out < commands + PX_COUNT(commands); ++*out) {
    if (strcmp((*out)->name, name) == 0) return PX_OK;
    px_nearest_offer(&nearest, (*out)->name);
  }
  if (!*name)
    return PX_FAIL(err, PX_INVALID,
                   "no command was given\n  paramux-worker --help lists the commands.");
  if (nearest.best)
    return PX_FAIL(err, PX_INVALID, "unknown command \"%s\"\n  Did you mean %s?", name,
                   nearest.best);
  return PX_FAIL(err, PX_INVALID,
                 "unknown command \"%s\"\n  paramux-worker --help lists the commands.", name);
}

static px_status run(px_worker *worker, const char *name, int argc, char **argv) {
  const command *chosen = NULL;
  px_error err = {PX_OK, ""};
  /* MPI comes first, so that even a mistyped flag is reported once and not by every rank. */
  px_status status = px_launch_join(false, &worker->launch, &err);
  if (status == PX_OK) status = find_command(name, &chosen, &err);
  if (status != PX_OK) return px_worker_finish(worker, status, &err);
  worker->options = px_settings_options(&worker->settings, chosen->mask);
  status = px_settings_read(&worker->options, argc - 2, argv + 2, &err);
  if (status == PX_OK && !worker->options.help) return chosen->run(worker);
  if (status == PX_OK && px_worker_leads(worker)) {
    printf("Usage: paramux-worker %s %s\n\n%s\n", chosen->name, chosen->usage, chosen->summary);
    px_options_describe(&worker->options, stdout);
  }
  return px_worker_finish(worker, status, &err);
}

/* Every data file stays open, and a folder can hold thousands. */
static void allow_many_files(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = PX_MAX(limit.rlim_cur, PX_MIN(limit.rlim_max, 1U << 16));
  setrlimit(RLIMIT_NOFILE, &limit);
}

int main(int argc, char **argv) {
  const char *first = argc > 1 ? argv[1] : "";
  px_worker worker = {.log = px_log_open(stderr, "paramux-worker")};
  if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0)
    return print_overview(), 0;
  if (strcmp(first, "--version") == 0) return puts("paramux-worker " PX_VERSION) < 0;
  if (strcmp(first, "--reference") == 0) return print_reference(&worker.settings, argv[2]);
  if (strcmp(first, "--operators") == 0) return px_operators_describe(stdout), 0;
  allow_many_files();
  if (strcmp(first, "train") == 0) px_interrupt_expect();
  const px_status status = run(&worker, first, argc, argv);
  px_process_free(&worker.process);
  px_options_free(&worker.options);
  px_launch_leave(&worker.launch);
  return px_status_exit_code(status);
}
