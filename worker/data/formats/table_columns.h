/* Ties the fields of a table's file to the schema's columns, whatever the file's format. `names` is
 * its header, and counts only if the table has one. */
#pragma once

#include "worker/data/formats/table_file.h"

/* For the first training file: makes a column of each field and of each key=value folder, with the
 * roles that the options give. */
PX_MUST_CHECK px_status px_table_define_columns(px_table_file *table, const px_file_opening *with,
                                                const px_fields *names, px_error *err);

/* The schema without those of its last columns that this file's path supplies. */
px_schema px_table_own_columns(const px_table_file *table, const px_schema *schema);

/* Finds the columns by name. Without names on both sides, `field_of` must be set already. Only the
 * label, the weight and ignored columns may be absent. */
PX_MUST_CHECK px_status px_table_match_columns(px_table_file *table, const px_file_opening *with,
                                               const px_fields *names, px_error *err);

/* After either: finds the fields of the label, the weight, the group and those to carry. */
PX_MUST_CHECK px_status px_table_find_extras(px_table_file *table, const px_file_opening *with,
                                             const px_fields *names, px_error *err);

/* A px_reader's `free_layout`. */
void px_table_file_free(void *layout);
