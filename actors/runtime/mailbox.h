/* Messages and the mailbox they wait in.
 *
 * A message is embedded in whatever it announces and is in at most one mailbox at a time. Sending
 * never allocates, and a mailbox holds no more than the messages that exist for it. Messages leave
 * in the order they arrived. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct px_message {
  struct px_message *next;
  uint32_t type; /* the receiver defines the meanings */
} px_message;

/* `newest` is NULL while nobody is in charge of the mailbox, and `&busy` while someone is and it
 * is empty. Zeroed memory is an idle mailbox. */
typedef struct {
  _Atomic(px_message *) newest;
  px_message busy;
} px_mailbox;

/* Returns true if the mailbox was idle: the caller must then see to it that it is emptied. */
static inline bool px_mailbox_put(px_mailbox *mailbox, px_message *message) {
  px_message *newest = atomic_load_explicit(&mailbox->newest, memory_order_relaxed);
  /* Release pairs with px_mailbox_take; acquire pairs with px_mailbox_rest. */
  do message->next = newest;
  while (!atomic_compare_exchange_weak_explicit(&mailbox->newest, &newest, message,
                                                memory_order_acq_rel, memory_order_relaxed));
  return newest == NULL;
}

/* Takes every message, oldest first, linked by `next`. Only for whoever is in charge. */
static inline px_message *px_mailbox_take(px_mailbox *mailbox) {
  px_message *message =
      atomic_exchange_explicit(&mailbox->newest, &mailbox->busy, memory_order_acquire);
  px_message *oldest = NULL;
  while (message && message != &mailbox->busy) {
    px_message *older = message->next;
    message->next = oldest;
    oldest = message;
    message = older;
  }
  return oldest;
}

/* Gives up charge. Returns false, and keeps it, if a message has come since the last take. */
static inline bool px_mailbox_rest(px_mailbox *mailbox) {
  px_message *expected = &mailbox->busy;
  return atomic_compare_exchange_strong_explicit(&mailbox->newest, &expected, NULL,
                                                 memory_order_release, memory_order_relaxed);
}
