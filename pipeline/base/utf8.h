/* utf8proc's decoder, for loops over every character of the training data. */
#pragma once

#include <utf8proc.h>

/* As utf8proc_iterate: returns the length of the first character, or a negative number if it is
 * not UTF-8. Chinese, Japanese and most Korean letters are decoded inline, since a library call
 * for each one makes parsing such text a sixth slower. */
static inline utf8proc_ssize_t utf8_decode(const uint8_t *text, size_t size, int32_t *code)
{
    if (text[0] > 0xe0 && text[0] < 0xed && size > 2 && text[1] >> 6 == 2 && text[2] >> 6 == 2) {
        *code = (text[0] & 0xf) << 12 | (text[1] & 0x3f) << 6 | (text[2] & 0x3f);
        return 3;
    }
    return utf8proc_iterate(text, (utf8proc_ssize_t)size, code);
}
