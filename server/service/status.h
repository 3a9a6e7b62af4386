/* Prints a server's status, for people or as JSON. */
#pragma once

#include "comm/wire/messages.h"

#include <stdio.h>

void px_server_status_print(const px_server_status *state, FILE *to);
PX_MUST_CHECK px_status px_server_status_print_json(const px_server_status *state, FILE *to,
                                                    px_error *err);
