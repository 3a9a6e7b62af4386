/* Signals that ask a training job to save and stop. They set a global flag, so only paramux-worker
 * uses this, and the library does not. */
#pragma once

/* SIGUSR1, from the start of the process. SIGPIPE is ignored from here on: Ctrl-C also ends a
 * program that reads the log, and the job must live to save. */
void px_interrupt_expect(void);

/* SIGTERM and the first SIGINT too, once there is something to save. */
void px_interrupt_widen(void);

/* Whether one came: 0 if not, else the last one's number. */
int px_interrupted(void);
