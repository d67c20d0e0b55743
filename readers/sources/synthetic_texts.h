/* Synthetic records for the text tasks, in a small made-up language. As with the click log, a
 * record is a function of the seed and its number.
 *
 *   classify   a sentence, and whether more of its words are kind than unkind
 *   mrc        a row of colours among other words, and a clue that names one of them. The clue is
 *              in the question, or else Generator.before or .after words away in the context
 *   translate  a sentence, and its words spelled backwards, with each adjective after its noun */
#pragma once

#include "readers/sources/generator.h"

void sentences_append(const Generator *generator, const char *task, uint64_t first, uint64_t count,
                      Bytes *out);
