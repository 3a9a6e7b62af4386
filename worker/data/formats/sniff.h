/* The first rows of a file, and what they show of its layout. */
#pragma once

#include "worker/data/columns/options.h"
#include "worker/data/formats/csv.h"

enum { PX_SNIFFED_ROWS = 200, PX_MAX_TITLES = 20 };

/* Those that are found without being named, the likeliest first, as --separator names them. Models
 * from before format 5 know only tab, semicolon, comma and pipe. NULL after the last. */
const char *px_known_separator(bool typed, size_t number);

/* Start it zeroed. */
typedef struct {
  char *bytes; /* zeros follow them */
  size_t size;
  bool whole;       /* the file ends here */
  size_t start;     /* behind a byte order mark */
  bool typed;       /* the schema's */
  px_syntax syntax; /* that the rows were last cut by */
  px_span rows[PX_SNIFFED_ROWS];
  size_t n_rows;
  px_span titles[PX_MAX_TITLES]; /* taken off the top of `rows` */
  uint32_t n_titles;
  /* Unless NULL, the last cut was into a table by this, and a full row has `width` fields. Rows may
   * be cut short, and a stray long one does not count. */
  const char *table_separator;
  uint32_t width;
  px_fields first, other; /* scratch: the first row's fields, and any other's */
} px_sniffer;

/* What a reader opens a file with. */
typedef struct px_file_opening {
  const px_data_options *options;
  px_schema *draft; /* the schema if this file defines it, and otherwise NULL */
  const px_schema *schema;
  px_sniffer *sniffer; /* has read the file's start */
  px_schema *growing;  /* the schema if this file may add and remove columns, and otherwise NULL */
  bool follows_first;  /* it is a later file of the training data */
  size_t base_bytes;   /* of its path; the key=value folders behind them are columns */
} px_file_opening;

PX_MUST_CHECK px_status px_sniffer_read(px_sniffer *sniffer, const px_source *source,
                                        px_error *err);
void px_sniffer_free(px_sniffer *sniffer);

/* Fills `rows` with those that are not blank under this separator; with "", with lines. */
void px_sniffer_cut(px_sniffer *sniffer, const char *separator);

/* The known separator that splits the rows most evenly, or a comma if none does. `taken` parts the
 * items of lists, and comes last. */
const char *px_sniffer_find_separator(px_sniffer *sniffer, const char *taken);

/* Cuts, and moves comments and lone words that stand above the table from `rows` to `titles`. */
void px_sniffer_cut_table(px_sniffer *sniffer, const char *separator);

/* The number of fields in a row, which are left in `other`. */
size_t px_sniffer_split(px_sniffer *sniffer, px_span row);

/* Whether the first row names columns, judged by how it differs from the rest. */
bool px_sniffer_has_header(px_sniffer *sniffer);
