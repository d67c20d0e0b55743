/* The commands of the program. Each has a file here and a line in main.c's table. */
#pragma once

#include "pipeline/base/json.h"
#include "pipeline/config/schema.h"

enum { MAX_FLAGS = 12 };

/* A command line, sorted into flags, `section.key=value` overrides and operands. */
typedef struct Arguments {
    Strings operands, overrides;
    Strings flags, flag_values; /* parallel lists; a flag that takes no value has "" */
} Arguments;

typedef struct Command {
    const char *name;
    const char *synopsis;         /* what follows the name: "DATA [--label NAME]" */
    const char *summary;          /* one line */
    const char *flags[MAX_FLAGS]; /* those it accepts; a final '=' means that it takes a value */
    size_t min_operands, max_operands;
    bool (*run)(const Arguments *arguments, Error *error);
} Command;

/* `words` ends with NULL. */
bool arguments_parse(Arguments *arguments, const Command *command, char **words, Error *error);
void arguments_free(Arguments *arguments);

/* The flag's last value, or NULL if it was not given. */
const char *arguments_flag(const Arguments *arguments, const char *flag);

/* Leaves *value alone if the flag was not given. */
bool arguments_count(const Arguments *arguments, const char *flag, uint64_t *value, Error *error);

/* Adds the file that -c names, if any, then the overrides, and resolves the config. */
bool arguments_config(const Arguments *arguments, Config *config, Error *error);

/* As arguments_config, for a command that needs data.train. */
bool arguments_data(const Arguments *arguments, Config *config, Error *error);

/* For a command that checks its settings and uses none. */
void arguments_warn_unused(const Arguments *arguments, const char *command);

/* Writes to stdout. If its reader has gone, as `head` does, the error has no message. */
bool command_print(const void *bytes, size_t size, Error *error);
bool command_print_text(const Bytes *text, Error *error); /* with NULL, it only flushes */
bool command_print_json(json_t *value, Error *error);     /* frees the value */
bool command_flush(Error *error);
