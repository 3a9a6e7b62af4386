/* Signals that ask a training job to save and stop. Only paramux-worker uses this: it holds the one
 * flag that a signal handler must reach. */
#pragma once

/* SIGUSR1, from the start of the process. SIGPIPE is ignored from here on: Ctrl-C also ends a
 * program that reads the log, and the job must live to save. */
void px_interrupt_expect(void);

/* SIGTERM and the first SIGINT too, once there is something to save. */
void px_interrupt_widen(void);

/* Whether one came: 0 if not, else the last one's number. */
int px_interrupted(void);
