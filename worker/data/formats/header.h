/* Compares a row with the names of a schema's columns: is it a header, and which field is which? */
#pragma once

#include "worker/data/formats/table_file.h"

/* The number of columns that have a name. */
uint32_t px_header_names(const px_schema *schema);

/* Gives each column the field with its name, or PX_NO_COLUMN. Letter case counts only where it
 * tells two fields apart, and columns that share a name match in their order. */
PX_MUST_CHECK px_status px_header_match(const px_fields *row, const px_schema *schema,
                                        uint32_t *field_of, px_error *err);

/* The signs of a header, from the surest to the weakest. They look at this one row alone. */
bool px_header_has_most_names(const px_fields *row, const px_schema *schema,
                              const uint32_t *field_of);
bool px_header_has_words_for_numbers(const px_fields *row, const px_schema *schema);
bool px_header_is_numbered(const px_fields *row); /* 0, 1, 2, as pandas names columns */
bool px_header_is_suspected(const px_fields *row, const px_schema *schema, const uint32_t *field_of,
                            bool scoring);

bool px_text_is(px_texts kind, px_span text);

/* Whether a text is missing, or like those that the column had in training. */
bool px_could_be_value(const px_schema *schema, const px_column *column, px_span text);

/* Of the file's header, which is `first`, or else of the one that it would have. */
px_header_print px_header_print_of(const px_table_file *table, const px_fields *first,
                                   const px_schema *schema);

/* If the row has that header's names, it sets *reordered to whether their order differs. */
bool px_header_recurs(px_header_print header, const px_fields *row, bool *reordered);
