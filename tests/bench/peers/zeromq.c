/* Bare ZeroMQ over loopback TCP: a tensor goes to another process, which answers the last part with
 * a tensor of its own. Nothing is copied, and neither side reads what it gets. Prints the bytes a
 * second, in both directions together, at the best size of message.
 * Usage: paramux-bench-zeromq MEGABYTES */
#include "actors/base/memory.h"
#include "actors/base/system.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zmq.h>

enum { SMALLEST_PART = 256 << 10, LARGEST_PART = 4 << 20, ENDPOINT_BYTES = 64 };
static const int64_t trial_ns = 400000000;

static void must(bool worked) {
  if (worked) return;
  perror("paramux-bench-zeromq");
  exit(1);
}

static void *new_socket(void) {
  void *socket = zmq_socket(zmq_ctx_new(), ZMQ_DEALER);
  must(socket && zmq_setsockopt(socket, ZMQ_SNDHWM, &(int){0}, sizeof(int)) == 0);
  return socket;
}

static void send_tensor(void *socket, char *tensor, size_t size, size_t part_bytes) {
  for (size_t at = 0; at < size; at += part_bytes) {
    zmq_msg_t part;
    must(zmq_msg_init_data(&part, tensor + at, PX_MIN(part_bytes, size - at), NULL, NULL) == 0 &&
         zmq_msg_send(&part, socket, 0) >= 0);
  }
}

/* Returns the size of its largest part. */
static size_t receive_tensor(void *socket, size_t size) {
  size_t largest = 0;
  while (size) {
    zmq_msg_t part;
    must(zmq_msg_init(&part) == 0 && zmq_msg_recv(&part, socket, 0) >= 0);
    largest = PX_MAX(largest, zmq_msg_size(&part));
    size -= zmq_msg_size(&part);
    zmq_msg_close(&part);
  }
  return largest;
}

static double measure(void *socket, char *tensor, size_t size, size_t part_bytes) {
  int64_t start_ns = 0, n_rounds = -1; /* the first warms up */
  do {
    send_tensor(socket, tensor, size, part_bytes);
    receive_tensor(socket, size);
    if (!++n_rounds) start_ns = px_now_ns();
  } while (n_rounds < 2 || px_now_ns() - start_ns < trial_ns);
  return 2e9 * (double)size * (double)n_rounds / (double)(px_now_ns() - start_ns);
}

int main(int argc, char **argv) {
  const size_t size = argc == 2 ? strtoul(argv[1], NULL, 10) << 20 : 0;
  if (!size) return fputs("usage: paramux-bench-zeromq MEGABYTES\n", stderr), 2;
  int pipe_ends[2];
  must(pipe(pipe_ends) == 0);
  const pid_t server = fork();
  char *tensor = px_pages_map(size, true), endpoint[ENDPOINT_BYTES] = "";
  must(server >= 0 && tensor);
  memset(tensor, 1, size);
  void *socket = new_socket();
  if (!server) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    must(zmq_bind(socket, "tcp://127.0.0.1:*") == 0 &&
         zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, endpoint, &(size_t){ENDPOINT_BYTES}) == 0 &&
         write(pipe_ends[1], endpoint, ENDPOINT_BYTES) > 0);
    for (;;) send_tensor(socket, tensor, size, receive_tensor(socket, size));
  }
  close(pipe_ends[1]);
  must(read(pipe_ends[0], endpoint, ENDPOINT_BYTES) > 0 && zmq_connect(socket, endpoint) == 0);
  double best = 0;
  for (size_t part = SMALLEST_PART; part <= PX_MIN(size, LARGEST_PART); part *= 4) {
    const double rate = measure(socket, tensor, size, part);
    best = PX_MAX(best, rate);
  }
  printf("{\"figure\": %.0f}\n", best);
  kill(server, SIGKILL);
  return waitpid(server, NULL, 0) != server;
}
