#include "readers/formats/lists.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

static bool is_space(char byte)
{
    return is_blank(byte) || byte == '\n';
}

static bool is_quote(char byte)
{
    return byte == '\'' || byte == '"';
}

static Slice trim_spaces(Slice text)
{
    while (text.size && is_space(*text.text))
        text = (Slice){text.text + 1, text.size - 1};
    while (text.size && is_space(slice_end(text)[-1]))
        text.size--;
    return text;
}

static bool has_prefix(Slice text, Slice prefix)
{
    return prefix.size && text.size >= prefix.size && !memcmp(text.text, prefix.text, prefix.size);
}

static bool take_hex(const char **at, const char *end, size_t count, uint32_t *code)
{
    char digits[9] = {0};
    if ((size_t)(end - *at) < count ||
        strspn(memcpy(digits, *at, count), "0123456789abcdefABCDEF") < count)
        return false;
    *code = (uint32_t)strtoul(digits, NULL, 16);
    *at += count;
    return *code <= 0x10ffff;
}

/* `at` is after the backslash. An unknown escape keeps its backslash, as in Python. */
static const char *append_escape(Bytes *out, const char *at, const char *end)
{
    static const char WRITTEN[] = "\\'\"/nrtbf", MEANT[] = "\\'\"/\n\r\t\b\f";
    const char *simple = *at ? strchr(WRITTEN, *at) : NULL, *after = at + 1;
    if (simple) {
        bytes_append(out, &MEANT[simple - WRITTEN], 1);
        return after;
    }
    unsigned digits = 2U * (*at == 'x') + 4U * (*at == 'u') + 8U * (*at == 'U');
    uint32_t code, low;
    if (!digits || !take_hex(&after, end, digits, &code)) {
        bytes_append(out, "\\", 1);
        return at;
    }
    const char *second = after + 2;
    if (code >> 10 == 0xd800 >> 10 && end - after >= 6 && !memcmp(after, "\\u", 2) &&
        take_hex(&second, end, 4, &low) && low >> 10 == 0xdc00 >> 10) {
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
        after = second;
    }
    bytes_append_code_point(out, code);
    return after;
}

bool string_literal_take(Slice *rest, Slice *string, Bytes *scratch)
{
    const char *at = rest->text + 1, *end = slice_end(*rest);
    scratch->size = 0;
    for (bool is_escaped = false;; is_escaped = true) {
        const char *stop = scan_for(at, end, *rest->text, '\\');
        if (stop == end || (*stop == '\\' && stop + 1 == end))
            return false;
        *string = slice_between(at, stop);
        if (is_escaped || *stop == '\\') {
            bytes_append(scratch, string->text, string->size);
            *string = (Slice){scratch->data, scratch->size};
        }
        if (*stop != '\\') {
            *rest = slice_between(stop + 1, end);
            return true;
        }
        at = append_escape(scratch, stop + 1, end);
    }
}

/* Whether the bracket that opens the text is closed before its last byte, as in [a]|[b]. After a
 * quote the bracket may be part of a string, so the separator and another bracket must follow. */
static bool closes_early(Slice text, char closing, Slice separator)
{
    size_t depth = 0;
    bool has_quote = false;
    for (size_t i = 0; i + 1 < text.size; i++) {
        has_quote |= is_quote(text.text[i]);
        if (has_quote && !separator.size)
            return false;
        depth += text.text[i] == *text.text;
        if (text.text[i] != closing || --depth)
            continue;
        Slice rest = slice_between(text.text + i + 1, slice_end(text) - 1);
        return !has_quote ||
               (has_prefix(rest, separator) && rest.text[separator.size] == *text.text);
    }
    return false;
}

static bool strip_brackets(Slice *text, const char pair[2], Slice separator)
{
    if (text->size < 2 || *text->text != pair[0] || slice_end(*text)[-1] != pair[1] ||
        closes_early(*text, pair[1], separator))
        return false;
    *text = (Slice){text->text + 1, text->size - 2};
    return true;
}

/* Strips a call such as c(a, b) or array([a, b], dtype=object) down to its items. */
static bool strip_call(Slice *text)
{
    static const char *const NAMES[] = {"c",       "list",         "set",       "array",
                                        "tensor",  "WrappedArray", "ArraySeq",  "frozenset",
                                        "integer", "numeric",      "character", "logical"};
    enum { FIRST_EMPTY_VECTOR = 8 }; /* R prints an empty vector as character(0) */
    Slice name = *text, inside;
    if (slice_end(name)[-1] != ')' || !slice_cut(&name, '(', &inside))
        return false;
    inside.size--;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (!slice_is(name, NAMES[i]) || (i >= FIRST_EMPTY_VECTOR && !slice_is(inside, "0")))
            continue;
        const char *last =
            inside.size && *inside.text == '[' ? memrchr(inside.text, ']', inside.size) : NULL;
        *text = last ? slice_between(inside.text + 1, last) : inside;
        strip_brackets(text, "{}", (Slice){0});
        text->size = i >= FIRST_EMPTY_VECTOR ? 0 : text->size;
        return true;
    }
    return false;
}

static bool has_comma(Slice text)
{
    return memchr(text.text, ',', text.size);
}

/* Python quotes every string, and puts a space after each comma. */
static bool is_python_set(Slice items)
{
    if (!items.size || !is_quote(*items.text))
        return has_prefix(items, (Slice){"np.", 3});
    return !has_comma(items) || memmem(items.text, items.size, "', ", 3) ||
           memmem(items.text, items.size, "\", ", 3) ||
           (*items.text == '\'' && slice_end(items)[-1] == '\'');
}

static void open_version_1(ListReader *list)
{
    Slice cell = list->rest;
    if (list->separator.size || cell.size < 2 || *cell.text != '[' || slice_end(cell)[-1] != ']')
        return;
    list->rest = cell = (Slice){cell.text + 1, cell.size - 2};
    if (has_comma(cell) || scan_for(cell.text, slice_end(cell), '\'', '"') < slice_end(cell)) {
        list->separator = (Slice){",", 1};
        list->is_bracketed = true;
    }
}

ListReader list_open(Slice cell, const char *separator, bool is_version_1, Bytes *scratch)
{
    ListReader list = {.rest = slice_trim(cell),
                       .separator = {separator, separator ? strlen(separator) : 0},
                       .is_version_1 = is_version_1,
                       .scratch = scratch};
    if (is_version_1) {
        open_version_1(&list);
        return list;
    }
    if (!list.rest.size)
        return list;
    bool is_set = strip_brackets(&list.rest, "{}", list.separator);
    bool may_be_tuple =
        (!separator || !strcmp(separator, ",")) && (list.rest.size == 2 || has_comma(list.rest));
    list.is_bracketed = is_set || strip_brackets(&list.rest, "[]", list.separator) ||
                        strip_call(&list.rest) ||
                        (may_be_tuple && strip_brackets(&list.rest, "()", list.separator));
    list.is_postgres = is_set && !is_python_set(list.rest);
    if (list.is_bracketed && !separator && (is_set || has_comma(list.rest)))
        list.separator = (Slice){",", 1};
    return list;
}

/* Takes the text up to the next separator, and drops that. */
static Slice take_plain(ListReader *list)
{
    Slice item = list->rest;
    const char *found =
        list->separator.size == 1
            ? scan_for(item.text, slice_end(item), *list->separator.text, *list->separator.text)
            : memmem(item.text, item.size, list->separator.text, list->separator.size);
    if (!found || found == slice_end(item)) {
        list->rest = (Slice){0};
        return item;
    }
    list->rest = slice_between(found + list->separator.size, slice_end(item));
    return slice_between(item.text, found);
}

static Slice take_word(ListReader *list)
{
    if (list->is_version_1)
        return slice_next_token(&list->rest);
    const char *at = list->rest.text, *end = slice_end(list->rest);
    while (at < end && is_space(*at))
        at++;
    const char *stop = at;
    while (stop < end && (*stop > ' ' || !is_space(*stop)))
        stop++;
    list->rest = slice_between(stop, end);
    return slice_between(at, stop);
}

/* False if the quote is part of an item's text, as in ['tis, true]. */
static bool take_quoted(ListReader *list, Slice *item)
{
    Slice rest = list->rest;
    if (list->is_postgres && rest.size && *rest.text == '\'')
        return false;
    if (!rest.size || !is_quote(*rest.text) || !string_literal_take(&rest, item, list->scratch))
        return false;
    const char *at = rest.text, *end = slice_end(rest);
    while (at < end && (*at == ')' || *at == ']' || *at == '}' || is_space(*at)))
        at++;
    Slice after = slice_between(at, end);
    size_t skipped =
        has_prefix(after, list->separator) ? list->separator.size : at < end && *at == ',';
    if (!skipped && after.size &&
        (at == rest.text || !(is_quote(*at) || *at == '[' || *at == '.' || *at == 'N')))
        return false;
    list->rest = slice_between(at + skipped, end);
    return true;
}

/* Skips the brackets of nested lists and the np.int64( of NumPy's scalars. */
static void skip_openings(ListReader *list)
{
    for (;; list->depth++) {
        Slice rest = list->rest = trim_spaces(list->rest), name = rest, inside;
        if (rest.size && ((*rest.text == '[' && !list->is_postgres) || *rest.text == '{'))
            list->rest = (Slice){rest.text + 1, rest.size - 1};
        else if (has_prefix(rest, (Slice){"np.", 3}) && slice_cut(&name, '(', &inside) &&
                 name.size < 16)
            list->rest = inside;
        else
            return;
    }
}

static bool next_bracketed(ListReader *list, Slice *item)
{
    skip_openings(list);
    if (!list->rest.size)
        return false;
    if (take_quoted(list, item))
        return true;
    bool is_ellipsis =
        has_prefix(list->rest, (Slice){"... ", 4}) || has_prefix(list->rest, (Slice){"...,", 4});
    list->is_abbreviated |= is_ellipsis;
    *item = trim_spaces(list->separator.size ? take_plain(list) : take_word(list));
    for (; list->depth && item->size && strchr(")]}", slice_end(*item)[-1]); list->depth--)
        *item = trim_spaces((Slice){item->text, item->size - 1});
    return true;
}

bool list_next(ListReader *list, Slice *item)
{
    if (!list->rest.text)
        return false;
    if (list->is_bracketed && !list->is_version_1)
        return next_bracketed(list, item);
    if (!list->separator.size)
        return (*item = take_word(list)).size > 0;
    *item = take_plain(list);
    if (!list->is_bracketed)
        return true;
    *item = slice_trim(*item);
    if (item->size >= 2 && is_quote(*item->text) && slice_end(*item)[-1] == *item->text)
        *item = (Slice){item->text + 1, item->size - 2};
    return true;
}
