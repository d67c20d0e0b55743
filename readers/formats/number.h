/* Parses numbers. The results are the same in every locale and on every machine. */
#pragma once

#include "readers/formats/scan.h"

#include <math.h>

/* What is known of an input's decimal mark. */
typedef enum Decimal {
    DECIMAL_UNKNOWN,      /* a point; a comma is refused wherever it could be the decimal mark */
    DECIMAL_COMMA_LIKELY, /* either; only spellings such as 1,234 and 1.234 are refused */
    DECIMAL_POINT,
    DECIMAL_COMMA,
} Decimal;

/* A sign, digits with a point, and an exponent. It must be finite as a float. */
bool number_parse(Slice text, float *number);

/* Also takes the decimal comma and thousands separators, as far as `decimal` allows. */
bool number_parse_local(Slice text, Decimal decimal, float *number);

/* As number_parse_local, for a number that a spreadsheet shows as 12% or $1,200.50. */
bool number_parse_formatted(Slice text, Decimal decimal, float *number);

/* Whether the text is the result of a failed calculation, such as inf or Excel's #DIV/0!. */
bool number_is_undefined(Slice text);

/* The decimal mark that this spelling proves, if it proves one. */
Decimal number_decimal_mark(Slice text);

/* The fast path, with no branch on the length: a whole number of up to 8 bytes, or empty text,
 * which gives NaN. Returns false for anything else. */
static inline bool number_parse_short(Slice text, float *number)
{
    static const float SIGNS[] = {NAN, 1, 1, 1, 1, 1, 1, 1, 1};
    if (!LIKELY(text.size <= 8))
        return false;
    float sign = SIGNS[text.size];
    if (!LIKELY(*text.text != '-') && text.size > 1)
        sign = -1, text.text++, text.size--;
    uint64_t digits = (scan_word(text.text, 8) ^ EACH_BYTE('0')) & scan_mask(text.size);
    if (!LIKELY(!(((digits + EACH_BYTE(0x76)) | digits) & EACH_BYTE(0x80))))
        return false;

    /* Pad with leading zeros, then join neighbours into pairs, fours and the whole. */
    digits <<= (64 - 8 * text.size) & 63;
    digits = (digits * (10 << 8 | 1) >> 8) & 0x00ff00ff00ff00ffU;
    digits = (digits * (100 << 16 | 1) >> 16) & 0x0000ffff0000ffffU;
    *number = (float)(int32_t)(digits * ((uint64_t)10000 << 32 | 1) >> 32) * sign;
    return true;
}
