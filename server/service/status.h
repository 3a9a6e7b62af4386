/* Prints a server's report, for people or as JSON. */
#pragma once

#include "comm/wire/messages.h"

#include <stdio.h>

void px_report_print(const px_server_report *report, FILE *to);
PX_MUST_CHECK px_status px_report_print_json(const px_server_report *report, FILE *to,
                                             px_error *err);
