/* A quote in a field is doubled. */
#include "worker/cli/csv_out.h"

#include <inttypes.h>

void px_print_field(px_csv_out *out, px_span text, bool quoted) {
  double number = 0;
  const bool formula = !out->verbatim && text.size && text.at[0] &&
                       strchr("=+-@\t\r", text.at[0]) && !px_parse_double(text, &number);
  fputs(quoted ? "\"" : "", stdout);
  out->n_changed += formula;
  fputs(formula ? "'" : "", stdout);
  for (size_t i = 0; i < text.size; i++) {
    if (text.at[i] == '"') putchar('"');
    putchar(text.at[i]);
  }
  fputs(quoted ? "\"" : "", stdout);
}

void px_print_carried(px_csv_out *out, const px_carrier *carrier) {
  for (uint32_t i = 0; i < carrier->count; i++) {
    px_print_field(out, carrier->texts[i], true);
    putchar(',');
  }
}

void px_csv_out_warn(const px_csv_out *out, px_log *log) {
  if (out->n_changed)
    px_log_warn(log,
                "%" PRIu64
                " printed fields got an apostrophe, as a spreadsheet would run them as formulas\n"
                "  If a program is to read them, add --verbatim.",
                out->n_changed);
}
