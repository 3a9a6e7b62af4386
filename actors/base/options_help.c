/* Describes an option table, for --help and for the reference page. */
#include "actors/base/options.h"

#include <string.h>

enum { HELP_COLUMN = 30, PAGE_COLUMNS = 100 };

/* The help text, with the choices and the default. */
static void explain(const px_option *option, px_error *text) {
  px_error_set(text, PX_OK, "%s", option->help);
  for (size_t i = 0; option->choices && option->choices[i]; i++)
    px_error_append(text, "%s%s%s", i ? ", " : " One of: ", option->choices[i],
                    option->choices[i + 1] ? "" : ".");
  if (option->fallback && option->type != PX_OPTION_SWITCH)
    px_error_append(text, " Default: %s.", option->fallback);
}

static void print_wrapped(const char *text, int column, FILE *to) {
  while (*text) {
    const int word = (int)strcspn(text, " ");
    if (column >= HELP_COLUMN && column + 1 + word > PAGE_COLUMNS) column = fprintf(to, "\n") - 1;
    column +=
        fprintf(to, "%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", word, text);
    text += word + (text[word] == ' ');
  }
  fputc('\n', to);
}

void px_options_describe(const px_options *options, bool markdown, FILE *to) {
  const char *group = "";
  if (markdown) fputs("\n| Group | Option | Meaning |\n| --- | --- | --- |\n", to);
  for (size_t i = 0; i < options->n_options; i++) {
    const px_option *option = &options->table[i];
    if (!(option->commands & options->command)) continue;
    char flag[96];
    if (option->type != PX_OPTION_SWITCH)
      snprintf(flag, sizeof flag, "--%s %s", option->name, option->value_name);
    else if (!option->fallback)
      snprintf(flag, sizeof flag, "--[no-]%s", option->name);
    else
      snprintf(flag, sizeof flag, "--%s%s", option->fallback[0] == 't' ? "no-" : "", option->name);
    px_error text;
    explain(option, &text);
    const bool opens_group = strcmp(group, option->group) != 0;
    group = option->group;
    if (markdown) {
      fprintf(to, "| %s | `%s` | %s |\n", opens_group ? group : "", flag, text.text);
    } else {
      if (opens_group) fprintf(to, "\n%s:\n", group);
      print_wrapped(text.text, fprintf(to, "  %s", flag), to);
    }
  }
}
