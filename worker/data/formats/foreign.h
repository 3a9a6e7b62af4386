/* Formats that paramux does not read, and that would otherwise pass for a table. */
#pragma once

#include "worker/data/formats/sniff.h"

/* Fails with the format's name. The sniffer's rows are lines. */
PX_MUST_CHECK px_status px_refuse_foreign(const px_file_opening *with, const char *path,
                                          px_error *err);
