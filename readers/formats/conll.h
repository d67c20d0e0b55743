/* CoNLL: a word and its tags on each line, and a blank line after each sentence. A sentence is a
 * record, whose words go to a text field and whose tags go to a label. */
#pragma once

#include "pipeline/loader/format.h"

extern const Format format_conll;
