/* Saved state is a list of 64-bit words, so that it fits a tensor of int64. */
#pragma once

#include "pipeline/base/bytes.h"

#include <string.h>

static inline void words_put(Bytes *out, uint64_t word)
{
    bytes_append(out, &word, sizeof word);
}

/* Appends an array, and zeros up to a whole word. */
static inline void words_put_array(Bytes *out, const void *array, size_t size)
{
    if (size)
        bytes_append(out, array, size);
    bytes_append(out, &(uint64_t){0}, -size % sizeof(uint64_t));
}

/* Reading past the end gives zeros or NULL, and sets `has_failed`. */
typedef struct WordReader {
    const char *at;
    size_t left; /* bytes */
    bool has_failed;
} WordReader;

static inline const void *words_take_array(WordReader *reader, uint64_t count, size_t size)
{
    reader->has_failed |= size && count > reader->left / size;
    if (reader->has_failed)
        return NULL;
    size_t bytes = (count * size + sizeof(uint64_t) - 1) / sizeof(uint64_t) * sizeof(uint64_t);
    reader->at += bytes;
    reader->left -= bytes;
    return reader->at - bytes;
}

static inline uint64_t words_take(WordReader *reader)
{
    uint64_t word = 0;
    const void *found = words_take_array(reader, 1, sizeof word);
    if (found)
        memcpy(&word, found, sizeof word);
    return word;
}
