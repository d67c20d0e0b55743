/* Iteration over UTF-8, and the character classes that several tokenizers need. */
#pragma once

#include "pipeline/base/utf8.h"
#include "readers/formats/scan.h"

enum { REPLACEMENT_CHARACTER = 0xfffd };

/* Decodes the character at text.text[*at], and advances `at`. An invalid byte gives U+FFFD. */
static inline int32_t unicode_take(Slice text, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)text.text + *at;
    int32_t code = *bytes;
    if (code < 0x80)
        return ++*at, code;
    utf8proc_ssize_t size = utf8_decode(bytes, text.size - *at, &code);
    *at += size > 0 ? (size_t)size : 1;
    return size > 0 ? code : REPLACEMENT_CHARACTER;
}

static inline bool unicode_starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

static inline size_t unicode_count(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += unicode_starts_character(text[i]);
    return count;
}

/* Unicode's White_Space. */
static inline bool unicode_is_space(int32_t code)
{
    if (code < 0x85)
        return code == ' ' || (code >= '\t' && code <= '\r');
    return code == 0x85 || code == 0xa0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200a) ||
           code == 0x2028 || code == 0x2029 || code == 0x202f || code == 0x205f || code == 0x3000;
}

/* The start of the character before byte `at`, which is not 0. */
static inline size_t unicode_previous(Slice text, size_t at)
{
    size_t start = at - 1;
    while (start && at - start < 4 && !unicode_starts_character(text.text[start]))
        start--;
    size_t end = start;
    unicode_take(text, &end);
    return end == at ? start : at - 1;
}

static inline size_t unicode_skip_spaces(Slice text, size_t at)
{
    for (size_t next = at; next < text.size && unicode_is_space(unicode_take(text, &next));)
        at = next;
    return at;
}

/* Goes back over spaces, but not past `limit`. */
static inline size_t unicode_skip_spaces_back(Slice text, size_t at, size_t limit)
{
    while (at > limit) {
        size_t before = unicode_previous(text, at);
        if (before < limit || !unicode_is_space(unicode_take(text, &(size_t){before})))
            break;
        at = before;
    }
    return at;
}

static inline bool unicode_is_letter(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

static inline bool unicode_is_number(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

static inline bool unicode_is_ascii_punctuation(int32_t code)
{
    return code > ' ' && code < 0x7f && !is_digit((char)code) &&
           ((code | 0x20) < 'a' || (code | 0x20) > 'z');
}

/* Takes the next run of characters that are not spaces, as Python's split does. Empty at the
 * end. */
static inline Slice unicode_next_word(Slice *rest)
{
    size_t start = 0, end = 0;
    for (size_t at = 0; at < rest->size; end = at) {
        int32_t code = unicode_take(*rest, &at);
        bool is_space = unicode_is_space(code) || (code >= 0x1c && code <= 0x1f);
        if (is_space && start < end)
            break;
        start = is_space ? at : start;
    }
    Slice word = {rest->text + start, end - start};
    *rest = (Slice){rest->text + end, rest->size - end};
    return word;
}
