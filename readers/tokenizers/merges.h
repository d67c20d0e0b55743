/* Byte-pair encoding: ranked merges of numbered symbols. A zeroed Merges is empty. */
#pragma once

#include "readers/tokenizers/vocabulary.h"

typedef struct Merges {
    Vocabulary ranks; /* by the two symbols' numbers */
    uint32_t *results;
    size_t count, capacity;
} Merges;

void merges_free(Merges *merges);

/* Add merges in order of rank. If a pair is added twice, the first is kept. */
void merges_add(Merges *merges, uint32_t left, uint32_t right, uint32_t result);

/* A piece of a word: it starts at `start` in the text, and ends where the next one starts. */
typedef struct Symbol {
    uint32_t id, start, before, after;
} Symbol;

/* The caller sets each symbol's id and start. Returns how many symbols remain; they are moved to
 * the front of the array. */
size_t merges_apply(const Merges *merges, Symbol *symbols, size_t count, Bytes *scratch);

/* A pair as a key of a Vocabulary. */
static inline Slice pair_key(uint32_t pair[2])
{
    return (Slice){(const char *)pair, 2 * sizeof *pair};
}
