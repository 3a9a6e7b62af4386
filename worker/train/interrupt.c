/* The handler may run on one of MPI's threads, so the flag is atomic. */
#include "worker/train/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_int requested;

static void on_signal(int number) {
  static const char notice[] = "\nstopping at the end of this loop; Ctrl-C again quits at once\n";
  atomic_store(&requested, number);
  if (number == SIGINT && write(STDERR_FILENO, notice, sizeof notice - 1) < 0) return;
}

static void handle(int number, unsigned flags) {
  const struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)(SA_RESTART | flags)};
  sigaction(number, &action, NULL);
}

void px_interrupt_expect(void) {
  handle(SIGUSR1, 0);
  signal(SIGPIPE, SIG_IGN);
}

void px_interrupt_widen(void) {
  handle(SIGTERM, 0); /* it can come twice, from a scheduler and from mpirun */
  handle(SIGINT, SA_RESETHAND);
}

int px_interrupted(void) { return atomic_load(&requested); }
