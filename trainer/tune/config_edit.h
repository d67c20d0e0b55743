/* Writes a config as an edit of the file that it came from. Comments and `${NAME}` stay as they
 * were written, so nothing that was read from the environment is printed. */
#pragma once

#include "pipeline/config/config.h"

/* `text` is that of the file, and may be empty. Lines whose settings `wanted` lacks are
 * left out. Its other settings take the places of those lines, or go at the ends of their sections.
 * A secret is written as a variable. */
bool config_edit(Bytes *out, const Bytes *text, const Config *wanted, Error *error);
