/* The reader of text tables: CSV, TSV and Criteo's format. */
#pragma once

#include "worker/data/formats/table_file.h"

extern const px_reader px_table_reader;
