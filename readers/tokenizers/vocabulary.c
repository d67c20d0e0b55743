#include "readers/tokenizers/vocabulary.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

void vocabulary_free(Vocabulary *vocabulary)
{
    free(vocabulary->entries);
    bytes_free(&vocabulary->texts);
    *vocabulary = (Vocabulary){0};
}

static void grow(Vocabulary *vocabulary)
{
    Entry *old = vocabulary->entries;
    size_t size = old ? vocabulary->mask + 1 : 0;
    vocabulary->mask = MAXIMUM(2 * size, 64) - 1;
    vocabulary->entries = memory_allocate(vocabulary->mask + 1, sizeof(Entry));
    for (uint64_t i = 0, head; i < size; i++)
        if (old[i].head)
            *vocabulary_probe(vocabulary, vocabulary_text(vocabulary, &old[i]), &head) = old[i];
    free(old);
}

/* The text is copied first, which pads it. */
uint32_t *vocabulary_add(Vocabulary *vocabulary, Slice text)
{
    if (2 * vocabulary->count >= vocabulary->mask)
        grow(vocabulary);
    Entry fresh = {0, NO_TOKEN, (uint32_t)vocabulary->texts.size};
    bytes_append(&vocabulary->texts, &(uint32_t){(uint32_t)text.size}, sizeof(uint32_t));
    bytes_append(&vocabulary->texts, text.text, text.size);
    Entry *entry = vocabulary_probe(vocabulary, vocabulary_text(vocabulary, &fresh), &fresh.head);
    if (entry->head) {
        vocabulary->texts.size = fresh.at;
        return &entry->value;
    }
    *entry = fresh;
    vocabulary->count++;
    vocabulary->longest = MAXIMUM(vocabulary->longest, text.size);
    return &entry->value;
}

uint32_t vocabulary_find_string(const Vocabulary *vocabulary, const char *text)
{
    Bytes padded = {0};
    bytes_append(&padded, text, strlen(text));
    uint32_t value = vocabulary_find(vocabulary, (Slice){padded.data, padded.size});
    bytes_free(&padded);
    return value;
}

static int compare_entries(const void *one, const void *other, void *vocabulary)
{
    const Entry *a = one, *b = other;
    if (a->value != b->value)
        return a->value > b->value ? -1 : 1;
    Slice first = vocabulary_text(vocabulary, a), second = vocabulary_text(vocabulary, b);
    int order = memcmp(first.text, second.text, MINIMUM(first.size, second.size));
    return order ? order : (first.size > second.size) - (first.size < second.size);
}

Entry *vocabulary_rank(const Vocabulary *vocabulary)
{
    Entry *ranked = memory_allocate(vocabulary->count, sizeof *ranked);
    for (size_t i = 0, count = 0; count < vocabulary->count; i++)
        if (vocabulary->entries[i].head)
            ranked[count++] = vocabulary->entries[i];
    qsort_r(ranked, vocabulary->count, sizeof *ranked, compare_entries, (void *)vocabulary);
    return ranked;
}
