/* Dates and times as seconds since 1970. One with a zone is taken in UTC, and one without as it is
 * written. */
#pragma once

#include "actors/base/options.h"
#include "actors/base/text.h"

enum { PX_DAY_SECONDS = 86400 };

/* A time of day lies in the day that starts here, long before any date. */
#define PX_NO_DATE (-1e9 * PX_DAY_SECONDS)

/* 2024-03-26, 12:30, or both with a T or a space, with seconds, their fraction and a zone if it has
 * them. MySQL's 0000-00-00 gives NaN. */
bool px_parse_time(px_span text, double *seconds);

/* As pandas writes it. With `date_alone`, without the time of day. */
px_span px_time_text(double seconds, bool date_alone, char text[PX_NUMBER_TEXT_BYTES]);

/* From 0 to 23, and from Monday's 0 to 6. Each is -1 if the time lacks it. */
int64_t px_hour_of(double seconds);
int64_t px_weekday_of(double seconds);

/* Whether it starts with a date that px_parse_time does not take, such as 26/03/2024, whose order
 * of day and month cannot always be told. */
bool px_is_other_date(px_span text);
