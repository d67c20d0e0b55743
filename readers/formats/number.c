#include "readers/formats/number.h"

#include <float.h>

enum { EXACT_POWERS = 22, LONGEST = 128 };

/* A few roundings in double leave an error far below a float's last place. */
static double scale(double value, long exponent)
{
    static const double POWERS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    for (; exponent > EXACT_POWERS; exponent -= EXACT_POWERS)
        value *= POWERS[EXACT_POWERS];
    for (; exponent < -EXACT_POWERS; exponent += EXACT_POWERS)
        value /= POWERS[EXACT_POWERS];
    return exponent < 0 ? value / POWERS[-exponent] : value * POWERS[exponent];
}

static bool take_sign(const char **at, const char *end)
{
    bool negative = *at < end && **at == '-';
    *at += negative || (*at < end && **at == '+');
    return negative;
}

bool number_parse(Slice text, float *number)
{
    const int64_t full = 100000000000000000;
    const char *at = text.text, *end = slice_end(text);
    bool negative = take_sign(&at, end);
    int64_t digits = 0;
    long exponent = 0, count = 0;
    for (; at < end && is_digit(*at); at++, count++) {
        exponent += digits >= full;
        digits = digits < full ? digits * 10 + (*at - '0') : digits;
    }
    if (at < end && *at == '.')
        for (at++; at < end && is_digit(*at); at++, count++) {
            exponent -= digits < full;
            digits = digits < full ? digits * 10 + (*at - '0') : digits;
        }
    if (end - at >= 2 && (*at | 0x20) == 'e') {
        at++;
        bool down = take_sign(&at, end);
        long written = 0;
        count *= at < end;
        for (; at < end && is_digit(*at); at++)
            written = written < 10000 ? written * 10 + (*at - '0') : written;
        exponent += down ? -written : written;
    }
    double value = scale((double)digits, exponent);
    if (!count || at < end || value > FLT_MAX * (1 + 0x1p-25))
        return false;
    *number = (float)(negative ? -value : value);
    return true;
}

/* The length of a separator of thousands: the other mark, an apostrophe or some space. */
static size_t separator_size(const char *at, const char *end, char mark)
{
    if (*at == (mark == '.' ? ',' : '.') || *at == '\'' || *at == ' ' || *at == '\xa0')
        return 1;
    if (end - at >= 2 && !memcmp(at, "\xc2\xa0", 2))
        return 2;
    return end - at >= 3 && !memcmp(at, "\xe2\x80\xaf", 3) ? 3 : 0;
}

static bool parse_with_mark(Slice text, char mark, float *number)
{
    char plain[LONGEST];
    size_t size = 0, group = 0, groups = 0;
    const char *at = text.text, *end = slice_end(text);
    if (text.size >= sizeof plain)
        return false;
    bool negative = end - at > 3 && !memcmp(at, "\xe2\x88\x92", 3); /* U+2212, the minus sign */
    at += negative ? 3 : 0;
    if (negative || take_sign(&at, end))
        plain[size++] = '-';

    for (size_t skip; at < end; at += skip) {
        skip = 1;
        if (is_digit(*at)) {
            plain[size++] = *at;
            group++;
            continue;
        }
        if (!(skip = separator_size(at, end, mark)))
            break;
        if (groups++ ? group != 3 : !group || group > 3 || plain[size - group] == '0')
            return false;
        group = 0;
    }
    if ((groups && group != 3) || (at < end && (*at == '-' || *at == '+')))
        return false;
    for (; at < end; at++)
        plain[size++] = (char)(*at == mark ? '.' : *at == '.' ? ',' : *at);
    return number_parse((Slice){plain, size}, number);
}

Decimal number_decimal_mark(Slice text)
{
    float unused;
    bool point = parse_with_mark(text, '.', &unused), comma = parse_with_mark(text, ',', &unused);
    return point == comma ? DECIMAL_UNKNOWN : point ? DECIMAL_POINT : DECIMAL_COMMA;
}

bool number_parse_local(Slice text, Decimal decimal, float *number)
{
    float by_point = 0, by_comma = 0;
    bool point = number_parse(text, &by_point) || parse_with_mark(text, '.', &by_point);
    bool comma = parse_with_mark(text, ',', &by_comma);
    bool prefers_comma =
        comma && (decimal == DECIMAL_COMMA || (decimal == DECIMAL_COMMA_LIKELY && !point));
    bool is_in_doubt = point && comma && by_point != by_comma &&
                       (decimal == DECIMAL_COMMA_LIKELY ||
                        (decimal == DECIMAL_UNKNOWN && memchr(text.text, ',', text.size)));
    if (!prefers_comma && (!point || is_in_doubt))
        return false;
    *number = prefers_comma ? by_comma : by_point;
    return true;
}

/* Removes the sign from either end of the text. */
static bool strip_sign(Slice *text, const char *sign)
{
    size_t size = strlen(sign);
    if (text->size <= size)
        return false;
    bool is_first = !memcmp(text->text, sign, size);
    if (!is_first && memcmp(slice_end(*text) - size, sign, size) != 0)
        return false;
    *text = (Slice){text->text + (is_first ? size : 0), text->size - size};
    return true;
}

bool number_parse_formatted(Slice text, Decimal decimal, float *number)
{
    static const char *const UNITS[] = {"%", "$", "€", "£", "¥"};
    bool is_negative = text.size && *text.text == '-';
    text = (Slice){text.text + is_negative, text.size - is_negative};
    for (size_t i = 0; i < sizeof UNITS / sizeof *UNITS; i++) {
        if (!strip_sign(&text, UNITS[i]))
            continue;
        strip_sign(&text, "\xc2\xa0");
        if (!number_parse_local(slice_trim(text), decimal, number))
            return false;
        *number /= (is_negative ? -1.0F : 1.0F) * (i ? 1.0F : 100.0F);
        return true;
    }
    return false;
}

bool number_is_undefined(Slice text)
{
    static const char *const WORDS[] = {"inf",   "infinity", "∞",     "nan",    "#DIV/0!",
                                        "#NUM!", "#VALUE!",  "#REF!", "#NAME?", "#NULL!"};
    size_t sign = text.size && (*text.text == '-' || *text.text == '+');
    for (size_t i = 0; i < sizeof WORDS / sizeof *WORDS; i++)
        if (slice_is((Slice){text.text + sign, text.size - sign}, WORDS[i]))
            return true;
    return false;
}
