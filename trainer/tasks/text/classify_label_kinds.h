/* Tells from the distinct labels of some data whether they are classes, scores or lists of tags. */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/config/choices.h"

/* Single-label, multi-label or regression. `has_several` says that some record has several labels.
 */
Objective classes_suggest_objective(const Strings *classes, bool has_several);

/* Whether they are many different numbers, some with a fraction. */
bool classes_look_like_scores(const Strings *classes);

/* What stands between the tags, if the classes seem to be lists of tags; or 0. */
char classes_find_separator(const Strings *classes);

/* Warns if they seem to be such lists, although the job takes each for a class. */
void classes_warn_of_lists(const Strings *classes);

/* Whether they are numbers, but for marks of a missing label; and whether those that are numbers
 * lie from 0 to 1. */
bool classes_are_numbers(const Strings *classes, bool *are_shares);

/* Returns a class that seems to stand for a missing label, or NULL. */
const char *classes_find_marker(const Strings *classes);
