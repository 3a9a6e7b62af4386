/* A link is a client's connection to one replica of one range of partitions: connecting, the hello
 * message, pings, and closing. Call these with the client's lock held. */
#pragma once

#include "comm/client/state.h"

PX_MUST_CHECK px_status px_link_dial(px_link *link, px_error *err);

/* Says hello on a link that has been reached. The answer starts its session. An encrypted link
 * first moves to TLS, if its server offers that and can be reached there. */
void px_link_greet(px_link *link);

/* Warns if a link that has been greeted had to stay on CURVE. */
void px_link_report(const px_link *link, px_log *log);

/* Closes the link. The client fails if that was the last copy of its range. */
void px_link_lose(px_link *link, px_status status, const char *what, const char *advice);
