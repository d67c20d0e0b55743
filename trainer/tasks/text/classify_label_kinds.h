/* Recognises labels that are not classes: scores, lists of tags, and marks for a missing label. */
#pragma once

#include "pipeline/base/bytes.h"

bool classes_look_like_scores(const Strings *classes);

/* Returns a class that is a list of tags, if they seem to be such lists; or NULL. */
const char *classes_find_list(const Strings *classes);

/* Returns a class that seems to stand for a missing label, or NULL. */
const char *classes_find_marker(const Strings *classes);
