#include "readers/tokenizers/pattern.h"

#include "readers/tokenizers/unicode.h"

static bool take_byte(Slice regex, size_t *at, char byte)
{
    bool found = *at < regex.size && regex.text[*at] == byte;
    *at += found;
    return found;
}

/* `reserved` are the characters that have a meaning of their own here. */
static bool take_member(Slice regex, size_t *at, const char *reserved, Alternative *alternative)
{
    static const char LETTERS[] = "nrtf", CONTROLS[] = "\n\r\t\f";
    bool is_escaped = take_byte(regex, at, '\\');
    if (*at == regex.size || !regex.text[*at] || alternative->listed_count == MOST_LISTED)
        return false;
    if (is_escaped && take_byte(regex, at, 's')) {
        alternative->has_spaces = true;
        return true;
    }
    const char *letter = is_escaped ? strchr(LETTERS, regex.text[*at]) : NULL;
    if (!is_escaped && strchr(reserved, regex.text[*at]))
        return false;
    int32_t code = unicode_take(regex, at);
    alternative->listed[alternative->listed_count++] = letter ? CONTROLS[letter - LETTERS] : code;
    return !is_escaped || letter || code == ' ' || unicode_is_ascii_punctuation(code);
}

static bool take_repetitions(Slice regex, size_t *at, Alternative *alternative)
{
    alternative->least = 1;
    alternative->most = take_byte(regex, at, '+') ? SIZE_MAX : 1;
    if (alternative->most > 1 || !take_byte(regex, at, '{'))
        return true;
    if (*at == regex.size || !is_digit(regex.text[*at]))
        return false;
    alternative->least = (size_t)(regex.text[(*at)++] - '0');
    alternative->most = SIZE_MAX;
    return alternative->least && take_byte(regex, at, ',') && take_byte(regex, at, '}');
}

static bool take_alternative(Slice regex, size_t *at, Alternative *alternative)
{
    if (!take_byte(regex, at, '['))
        return take_member(regex, at, "^$.|?*+(){}]", alternative) &&
               take_repetitions(regex, at, alternative);
    do {
        if (!take_member(regex, at, "^-[]&", alternative))
            return false;
    } while (!take_byte(regex, at, ']'));
    return take_repetitions(regex, at, alternative);
}

bool pattern_parse_regex(Pattern *pattern, Slice regex)
{
    size_t at = 0;
    do {
        if (pattern->count == MOST_ALTERNATIVES ||
            !take_alternative(regex, &at, &pattern->alternatives[pattern->count++]))
            return false;
    } while (take_byte(regex, &at, '|'));
    return at == regex.size;
}

static bool is_member(const Alternative *alternative, int32_t code)
{
    for (size_t i = 0; i < alternative->listed_count; i++)
        if (alternative->listed[i] == code)
            return true;
    return alternative->has_spaces && unicode_is_space(code);
}

size_t pattern_match(const Pattern *pattern, Slice text, size_t start)
{
    const Bytes *string = &pattern->string;
    if (string->size && string->size <= text.size - start &&
        !memcmp(text.text + start, string->data, string->size))
        return start + string->size;
    for (size_t i = 0; i < pattern->count; i++) {
        const Alternative *alternative = &pattern->alternatives[i];
        size_t end = start, count = 0;
        for (size_t next = start; count < alternative->most && next < text.size &&
                                  is_member(alternative, unicode_take(text, &next));
             count++)
            end = next;
        if (count >= alternative->least)
            return end;
    }
    return start;
}
