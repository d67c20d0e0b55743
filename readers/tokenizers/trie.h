/* A set of strings with a number for each, for finding all those that start at one place in a text.
 * Its edges are characters, and lie in one hash table. A zeroed trie is empty. Any number of
 * threads may search it once it is filled. */
#pragma once

#include "readers/tokenizers/vocabulary.h"

enum { TRIE_ROOT = 0 };

typedef struct TrieEdge {
    uint32_t parent;
    int32_t code;
    uint32_t child; /* never TRIE_ROOT, except in an empty slot */
    uint32_t value; /* of the string that ends at `child`, or NO_TOKEN */
} TrieEdge;

typedef struct Trie {
    TrieEdge *edges;
    size_t mask, count;
} Trie;

void trie_free(Trie *trie);

/* Makes room for this many edges in all. */
void trie_reserve(Trie *trie, size_t edges);

/* Replaces the value of a string that is already there. An empty string is not added. */
void trie_set(Trie *trie, Slice text, uint32_t value);

/* As trie_set for each string in turn, with its index as the value. */
void trie_set_all(Trie *trie, const Strings *texts);

static inline size_t trie_hash(uint32_t parent, int32_t code)
{
    return ((uint64_t)parent << 21 | (uint32_t)code) * 0x9e3779b97f4a7c15U >> 36;
}

static inline void trie_prefetch(const Trie *trie, uint32_t parent, int32_t code)
{
    __builtin_prefetch(&trie->edges[trie_hash(parent, code) & trie->mask]);
}

/* The edge, or the empty slot where it belongs. The trie must have room for an edge. */
static inline TrieEdge *trie_step(const Trie *trie, uint32_t parent, int32_t code)
{
    for (size_t at = trie_hash(parent, code);; at++) {
        TrieEdge *edge = &trie->edges[at & trie->mask];
        if (!edge->child || (edge->parent == parent && edge->code == code))
            return edge;
    }
}
