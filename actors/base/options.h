/* Option tables. One table drives a program's flags, its YAML job files, --help, the reference
 * page, the man page and shell completion. Values are stored in a struct of the program's, at the
 * offsets that the table gives. */
#pragma once

#include "actors/base/status.h"

#include <stdio.h>

typedef enum {
  PX_OPTION_SWITCH, /* bool; --name and --no-name */
  PX_OPTION_COUNT,  /* uint64_t */
  PX_OPTION_REAL,   /* double */
  PX_OPTION_CHOICE, /* uint32_t: the position among `choices` */
  PX_OPTION_TEXT,   /* const char *; a YAML list is joined with commas */
  PX_OPTION_FILES   /* px_files; takes every argument up to the next flag */
} px_option_type;

typedef struct {
  const char **paths;
  size_t count, capacity;
} px_files;

typedef struct {
  const char *name; /* "batch-size"; a job file may also say batch_size */
  px_option_type type;
  size_t offset;
  uint32_t commands; /* bit mask of the commands that take it */
  const char *group, *value_name;
  const char *fallback; /* the default, as a user would type it; NULL when `help` explains it */
  const char *help;
  double min, max;            /* COUNT and REAL */
  const char *const *choices; /* ends with NULL */
  bool per_process;           /* about this start, not the job: never saved or compared */
  bool may_change;            /* when the job is resumed */
} px_option;

enum { PX_MAX_OPTIONS = 128, PX_NUMBER_TEXT_BYTES = 32 };

typedef struct {
  const px_option *table;
  size_t n_options;
  uint32_t command;
  void *values;
  bool given[PX_MAX_OPTIONS]; /* set by a flag, a file or px_options_settle */
  const char *operand;        /* the first argument that is no flag, or NULL */
  bool takes_more_operands;
  px_files more_operands;
  bool help;           /* --help or -h was among the flags */
  bool omits_defaults; /* from its job file */
  bool borrows;
  char **owned;
  size_t n_owned, owned_capacity;
} px_options;

static inline px_options px_options_for(const px_option *table, size_t n_options, uint32_t command,
                                        void *values) {
  return (px_options){table, n_options, command, .values = values};
}

/* Stores the defaults and then the flags. */
PX_MUST_CHECK px_status px_options_parse(px_options *options, int argc, char *const *argv,
                                         px_error *err);
void px_options_free(px_options *options);

/* Options for `values`, a copy of another's. They borrow its texts and its lists of files, to which
 * nothing may be added. */
px_options px_options_borrow(const px_options *options, void *values);

/* Whether the option stored at `value` was given. */
bool px_options_given(const px_options *options, const void *value);

/* Marks the option stored at `value` as given. Returns true if it was not: the caller then stores
 * a default that depends on the job. */
bool px_options_settle(px_options *options, const void *value);

/* Finds an option of this command, or fails and suggests the nearest name. `dashes` is what the
 * message puts before names. */
PX_MUST_CHECK px_status px_options_find(const px_options *options, const char *name,
                                        const char *dashes, const px_option **out, px_error *err);

/* Checks and stores one value; FILES values add up. */
PX_MUST_CHECK px_status px_options_store(px_options *options, const px_option *option,
                                         const char *text, px_error *err);

/* A value as a user would type it, perhaps in `number`. NULL for FILES, and when it has none. */
const char *px_options_text(const px_options *options, const px_option *option,
                            char number[PX_NUMBER_TEXT_BYTES]);

/* A copy of `text` that lives as long as the options. */
PX_MUST_CHECK px_status px_options_keep(px_options *options, const char *text, const char **out,
                                        px_error *err);

/* Takes out each line of advice that names a flag which this command lacks, unless the line names a
 * command too. With `keep_unknown`, a flag that is not in the table is taken for another program's.
 */
void px_options_trim_advice(const px_options *options, bool keep_unknown, px_error *err);

/* The options of this command, as --help text. */
void px_options_describe(const px_options *options, FILE *to);

typedef struct {
  const char *name; /* empty for what the program does when none is named */
  const char *usage, *summary;
  uint32_t mask;
} px_command;

typedef struct {
  const char *name, *summary;
  const px_command *commands;
  size_t n_commands;
  px_options options; /* for its table alone */
} px_executable;

/* Prints a whole program as a `form`: markdown (also for NULL), man, or bash for its completion.
 * Returns false for any other. */
bool px_executable_describe(const px_executable *program, const char *form, FILE *to);

#define PX_REFERENCE_USAGE "--reference takes markdown, man or bash\n"

/* Stores a job file's settings, except those already given. */
PX_MUST_CHECK px_status px_options_read_yaml(px_options *options, const char *path, px_error *err);

/* Writes every setting that has a value as a job file. The caller frees *out. */
PX_MUST_CHECK px_status px_options_to_yaml(const px_options *options, char **out, px_error *err);
