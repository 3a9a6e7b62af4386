/* Describes an option table, for --help, the reference page, the man page and bash. */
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

/* Each prints one option. `group` is NULL unless the option opens one. */
typedef void entry_printer(const char *group, const char *flag, const char *text, FILE *to);

static void print_entries(const px_options *options, uint32_t mask, entry_printer *print,
                          FILE *to) {
  const char *group = "";
  for (size_t i = 0; i < options->n_options; i++) {
    const px_option *option = &options->table[i];
    if (!(option->commands & mask)) continue;
    char flag[96];
    if (option->type != PX_OPTION_SWITCH)
      snprintf(flag, sizeof flag, "--%s %s", option->name, option->value_name);
    else if (!option->fallback)
      snprintf(flag, sizeof flag, "--[no-]%s", option->name);
    else
      snprintf(flag, sizeof flag, "--%s%s", option->fallback[0] == 't' ? "no-" : "", option->name);
    px_error text;
    explain(option, &text);
    print(strcmp(group, option->group) != 0 ? option->group : NULL, flag, text.text, to);
    group = option->group;
  }
}

static void print_help_entry(const char *group, const char *flag, const char *text, FILE *to) {
  if (group) fprintf(to, "\n%s:\n", group);
  print_wrapped(text, fprintf(to, "  %s", flag), to);
}

void px_options_describe(const px_options *options, FILE *to) {
  print_entries(options, options->command, print_help_entry, to);
}

/* A command that takes all of an earlier one's options lists only those that it adds. */
static uint32_t own_mask(const px_executable *program, const px_command *command) {
  uint32_t mask = command->mask;
  for (const px_command *earlier = program->commands; earlier < command; earlier++)
    mask &= ~earlier->mask;
  return mask;
}

static px_error synopsis(const px_executable *program, const px_command *command) {
  px_error line;
  px_error_set(&line, PX_OK, "%s %s%s%s", program->name, command->name, *command->name ? " " : "",
               command->usage);
  return line;
}

/* A bar would end the cell, even inside a code span. */
static void print_cell(const char *before, const char *text, const char *after, FILE *to) {
  for (fputs(before, to); *text; text++) fprintf(to, "%s%c", *text == '|' ? "\\" : "", *text);
  fputs(after, to);
}

static void print_markdown_entry(const char *group, const char *flag, const char *text, FILE *to) {
  print_cell("| ", group ? group : "", " | ", to);
  print_cell("`", flag, "` | ", to);
  print_cell("", text, " |\n", to);
}

static void print_markdown(const px_executable *program, FILE *to) {
  for (const px_command *it = program->commands; it < program->commands + program->n_commands;
       it++) {
    const px_error line = synopsis(program, it);
    fprintf(to, "\n## `%s`\n\n%s\n\n| Group | Option | Meaning |\n| --- | --- | --- |\n", line.text,
            it->summary);
    print_entries(&program->options, own_mask(program, it), print_markdown_entry, to);
  }
}

/* One line of text after a request, which may be empty. */
static void print_roff(const char *request, const char *text, FILE *to) {
  fprintf(to, "%s\\&", request);
  for (; *text; text++) {
    if (*text == '-' || *text == '\\') fputc('\\', to);
    fputc(*text == '\\' ? 'e' : *text, to);
  }
  fputc('\n', to);
}

static void print_man_entry(const char *group, const char *flag, const char *text, FILE *to) {
  if (group) print_roff(".SS ", group, to);
  print_roff(".TP\n.B ", flag, to);
  print_roff("", text, to);
}

static void print_man(const px_executable *program, FILE *to) {
  const px_command *end = program->commands + program->n_commands;
  fprintf(to, ".TH %s 1 \"\" \"paramux " PX_VERSION "\"\n.ad l\n.nh\n.SH NAME\n%s \\- %s\n",
          program->name, program->name, program->summary);
  for (const px_command *it = program->commands; it < end; it++) {
    const px_error line = synopsis(program, it);
    print_roff(it == program->commands ? ".SH SYNOPSIS\n" : ".br\n", line.text, to);
  }
  for (const px_command *it = program->commands; it < end; it++) {
    fprintf(to, ".SH %s %s\n", program->name, it->name);
    print_roff("", it->summary, to);
    print_entries(&program->options, own_mask(program, it), print_man_entry, to);
  }
  fputs(".SH EXIT STATUS\n0 done; 1 a failure worth a retry; 2 bad options or input; 75 stopped on "
        "request, after a checkpoint.\n.SH SEE ALSO\nThe manual, in share/doc/paramux.\n",
        to);
}

/* The branches of a `case` on "COMMAND PREVIOUS-WORD". Where they offer no words, bash offers
 * files. */
static void print_bash_branches(const px_options *options, const px_command *command, FILE *to) {
  const px_option *end = options->table + options->n_options;
  for (const px_option *option = options->table; option < end; option++) {
    if (!(option->commands & command->mask) || option->type == PX_OPTION_SWITCH) continue;
    fprintf(to, "  '%s --%s') words='", command->name, option->name);
    for (size_t i = 0; option->choices && option->choices[i]; i++)
      fprintf(to, " %s", option->choices[i]);
    fputs("' ;;\n", to);
  }
  fprintf(to, "  '%s '*) [[ $2 != -* ]] || words='--help", command->name);
  for (const px_option *option = options->table; option < end; option++) {
    if (!(option->commands & command->mask)) continue;
    const bool is_switch = option->type == PX_OPTION_SWITCH;
    if (!is_switch || !option->fallback || option->fallback[0] != 't')
      fprintf(to, " --%s", option->name);
    if (is_switch && (!option->fallback || option->fallback[0] == 't'))
      fprintf(to, " --no-%s", option->name);
  }
  fputs("' ;;\n", to);
}

static void print_bash(const px_executable *program, FILE *to) {
  const px_command *end = program->commands + program->n_commands;
  fprintf(to,
          "_%s() {\n  local command=${COMP_WORDS[1]} words=\n  [[ $command != -* ]] || command=\n"
          "  if ((COMP_CWORD == 1)) && [[ $2 != -* ]]; then command=-; fi\n"
          "  case \"$command $3\" in\n  '- '*) words='",
          program->name);
  for (const px_command *it = program->commands; it < end; it++) fprintf(to, " %s", it->name);
  fputs("' ;;\n", to);
  for (const px_command *it = program->commands; it < end; it++)
    print_bash_branches(&program->options, it, to);
  fprintf(to,
          "  *) [[ $2 != -* ]] || words='--help --version' ;;\n  esac\n"
          "  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
          "complete -o default -F _%s %s\n",
          program->name, program->name);
}

bool px_executable_describe(const px_executable *program, const char *form, FILE *to) {
  if (!form || strcmp(form, "markdown") == 0) return print_markdown(program, to), true;
  if (strcmp(form, "man") == 0) return print_man(program, to), true;
  if (strcmp(form, "bash") == 0) return print_bash(program, to), true;
  return false;
}
