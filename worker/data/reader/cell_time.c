/* Every row's time passes through here, on several threads, and the C library's timegm takes a
 * lock. So the days are counted by hand. */
#include "worker/data/reader/cell_time.h"

#include <math.h>
#include <string.h>
#include <time.h>

static bool take_mark(px_span *text, const char *marks) {
  if (!text->size || !*text->at || !strchr(marks, *text->at)) return false;
  text->at++, text->size--;
  return true;
}

static bool take_digits(px_span *text, size_t count, int most, int *value) {
  uint64_t number = 0;
  if (text->size < count || !px_parse_u64((px_span){text->at, count}, &number) ||
      number > (uint64_t)most)
    return false;
  *value = (int)number;
  text->at += count, text->size -= count;
  return true;
}

static int leap_years_before(int year) {
  return (year + 3) / 4 - (year + 99) / 100 + (year + 399) / 400;
}

static bool take_date(px_span *text, double *seconds) {
  static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
  int year = 0, month = 0, day = 0;
  if (!take_digits(text, 4, 9999, &year) || !take_mark(text, "-/") ||
      !take_digits(text, 2, 12, &month) || !take_mark(text, "-/") ||
      !take_digits(text, 2, 31, &day))
    return false;
  if (!year && !month && !day) return *seconds = NAN, true;
  const int leap = leap_years_before(year + 1) - leap_years_before(year);
  if (!month || !day || day > days_before[month] - days_before[month - 1] + (month == 2) * leap)
    return false;
  const int days = 365 * (year - 1970) + leap_years_before(year) - leap_years_before(1970) +
                   days_before[month - 1] + (month > 2) * leap + day - 1;
  *seconds = (double)days * PX_DAY_SECONDS;
  return true;
}

/* A fraction counts to the microsecond, so that it never rounds up into the next hour. */
static bool take_clock(px_span *text, double *seconds) {
  int hour = 0, minute = 0, second = 0, micros = 0;
  if (!take_digits(text, 2, 23, &hour) || !take_mark(text, ":") ||
      !take_digits(text, 2, 59, &minute) ||
      (take_mark(text, ":") && !take_digits(text, 2, 60, &second)))
    return false;
  if (take_mark(text, ".,"))
    for (int digit = 0, unit = 100000; take_digits(text, 1, 9, &digit); unit /= 10)
      micros += digit * unit;
  *seconds = hour * 3600 + minute * 60 + second + micros / 1e6;
  return true;
}

/* All that is left of the text. */
static bool read_zone(px_span text, double *seconds) {
  text = px_span_trim(text);
  if (!text.size || px_span_is_caseless(text, "z") || px_span_is(text, "UTC") ||
      px_span_is(text, "GMT"))
    return true;
  const int sign = *text.at == '-' ? -1 : 1;
  int hours = 0, minutes = 0;
  if (!take_mark(&text, "+-") || !take_digits(&text, 2, 23, &hours)) return false;
  if ((take_mark(&text, ":") || text.size) && !take_digits(&text, 2, 59, &minutes)) return false;
  *seconds = sign * (hours * 3600 + minutes * 60);
  return !text.size;
}

bool px_parse_time(px_span text, double *seconds) {
  double date = PX_NO_DATE, clock = 0, zone = 0;
  const bool has_date = text.size > 2 && text.at[2] != ':';
  if (has_date && !take_date(&text, &date)) return false;
  if (has_date && !text.size) return *seconds = date, true;
  if ((has_date && !take_mark(&text, "Tt ")) || !take_clock(&text, &clock) ||
      !read_zone(text, &zone))
    return false;
  *seconds =
      date + (has_date ? clock - zone : floor(fmod(clock - zone + PX_DAY_SECONDS, PX_DAY_SECONDS)));
  return true;
}

static bool lacks_date(double seconds) {
  return seconds >= PX_NO_DATE && seconds < PX_NO_DATE + PX_DAY_SECONDS;
}

px_span px_time_text(double seconds, bool date_alone, char text[PX_NUMBER_TEXT_BYTES]) {
  const bool clock_alone = lacks_date(seconds);
  const time_t whole = (time_t)floor(clock_alone ? seconds - PX_NO_DATE : seconds);
  const int micros = (int)fmin(rint((seconds - floor(seconds)) * 1e6), 999999);
  struct tm parts;
  if (!gmtime_r(&whole, &parts)) return (px_span){"", 0};
  size_t size = clock_alone  ? strftime(text, PX_NUMBER_TEXT_BYTES, "%T", &parts)
                : date_alone ? strftime(text, PX_NUMBER_TEXT_BYTES, "%F", &parts)
                             : strftime(text, PX_NUMBER_TEXT_BYTES, "%F %T", &parts);
  if (micros && size + 7 < PX_NUMBER_TEXT_BYTES)
    size += (size_t)snprintf(text + size, 8, ".%06u", (unsigned)micros % 1000000);
  return (px_span){text, size};
}

static int64_t whole_units(double seconds, double unit, int64_t offset, int64_t period) {
  const int64_t count = ((int64_t)floor(seconds / unit) + offset) % period;
  return count < 0 ? count + period : count;
}

int64_t px_hour_of(double seconds) {
  return isnan(seconds) ? -1 : whole_units(seconds, 3600, 0, 24);
}

int64_t px_weekday_of(double seconds) {
  enum { THURSDAY = 3 }; /* 1 January 1970 */
  return isnan(seconds) || lacks_date(seconds) ? -1
                                               : whole_units(seconds, PX_DAY_SECONDS, THURSDAY, 7);
}

bool px_is_other_date(px_span text) {
  int part = 0;
  if (!take_digits(&text, 2, 31, &part) && !take_digits(&text, 1, 9, &part)) return false;
  const char mark[] = {(char)(text.size ? *text.at : 0), '\0'};
  if (!take_mark(&text, "/.- ")) return false;
  size_t n_letters = 0;
  for (; text.size && px_lower(*text.at) >= 'a' && px_lower(*text.at) <= 'z';
       text.at++, text.size--)
    n_letters++;
  const bool has_month = n_letters ? n_letters >= 3
                                   : *mark != ' ' && (take_digits(&text, 2, 31, &part) ||
                                                      take_digits(&text, 1, 9, &part));
  if (!has_month || !take_mark(&text, mark)) return false;
  const bool has_year = (take_digits(&text, 4, 2199, &part) && part >= 1900) ||
                        (*mark == '/' && take_digits(&text, 2, 99, &part));
  return has_year && (!text.size || take_mark(&text, " ,"));
}
