/* paramux-server: a stand-alone server, a server rank of an MPI job, or a look at one. */
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/schedule/dump.h"
#include "comm/client/operations.h"
#include "comm/group/launch.h"
#include "server/bootstrap.h"
#include "server/service/scrape.h"
#include "server/service/status.h"

#include <signal.h>

enum { SERVE = 1, STATUS = 2, GRAPH = 4 };

typedef struct {
  const char *listen, *max_memory;
  px_process_options process;
  px_scrape_options scraping;
  bool json;
  uint32_t dump;
  double timeout;
} settings;

#define AT(member) offsetof(settings, member)

static const px_option table[] = {
    {"listen", PX_OPTION_TEXT, AT(listen), SERVE, "options", "ENDPOINT", "tcp://127.0.0.1:7470",
     .help = "Where to listen: tcp://HOST:PORT or ipc://PATH. Host * is every interface; port 0 "
             "picks a free one."},
    {"threads", PX_OPTION_COUNT, AT(process.threads), SERVE | GRAPH, "options", "N", NULL,
     .help = "Threads, and so shards. Default: one for each core.", .min = 1, .max = 1024},
    {"max-memory", PX_OPTION_TEXT, AT(max_memory), SERVE, "options", "SIZE", NULL,
     .help = "A cap on the server's memory, such as 500M or 8G (powers of 1000). A job that would "
             "pass it fails. Default: none."},
    {"key-file", PX_OPTION_TEXT, AT(process.key_file), SERVE | STATUS, "options", "FILE", NULL,
     .help = "The key that clients must have; the server makes it if it is missing. Default: "
             "$XDG_CONFIG_HOME/paramux/key."},
    {"encrypt", PX_OPTION_SWITCH, AT(process.encrypt), SERVE | STATUS, "options", NULL, NULL,
     .help = "Encrypt all traffic, or none. Default: all but loopback and ipc."},
    {"tls-port", PX_OPTION_COUNT, AT(process.tls_port), SERVE, "options", "PORT", NULL,
     .help = "The second port of a server that encrypts over TCP. Clients that cannot reach it use "
             "a slower cipher on the first. Default: a free one.",
     .max = UINT16_MAX},
    {"interface", PX_OPTION_TEXT, AT(process.interface), SERVE, "options", "NAME", NULL,
     .help = PX_INTERFACE_HELP},
    {"metrics", PX_OPTION_TEXT, AT(scraping.listen), SERVE, "options", "HOST:PORT", NULL,
     .help = PX_METRICS_HELP},
    {"token-file", PX_OPTION_TEXT, AT(scraping.token_file), SERVE, "options", "FILE", NULL,
     .help = PX_TOKEN_FILE_HELP},
    {"dump", PX_OPTION_CHOICE, AT(dump), GRAPH, "options", "FORMAT", "text",
     .help = "How to print it.", .choices = px_dump_names},
    {"json", PX_OPTION_SWITCH, AT(json), STATUS, "options", NULL, "false",
     .help = "Print one line of JSON."},
    {"timeout", PX_OPTION_REAL, AT(timeout), STATUS, "options", "SECONDS", "5",
     .help = "How long to wait for the server.", .min = 0.1, .max = 86400},
};

static const px_command commands[] = {
    {"", "[options]", "Holds the weights of paramux jobs and applies their optimizers.", SERVE},
    {"status", "[ENDPOINT] [options]", "Shows a running server's jobs.", STATUS},
    {"graph", "[options]", "Prints the server's actor set.", GRAPH},
};

static px_status show_graph(const settings *given, px_process *process, px_error *err) {
  PX_TRY(px_process_start(process, given->process.threads, err));
  PX_TRY(px_server_new(process->pool, process->io, NULL, 0, &process->server, err));
  return px_set_dump(px_server_set(process->server), given->dump, stdout, err);
}

static void print_help(const px_options *options) {
  for (size_t i = 0; i < PX_COUNT(commands); i++)
    if (options->command == SERVE || options->command == commands[i].mask)
      printf("%sparamux-server %s%s%s\n      %s\n",
             i && options->command == SERVE ? "  " : "Usage:\n  ", commands[i].name, i ? " " : "",
             commands[i].usage, commands[i].summary);
  px_options_describe(options, stdout);
}

static px_status show_status(const px_options *options, px_process *process, px_error *err) {
  const settings *given = options->values;
  PX_TRY(px_process_start(process, 1, err));
  PX_TRY(px_process_connect(
      process, &given->process, options->operand ? options->operand : given->listen,
      (px_client_config){.timeout_ms = (uint32_t)(given->timeout * 1000)}, err));
  px_server_status state = {0};
  px_status status = px_ask_status(process->client, &state, err);
  if (status == PX_OK && !given->json) px_server_status_print(&state, stdout);
  if (status == PX_OK && given->json) status = px_server_status_print_json(&state, stdout, err);
  px_server_status_free(&state);
  px_client_leave(process->client, NULL);
  return status;
}

static px_status serve_alone(const settings *given, px_process *process, px_log *log,
                             px_error *err) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  /* Whoever starts us with SIGTERM ignored, as the launcher does under Slurm, means it. */
  struct sigaction inherited;
  sigaction(SIGTERM, NULL, &inherited);
  if (inherited.sa_handler != SIG_IGN) sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, NULL);
  px_endpoint endpoint;
  PX_TRY(px_endpoint_parse(px_span_of(given->listen), true, &endpoint, err));
  PX_TRY(px_process_serve(process, &given->process, &endpoint, log, err));
  px_scrape_server metrics;
  const px_status status = px_scrape_server_start(&metrics, given->scraping, px_server_scrape,
                                                  process->server, log, err);
  if (status == PX_OK) {
    printf("listening on %s\n", endpoint.text);
    fflush(stdout);
    int received = 0;
    sigwait(&stop, &received);
  }
  px_http_stop(&metrics.http);
  return status;
}

static px_status parse_cap(settings *given, px_error *err) {
  if (!given->max_memory) return PX_OK;
  px_span text = px_span_of(given->max_memory);
  if (text.size > 2 && (text.at[text.size - 1] | 0x20) == 'b') text.size--;
  double bytes = 0;
  if (!px_parse_measure(text, "kmgt", (const double[]){1e3, 1e6, 1e9, 1e12}, &bytes) || bytes < 1 ||
      bytes > 1e18)
    return PX_FAIL(err, PX_INVALID, "--max-memory: \"%s\" is not a size such as 500M or 8G",
                   given->max_memory);
  given->process.max_memory_bytes = (size_t)bytes;
  return PX_OK;
}

static bool has_workers(const px_launch *launch) { return launch->world.size > launch->peers.size; }

/* Runs the command. Of a server in a job with workers, it only checks the options. */
static px_status run(px_options *options, const px_launch *launch, px_process *process, px_log *log,
                     px_error *err) {
  settings *given = options->values;
  given->process.encrypt_given = px_options_given(options, &given->process.encrypt);
  if (options->help) return print_help(options), PX_OK;
  if (options->command == STATUS) return show_status(options, process, err);
  if (options->operand)
    return PX_FAIL(err, PX_INVALID,
                   "unknown command \"%s\"\n  The commands are status and graph; an address goes "
                   "after --listen.",
                   options->operand);
  PX_TRY(parse_cap(given, err));
  if (!given->max_memory) px_process_keep_heap();
  if (given->process.interface && !has_workers(launch))
    return PX_FAIL(err, PX_INVALID,
                   "--interface is for a server in an MPI job with workers\n  Give a stand-alone "
                   "one its address with --listen.");
  if (options->command == GRAPH) return show_graph(given, process, err);
  const bool has_address = px_options_given(options, &given->listen);
  if (!has_address) PX_TRY(px_launch_check_joined(launch, err));
  if (!has_workers(launch)) return serve_alone(given, process, log, err);
  if (has_address)
    return PX_FAIL(err, PX_INVALID,
                   "a server in an MPI job with workers picks its own port\n  Leave out --listen.");
  if (given->scraping.listen || given->scraping.token_file)
    return PX_FAIL(err, PX_INVALID,
                   "--metrics and --token-file are for a stand-alone server\n  In an MPI job, give "
                   "them to train.");
  return PX_OK;
}

static int print_reference(px_options options, const char *form) {
  const px_executable program = {"paramux-server", "a parameter server", commands,
                                 PX_COUNT(commands), options};
  if (px_executable_describe(&program, form, stdout)) return 0;
  return fputs("paramux-server: " PX_REFERENCE_USAGE, stderr), 2;
}

int main(int argc, char **argv) {
  const char *first = argc > 1 ? argv[1] : "";
  uint32_t command = SERVE;
  for (size_t i = 1; i < PX_COUNT(commands); i++)
    if (strcmp(first, commands[i].name) == 0) command = commands[i].mask;
  const int n_words = command == SERVE ? 1 : 2;
  settings given = {0};
  px_options options = px_options_for(table, PX_COUNT(table), command, &given);
  if (strcmp(first, "--version") == 0) return puts("paramux-server " PX_VERSION) < 0;
  if (strcmp(first, "--reference") == 0) return print_reference(options, argv[2]);

  px_descriptors_allow_many(); /* each client takes one */
  signal(SIGPIPE, SIG_IGN);    /* a server outlives whoever reads its log */
  signal(SIGUSR1, SIG_IGN);    /* mpirun passes the request to save and stop to every rank */
  px_log log = px_log_open(stderr, "paramux-server");
  px_launch launch = px_launch_alone();
  px_process process = {0};
  px_error err;
  px_status status =
      command != SERVE ? PX_OK : px_launch_join(PX_EVERY_RANK, &launch, &(bool){true}, &err);
  if (status == PX_OK) status = px_options_parse(&options, argc - n_words, argv + n_words, &err);
  if (status == PX_OK) status = run(&options, &launch, &process, &log, &err);
  const px_job_start start = {&launch.world, &launch.peers, true, .options = given.process};
  if (has_workers(&launch)) status = px_process_serve_job(&process, &start, status, &err);
  px_process_free(&process);
  if (status != PX_OK && (!has_workers(&launch) || launch.world.broken)) px_log_error(&log, &err);
  px_options_free(&options);
  px_launch_leave(&launch);
  return px_status_exit_code(status);
}
