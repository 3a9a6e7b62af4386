/* Keeps ZeroMQ from aborting the process when an ipc client comes at the descriptor limit. */
#pragma once

/* After this, such a client waits until a descriptor is free, as one over TCP does. It holds for
 * the whole process. Thread-safe, and may be repeated. */
void px_accept_guard(void);
