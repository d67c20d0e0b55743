#include "readers/formats/key.h"

#include <xxhash.h>

uint64_t key_of_text(uint64_t seed, Slice text)
{
    if (text.size <= 8)
        return key_of_word(seed, scan_word(text.text, text.size), text.size);
    return XXH3_64bits_withSeed(text.text, text.size, seed);
}
