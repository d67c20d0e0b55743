#include "readers/formats/canonical.h"

#include "pipeline/base/encoding_compat.h"
#include "pipeline/base/memory.h"

/* Whether the text is empty, or a word for a missing value such as NA, null or \N. */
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

static inline bool is_ascii(Slice text)
{
    size_t at = 0;
    for (; at + 8 <= text.size; at += 8)
        if (scan_word(text.text + at, 8) & EACH_BYTE(0x80))
            return false;
    for (; at < text.size; at++)
        if (text.text[at] & 0x80)
            return false;
    return true;
}

static Slice non_ascii_to_utf8(Slice text, Bytes *scratch)
{
    if (!encoding_assumed(TEXT_UNIT_CELL, text.text, text.size))
        return text;
    if (!windows_1252_to_utf8(text.text, text.size, scratch))
        return (Slice){0};
    return (Slice){scratch->data, scratch->size};
}

Slice text_to_utf8(Slice text, Bytes *scratch)
{
    return is_ascii(text) ? text : non_ascii_to_utf8(text, scratch);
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
    text = slice_trim(text);
    if (!is_ascii(text)) {
        text = non_ascii_to_utf8(text, scratch);
        size_t size = text.size;
        text = without_no_break_spaces(text);
        if (text.size == size)
            return text; /* it is still not ASCII, so it is no keyword or number */
    }
    if (is_missing(text))
        return (Slice){text.text, 0};
    if ((text.size == 4 || text.size == 5) && slice_is(text, WORDS[text.size == 4]))
        return (Slice){WORDS[text.size == 4], text.size};
    return without_zero_fraction(text, decimal);
}

Slice text_without_exponent(Slice text, Decimal decimal, Bytes *scratch)
{
    enum { MOST_DIGITS = 40 };
    const char *end = slice_end(text), *sign = end;
    while (sign > text.text && is_digit(sign[-1]))
        sign--;
    if (sign == end || end - sign > 3 || sign - text.text < 3 ||
        (sign[-1] != '+' && sign[-1] != '-') || (sign[-2] | 0x20) != 'e' || text.size > MOST_DIGITS)
        return text;
    long exponent = 0;
    for (const char *at = sign; at < end; at++)
        exponent = 10 * exponent + *at - '0';
    exponent = sign[-1] == '-' ? -exponent : exponent;

    char digits[2 * MOST_DIGITS + 2] = "-";
    size_t first = *text.text == '-', size = first;
    bool has_mark = false;
    for (const char *at = text.text + first; at < sign - 2; at++) {
        bool is_mark = *at == '.' || (*at == ',' && decimal == DECIMAL_COMMA);
        if (is_mark ? has_mark || at == text.text + first : !is_digit(*at))
            return text;
        exponent -= has_mark;
        has_mark |= is_mark;
        if (!is_mark && (size > first || *at != '0'))
            digits[size++] = *at;
    }
    if (size == first)
        return text.text[first] == '0' ? (Slice){text.text + first, 1} : text;
    for (; exponent < 0 && digits[size - 1] == '0'; exponent++)
        size--;
    if (exponent < 0 || exponent > MOST_DIGITS)
        return text;
    memset(digits + size, '0', (size_t)exponent);
    scratch->size = 0;
    bytes_append(scratch, digits, size + (size_t)exponent);
    return (Slice){scratch->data, scratch->size};
}
