/* Synthetic texts in a small made-up language. As in the click log, a record is a function of the
 * seed and its number. Each function is called like generator_append. */
#pragma once

#include "readers/sources/generator.h"

/* A sentence, labelled "kind" if most of its adjectives are positive, and else "unkind". */
void synthetic_opinions(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);

/* A context with four colours among other words, and a clue for one of them, such as "grass" for
 * green. The clue is in the question, unless Generator.before or .after is set. Then it is in the
 * context, that many words before or after the colours. */
void synthetic_questions(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);

/* The words of a sentence, with BIO tags. A name of one or two words is a person after "with", and
 * a place after "near". */
void synthetic_entities(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);

/* A sentence and its translation, which spells each word backwards and puts adjectives after nouns.
 */
void synthetic_pairs(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);

/* The same pairs in JSON, as an anchor and its positive. */
void synthetic_matches(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);
