/* What a column's name says about its whole numbers. */
#pragma once

#include <stdbool.h>

/* It is empty, or is what pandas or R call a column that had no name. */
bool px_name_is_blank(const char *name);

/* id, index or row: if they also rise, they number the rows. */
bool px_name_numbers_rows(const char *name);

/* user_id, userId, uid, "Item ID", movie and zip, but neither paid nor item_count. */
bool px_name_is_of_ids(const char *name);
