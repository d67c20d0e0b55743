/* Writes the lines of the config that `init` prints. Text from the data stays text, and stays on
 * its line. */
#pragma once

#include "pipeline/config/config.h"

/* Appends `key = value`, quoted as needed. The comment may be NULL. */
void settings_append(Bytes *out, const char *key, const char *value, const char *comment);
void settings_append_comment(Bytes *out, const char *format, ...) PRINTF_LIKE(2, 3);

/* The last value that the command line gives this key, or NULL. */
const char *settings_given(const Config *config, const char *section, const char *key);

/* A config that borrows its [fields] from `fields`, and everything else from `config`. */
Config settings_with_fields(const Config *config, const Config *fields);

/* Appends the guessed config, with the command line's settings in place of the guesses that they
 * overrule, and the rest at the ends of their sections. */
void settings_merge(Bytes *out, const char *guessed, const Config *given);
