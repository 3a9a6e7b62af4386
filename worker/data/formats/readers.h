/* The reader of each format. */
#pragma once

#include "worker/data/formats/sniff.h"

extern const px_reader px_table_reader;  /* table.c: CSV, TSV and Criteo's format */
extern const px_reader px_arrow_reader;  /* arrow.c: Parquet, Arrow IPC, ORC and frames */
extern const px_reader px_libsvm_reader; /* libsvm.c: LIBSVM and libffm */
extern const px_reader px_idx_reader;    /* idx.c */
extern const px_reader px_npz_reader;    /* npz_rows.c */

bool px_arrow_recognise(const px_sniffer *sniffer);
bool px_idx_recognise(const char *header, size_t size);

/* One of its two formats, or else PX_FORMAT_CSV. */
px_format px_libsvm_recognise(const px_span *rows, size_t n_rows);
