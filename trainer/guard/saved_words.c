#include "trainer/guard/saved_words.h"

#include <stdio.h>

enum { VERSION = 1 };

void saved_words_begin(Bytes *words)
{
    words->size = 0;
    words_put(words, VERSION);
}

void saved_words_list(const char *name, const Bytes *words, Bytes *entries)
{
    ManifestEntry entry = {.element = ELEMENT_I64,
                           .columns = FLAT,
                           .is_state = true,
                           .memory = words->data,
                           .rows = words->size / sizeof(uint64_t)};
    snprintf(entry.name, sizeof entry.name, "%s", name);
    bytes_append(entries, &entry, sizeof entry);
}

WordReader saved_words_read(const TensorFile *file, const char *name, Bytes *words)
{
    Array array;
    Error absent;
    words->size = 0;
    if (file && tensors_find(file, name, ELEMENT_I64, SIZE_MAX, FLAT, &array, &absent) &&
        tensors_read(file, array, 0, array.rows,
                     bytes_reserve(words, array.rows * sizeof(uint64_t)), &absent))
        words->size = array.rows * sizeof(uint64_t);
    WordReader reader = {words->data, words->size, false};
    if (words_take(&reader) != VERSION)
        reader.has_failed = true;
    return reader;
}
