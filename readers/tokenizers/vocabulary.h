/* A map from strings to numbers, for tokens and words. A zeroed one is empty. Any number of threads
 * may look things up once it is filled. */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/base/random.h"
#include "readers/formats/scan.h"

#include <xxhash.h>

#define NO_TOKEN UINT32_MAX

typedef struct Entry {
    uint64_t head; /* a short string itself, or a longer one's hash; never 0 */
    uint32_t value, at;
} Entry;

typedef struct Vocabulary {
    Entry *entries;
    size_t mask, count, longest;
    Bytes texts; /* the strings, each preceded by its size */
} Vocabulary;

void vocabulary_free(Vocabulary *vocabulary);

/* Finds or adds a string, and returns a pointer to its value, valid until the next call. A new
 * string's value is NO_TOKEN. */
uint32_t *vocabulary_add(Vocabulary *vocabulary, Slice text);

static inline Slice vocabulary_text(const Vocabulary *vocabulary, const Entry *entry)
{
    uint32_t size;
    memcpy(&size, vocabulary->texts.data + entry->at, sizeof size);
    return (Slice){vocabulary->texts.data + entry->at + sizeof size, size};
}

/* Finds the text's entry, or the empty one where it belongs. The text is padded like Bytes. A
 * string shorter than 8 bytes is stored in its entry, so finding it reads no other memory. */
static inline Entry *vocabulary_probe(const Vocabulary *vocabulary, Slice text, uint64_t *head)
{
    *head = text.size < 8 ? scan_word(text.text, text.size) | (uint64_t)(text.size + 1) << 56
                          : XXH3_64bits(text.text, text.size) | (uint64_t)0xff << 56;
    for (size_t at = *head * 0x9e3779b97f4a7c15U >> 32;; at++) {
        Entry *entry = &vocabulary->entries[at & vocabulary->mask];
        if (!entry->head)
            return entry;
        if (entry->head != *head)
            continue;
        Slice known = text.size < 8 ? text : vocabulary_text(vocabulary, entry);
        if (text.size < 8 || (known.size == text.size && !memcmp(known.text, text.text, text.size)))
            return entry;
    }
}

/* NO_TOKEN if it is not there. The text is padded like Bytes. */
static inline uint32_t vocabulary_find(const Vocabulary *vocabulary, Slice text)
{
    uint64_t head;
    const Entry *entry = vocabulary->count ? vocabulary_probe(vocabulary, text, &head) : NULL;
    return entry && entry->head ? entry->value : NO_TOKEN;
}

/* The same, for a C string. */
uint32_t vocabulary_find_string(const Vocabulary *vocabulary, const char *text);

/* The entries sorted by descending value, and then by text. The caller frees the array. */
Entry *vocabulary_rank(const Vocabulary *vocabulary);
