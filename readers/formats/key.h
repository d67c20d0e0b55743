/* The key of a category: a 64-bit hash of its field and its canonical text. Saved models depend on
 * these bits. */
#pragma once

#include "pipeline/base/random.h"
#include "readers/formats/canonical.h"

#define KEY_SIZE_FACTOR 0x9e3779b97f4a7c15U
#define KEY_WORD_TRUE 0x2020202065757274U  /* "true", padded with spaces */
#define KEY_WORD_FALSE 0x20202065736c6166U /* "false", padded with spaces */

/* These macros take a 64-bit word of text, or a vector of such words. KEY_MAY_BE_A_WORD is true for
 * every spelling of "missing", "true" and "false", and for some other texts. */
#define KEY_UNMIXED(seed, word, size) (((word) ^ (seed)) + (size)*KEY_SIZE_FACTOR)
#define KEY_ODD_BYTES(word, within) \
    ((((word)-EACH_BYTE('0')) | (word)) & EACH_BYTE(0x80) & (within))
#define KEY_MAY_BE_A_WORD(word)                         \
    ((((word)&0xdf) == 'N') | (((word)&0xff) == '\\') | \
     (((word) | EACH_BYTE(0x20)) == KEY_WORD_TRUE) |    \
     (((word) | EACH_BYTE(0x20)) == KEY_WORD_FALSE))

/* `size` is at most 8. Texts of one size in one field never collide. */
static inline uint64_t key_of_word(uint64_t seed, uint64_t word, size_t size)
{
    return random_mix(KEY_UNMIXED(seed, word, size));
}

/* The text is canonical, and padded like Bytes. */
uint64_t key_of_text(uint64_t seed, Slice text);

/* True only if these up to 8 bytes are sure to be canonical: they hold no punctuation and nothing
 * beyond ASCII, and are not a way to write "missing", "true" or "false". */
static inline bool key_is_plain(uint64_t word, size_t size)
{
    return !KEY_ODD_BYTES(word, scan_mask(size)) && !KEY_MAY_BE_A_WORD(word);
}
