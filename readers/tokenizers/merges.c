#include "readers/tokenizers/merges.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/heap.h"

#include <stdlib.h>

void merges_free(Merges *merges)
{
    vocabulary_free(&merges->ranks);
    free(merges->results);
}

void merges_add(Merges *merges, uint32_t left, uint32_t right, uint32_t result)
{
    uint32_t *rank = vocabulary_add(&merges->ranks, pair_key((uint32_t[]){left, right}));
    if (*rank != NO_TOKEN)
        return;
    ARRAY_RESERVE(merges->results, merges->capacity, merges->count + 1);
    merges->results[ *rank = (uint32_t)merges->count++] = result;
}

/* The rank of the merge of the symbol at `at` with the one after it. */
static uint32_t rank_at(const Merges *merges, const Symbol *symbols, size_t count, size_t at)
{
    if (at >= count || symbols[at].after >= count)
        return NO_TOKEN;
    return vocabulary_find(&merges->ranks,
                           pair_key((uint32_t[]){symbols[at].id, symbols[symbols[at].after].id}));
}

static void enqueue_pair(const Merges *merges, const Symbol *symbols, size_t count, size_t at,
                         Bytes *heap)
{
    uint64_t rank = rank_at(merges, symbols, count, at);
    if (rank != NO_TOKEN)
        heap_push(heap, rank << 32 | at);
}

/* A heap yields the best pair, so a word of n symbols takes O(n log n) time. A symbol that has been
 * merged into the one before it has no successor. */
size_t merges_apply(const Merges *merges, Symbol *symbols, size_t count, Bytes *scratch)
{
    scratch->size = 0;
    for (uint32_t at = 0; at < count; at++) {
        symbols[at].before = at - 1;
        symbols[at].after = at + 1;
        enqueue_pair(merges, symbols, count, at, scratch);
    }
    while (scratch->size) {
        uint64_t best = heap_pop(scratch);
        uint32_t at = (uint32_t)best, gone = symbols[at].after;
        if (rank_at(merges, symbols, count, at) != best >> 32)
            continue;
        symbols[at].id = merges->results[best >> 32];
        if ((symbols[at].after = symbols[gone].after) < count)
            symbols[symbols[at].after].before = at;
        symbols[gone].after = UINT32_MAX;
        enqueue_pair(merges, symbols, count, symbols[at].before, scratch);
        enqueue_pair(merges, symbols, count, at, scratch);
    }
    size_t left = 0;
    for (size_t at = 0; at < count; at = symbols[left++].after)
        symbols[left] = symbols[at];
    return left;
}
