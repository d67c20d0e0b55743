#include "readers/formats/key.h"

#include "pipeline/base/memory.h"

#include <xxhash.h>

uint64_t key_of_text(uint64_t seed, Slice text)
{
    if (text.size <= 8)
        return key_of_word(seed, scan_word(text.text, text.size), text.size);
    return XXH3_64bits_withSeed(text.text, text.size, seed);
}

/* Nothing, NA, N/A, NaN, null, None, \N and their like. */
static bool is_missing(Slice text)
{
    static const char *const WORDS[] = {"",     "na",  "n/a",  "nan",  "null",
                                        "none", "\\n", "#n/a", "<na>", "nat"};
    if (text.size > 4 || (text.size && is_digit(*text.text)))
        return false;
    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        if (slice_is(text, WORDS[i]))
            return strcmp(WORDS[i], "nat") != 0 || !memcmp(text.text, "NaT", 3);
    return false;
}

static bool is_utf8(Slice text)
{
    const uint8_t *at = (const uint8_t *)text.text, *end = at + text.size;
    while (at < end) {
        uint8_t lead = *at++;
        if (lead < 0x80)
            continue;
        if (lead < 0xc2 || lead > 0xf4)
            return false;
        for (int more = 1 + (lead >= 0xe0) + (lead >= 0xf0); more > 0; more--)
            if (at == end || (*at++ & 0xc0) != 0x80)
                return false;
    }
    return true;
}

void text_append_code_point(Bytes *bytes, uint32_t code)
{
    static const uint32_t LEADS[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    char *at = bytes_reserve(bytes, 4);
    *at++ = (char)(LEADS[more] | code >> 6 * more);
    for (int i = more - 1; i >= 0; i--)
        *at++ = (char)(0x80 | (code >> 6 * i & 0x3f));
    bytes->size += (size_t)more + 1;
}

Slice text_to_utf8(Slice text, Bytes *scratch)
{
    /* Where Windows-1252 differs from Latin-1. */
    static const uint16_t FROM_0X80[] = {
        0x20ac, 0x81,   0x201a, 0x192,  0x201e, 0x2026, 0x2020, 0x2021, 0x2c6,  0x2030, 0x160,
        0x2039, 0x152,  0x8d,   0x17d,  0x8f,   0x90,   0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x2dc,  0x2122, 0x161,  0x203a, 0x153,  0x9d,   0x17e,  0x178};
    if (is_utf8(text))
        return text;
    scratch->size = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.text[i];
        text_append_code_point(scratch,
                               byte >= 0x80 && byte < 0xa0 ? FROM_0X80[byte - 0x80] : byte);
    }
    return (Slice){scratch->data, scratch->size};
}

static Slice without_zero_fraction(Slice text, Decimal decimal)
{
    size_t first = *text.text == '-', mark = first;
    while (mark < text.size && is_digit(text.text[mark]))
        mark++;
    if (mark == first || mark + 1 >= text.size ||
        (text.text[mark] != '.' && (text.text[mark] != ',' || decimal != DECIMAL_COMMA)))
        return text;
    for (size_t i = mark + 1; i < text.size; i++)
        if (text.text[i] != '0')
            return text;
    return (Slice){text.text, mark};
}

static Slice without_no_break_spaces(Slice text)
{
    while (text.size >= 2 && !memcmp(text.text, "\xc2\xa0", 2))
        text = slice_trim((Slice){text.text + 2, text.size - 2});
    while (text.size >= 2 && !memcmp(slice_end(text) - 2, "\xc2\xa0", 2))
        text = slice_trim((Slice){text.text, text.size - 2});
    return text;
}

Slice text_canonical(Slice text, Decimal decimal, Bytes *scratch)
{
    static const char WORDS[2][16 + BYTES_PADDING] = {"false", "true"};
    text = without_no_break_spaces(text_to_utf8(slice_trim(text), scratch));
    if (is_missing(text))
        return (Slice){text.text, 0};
    if ((text.size == 4 || text.size == 5) && slice_is(text, WORDS[text.size == 4]))
        return (Slice){WORDS[text.size == 4], text.size};
    return without_zero_fraction(text, decimal);
}
