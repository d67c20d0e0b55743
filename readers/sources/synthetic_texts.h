/* Synthetic texts in a small made-up language. As in the click log, a record is a function of the
 * seed and its number. Each function is called like generator_append. */
#pragma once

#include "readers/sources/generator.h"

/* A sentence, and whether more of its words are kind than unkind. */
void synthetic_opinions(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);

/* A row of colours among other words, and a clue that names one of them. The clue is in the
 * question, or else Generator.before or .after words away in the context. */
void synthetic_questions(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);

/* A sentence, and its words spelled backwards, with each adjective after its noun. */
void synthetic_pairs(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);
