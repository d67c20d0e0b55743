#include "readers/tokenizers/normal_forms.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/characters.h"

#include <stdlib.h>

enum { MOST_PARTS = 18, FIRST_MARK = 0x300, HANGUL_BEFORE_FINALS = 0x11a7 };

static int combining_class(int32_t code)
{
    int class = code < FIRST_MARK ? 0 : utf8proc_get_property(code)->combining_class;
    return class && character_has_newer_form(code) ? 0 : class;
}

static void decompose(NormalForm form, int32_t code, Edits *edits)
{
    int32_t parts[MOST_PARTS] = {code};
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form.is_compatible ? UTF8PROC_COMPAT : 0);
    utf8proc_ssize_t count =
        code < 0x80 ? 1 : utf8proc_decompose_char(code, parts, MOST_PARTS, options, &(int){0});
    if ((count == 1 && parts[0] == code) || character_has_newer_form(code)) {
        edits_add(edits, code, 1);
        return;
    }
    for (utf8proc_ssize_t i = 0; i < MINIMUM(count, MOST_PARTS); i++)
        edits_add(edits, parts[i], i == 0);
}

/* A stable counting sort by combining class, since a run of marks may be of any length. */
static void sort_marks(Edit *marks, size_t count)
{
    size_t starts[257] = {0};
    Edit *copy = memory_resize(NULL, count, sizeof *copy);
    memcpy(copy, marks, count * sizeof *copy);
    for (size_t i = 0; i < count; i++)
        starts[combining_class(copy[i].code) + 1]++;
    for (size_t i = 1; i < COUNT_OF(starts); i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        marks[starts[combining_class(copy[i].code)]++] = copy[i];
    free(copy);
}

static void order_marks(Edit *items, size_t count)
{
    for (size_t first = 0, end; first < count; first = end + 1) {
        bool is_sorted = true;
        int previous = 0;
        for (end = first; end < count && combining_class(items[end].code); end++) {
            is_sorted &= previous <= combining_class(items[end].code);
            previous = combining_class(items[end].code);
        }
        if (!is_sorted)
            sort_marks(items + first, end - first);
    }
}

/* The one character that stands for both, or 0. Some versions of utf8proc mistake U+11A7 for a
 * final consonant. */
static int32_t compose_pair(int32_t first, int32_t second)
{
    int32_t pair[] = {first, second};
    if (second < FIRST_MARK || second == HANGUL_BEFORE_FINALS ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1)
        return 0;
    return character_has_newer_form(pair[0]) ? 0 : pair[0];
}

/* Returns how many characters are left. */
static size_t compose(Edit *items, size_t count)
{
    size_t kept = 0;
    Edit *starter = NULL;
    for (size_t i = 0; i < count; i++) {
        int class = combining_class(items[i].code);
        bool may_join = starter && (starter == &items[kept - 1] ||
                                    combining_class(items[kept - 1].code) < class);
        int32_t both = may_join ? compose_pair(starter->code, items[i].code) : 0;
        if (both) {
            *starter = (Edit){both, starter->consumed + items[i].consumed};
            continue;
        }
        if (!class)
            starter = &items[kept];
        items[kept++] = items[i];
    }
    return kept;
}

bool normal_form_apply(NormalForm form, Slice text, Edits *edits)
{
    /* NFC changes nothing below U+0300, whose first byte is 0xcc. */
    uint8_t least = form.composes && !form.is_compatible ? 0xcc : 0x80;
    size_t plain = 0;
    while (plain < text.size && (uint8_t)text.text[plain] < least)
        plain++;
    if (plain == text.size)
        return false;
    for (size_t at = 0; at < text.size;)
        decompose(form, unicode_take(text, &at), edits);
    order_marks(edits_items(edits), edits_count(edits));
    if (form.composes)
        edits->storage.size = compose(edits_items(edits), edits_count(edits)) * sizeof(Edit);
    return true;
}
