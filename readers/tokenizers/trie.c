#include "readers/tokenizers/trie.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <stdlib.h>

void trie_free(Trie *trie)
{
    free(trie->edges);
    *trie = (Trie){0};
}

void trie_reserve(Trie *trie, size_t edges)
{
    TrieEdge *old = trie->edges;
    size_t old_size = old ? trie->mask + 1 : 0, size = MAXIMUM(old_size, 64);
    while (size < edges + edges / 2)
        size *= 2;
    if (size == old_size)
        return;
    trie->edges = memory_allocate(size, sizeof *old);
    trie->mask = size - 1;
    for (size_t i = 0; i < old_size; i++)
        if (old[i].child)
            *trie_step(trie, old[i].parent, old[i].code) = old[i];
    free(old);
}

void trie_set(Trie *trie, Slice text, uint32_t value)
{
    trie_reserve(trie, trie->count + text.size);
    uint32_t node = TRIE_ROOT;
    for (size_t at = 0; at < text.size;) {
        int32_t code = unicode_take(text, &at);
        TrieEdge *edge = trie_step(trie, node, code);
        if (!edge->child)
            *edge = (TrieEdge){node, code, (uint32_t)++trie->count, NO_TOKEN};
        if (at == text.size)
            edge->value = value;
        node = edge->child;
    }
}
