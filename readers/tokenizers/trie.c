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

static TrieEdge *add_edge(Trie *trie, uint32_t parent, int32_t code)
{
    TrieEdge *edge = trie_step(trie, parent, code);
    if (!edge->child)
        *edge = (TrieEdge){parent, code, (uint32_t)++trie->count, NO_TOKEN};
    return edge;
}

void trie_set(Trie *trie, Slice text, uint32_t value)
{
    trie_reserve(trie, trie->count + text.size);
    uint32_t node = TRIE_ROOT;
    for (size_t at = 0; at < text.size;) {
        TrieEdge *edge = add_edge(trie, node, unicode_take(text, &at));
        if (at == text.size)
            edge->value = value;
        node = edge->child;
    }
}

/* A large trie is slow to build because each step misses the cache. So the strings of a group take
 * their steps in turn, and each step's slot is prefetched a turn ahead. */
void trie_set_all(Trie *trie, const Strings *texts)
{
    enum { GROUP = 32 };
    struct Walk {
        Slice text;
        size_t at;
        uint32_t node, value;
        int32_t code;
    } walks[GROUP];
    for (size_t first = 0; first < texts->count; first += GROUP) {
        size_t count = 0, bytes = 0;
        for (size_t i = first; i < MINIMUM(first + GROUP, texts->count); i++) {
            Slice text = {texts->items[i], strlen(texts->items[i])};
            walks[count] = (struct Walk){text, .value = (uint32_t)i};
            count += text.size > 0;
            bytes += text.size;
        }
        trie_reserve(trie, trie->count + bytes);
        while (count) {
            for (struct Walk *walk = walks; walk < walks + count; walk++) {
                walk->code = unicode_take(walk->text, &walk->at);
                trie_prefetch(trie, walk->node, walk->code);
            }
            size_t kept = 0;
            for (struct Walk *walk = walks; walk < walks + count; walk++) {
                TrieEdge *edge = add_edge(trie, walk->node, walk->code);
                walk->node = edge->child;
                if (walk->at == walk->text.size)
                    edge->value = walk->value;
                else
                    walks[kept++] = *walk;
            }
            count = kept;
        }
    }
}
