/* A quote in a field is doubled. */
#include "worker/cli/csv_out.h"

void px_print_field(px_span text, bool quoted) {
  double number = 0;
  const bool formula =
      text.size && text.at[0] && strchr("=+-@\t\r", text.at[0]) && !px_parse_double(text, &number);
  fputs(quoted ? "\"" : "", stdout);
  fputs(formula ? "'" : "", stdout);
  for (size_t i = 0; i < text.size; i++) {
    if (text.at[i] == '"') putchar('"');
    putchar(text.at[i]);
  }
  fputs(quoted ? "\"" : "", stdout);
}

void px_print_carried(const px_carrier *carrier) {
  for (uint32_t i = 0; i < carrier->count; i++) {
    px_print_field(carrier->texts[i], true);
    putchar(',');
  }
}
