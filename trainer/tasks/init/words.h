/* Looks for words in the names of columns. A list of words is a string with a space after each.
 * Letter case never matters. */
#pragma once

#include "readers/formats/scan.h"

bool words_include(const char *words, Slice text);

/* A word of a name ends at anything but a letter, and before a capital. */
bool name_has(const char *name, const char *words);
bool name_ends_with(const char *name, const char *words);

/* Whether the whole name is one of the words. */
bool name_is(const char *name, const char *words);
