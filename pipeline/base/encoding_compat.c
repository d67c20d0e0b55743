#include "pipeline/base/encoding_compat.h"

#include "pipeline/base/utf8.h"

#include <iconv.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

static const char WINDOWS_1252[] = "WINDOWS-1252";

/* The length of a sequence that would be UTF-8 but for its value: a surrogate, an overlong form
 * of three or four bytes, or a code point above U+10FFFF. Otherwise it is negative. Every value is
 * valid after the lead bytes 0xe1 and 0xf1, so the sequence is tested with one of those. */
static utf8proc_ssize_t out_of_range_length(const uint8_t *text, size_t size)
{
    if (*text < 0xe0 || *text > 0xf4)
        return -1;
    uint8_t copy[4] = {0};
    memcpy(copy, text, size < sizeof copy ? size : sizeof copy);
    *copy = *text < 0xf0 ? 0xe1 : 0xf1;
    return utf8proc_iterate(copy, sizeof copy, &(int32_t){0});
}

static inline bool is_utf8(const uint8_t *text, size_t size, bool allows_out_of_range)
{
    for (const uint8_t *end = text + size; text < end;) {
        if (*text < 0x80) {
            text++;
            continue;
        }
        int32_t code;
        utf8proc_ssize_t length = utf8_decode(text, (size_t)(end - text), &code);
        if (length < 0 && allows_out_of_range)
            length = out_of_range_length(text, (size_t)(end - text));
        if (length < 0)
            return false;
        text += length;
    }
    return true;
}

/* Whether the six bytes are three Latin-1 letters in UTF-16. `low` is the index of a low byte. */
static bool starts_like_utf16(const char *text, int low)
{
    for (int at = 0; at < 6; at += 2)
        if (!text[at + low] || text[at + !low])
            return false;
    return true;
}

const char *encoding_assumed(TextUnit unit, const char *text, size_t size)
{
    /* JSON's "\ud83d" and unpaired surrogates in UTF-16 files reach a cell as three bytes each. */
    if (unit == TEXT_UNIT_CELL)
        return is_utf8((const uint8_t *)text, size, true) ? NULL : WINDOWS_1252;
    if (size >= 2 && !memcmp(text, "\xff\xfe", 2))
        return "UTF-16LE";
    if (size >= 2 && !memcmp(text, "\xfe\xff", 2))
        return "UTF-16BE";
    if (unit == TEXT_UNIT_CONFIG)
        return is_utf8((const uint8_t *)text, size, false) ? NULL : WINDOWS_1252;
    if (size >= 6 && starts_like_utf16(text, 0))
        return "UTF-16LE";
    if (size >= 6 && starts_like_utf16(text, 1))
        return "UTF-16BE";
    return NULL;
}

/* The UTF-8 of one byte from 0x80 up: its bytes in memory order, and then zeros. 0 on failure. */
static uint32_t convert_byte(uint8_t byte)
{
    iconv_t converter = iconv_open("UTF-8", WINDOWS_1252);
    if ((intptr_t)converter == -1)
        return 0;
    uint32_t utf8 = 0;
    char *from = (char *)&byte, *to = (char *)&utf8;
    if (iconv(converter, &from, &(size_t){1}, &to, &(size_t){sizeof utf8}) == (size_t)-1)
        utf8proc_encode_char(byte, (uint8_t *)&utf8);
    iconv_close(converter);
    return utf8;
}

/* iconv takes longer to start than a row takes to parse, so its answer for each byte is cached.
 * Threads that race for an entry store the same value. */
bool windows_1252_to_utf8(const char *text, size_t size, Bytes *out)
{
    static _Atomic uint32_t cache[256];
    out->size = 0;
    char *to = bytes_reserve(out, 3 * size + 1);
    for (const uint8_t *at = (const uint8_t *)text, *end = at + size; at < end; at++) {
        if (*at < 0x80) {
            *to++ = (char)*at;
            continue;
        }
        uint32_t utf8 = atomic_load_explicit(&cache[*at], memory_order_relaxed);
        if (!utf8) {
            utf8 = convert_byte(*at);
            if (!utf8)
                return false;
            atomic_store_explicit(&cache[*at], utf8, memory_order_relaxed);
        }
        memcpy(to, &utf8, sizeof utf8);
        to += to[2] ? 3 : 2;
    }
    out->size = (size_t)(to - out->data);
    return true;
}
