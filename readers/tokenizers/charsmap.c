#include "readers/tokenizers/charsmap.h"

#include "pipeline/base/memory.h"

/* Hugging Face's tokenizers look up a grapheme of up to this many bytes as a whole, and a longer
 * one character by character. */
enum { LONGEST_WHOLE_GRAPHEME = 5, LONGEST_REPLACEMENT = 1024 };

typedef struct Charsmap {
    const uint32_t *units;
    size_t count;
    Slice replacements;
} Charsmap;

bool charsmap_is_whole(const Bytes *rules)
{
    const uint32_t *size = (const uint32_t *)rules->data;
    return rules->size >= sizeof *size && *size >= sizeof *size &&
           *size <= rules->size - sizeof *size;
}

static size_t children_of(uint32_t unit)
{
    return (size_t)(unit >> 10) << (unit & 1U << 9 ? 8 : 0);
}

/* The replacement of the shortest rule that the text starts with, or NULL. */
static inline const char *find_rule(const Charsmap *map, const char *text, size_t size)
{
    const uint32_t is_value = 1U << 31, has_value = 1U << 8;
    size_t node = children_of(map->units[0]);
    for (size_t i = 0; i < size && text[i]; i++) {
        node ^= (uint8_t)text[i];
        if (node >= map->count || (map->units[node] & (is_value | 0xff)) != (uint8_t)text[i])
            return NULL;
        uint32_t unit = map->units[node];
        node ^= children_of(unit);
        if (!(unit & has_value))
            continue;
        size_t start = node < map->count ? map->units[node] & ~is_value : SIZE_MAX;
        return start <= map->replacements.size ? map->replacements.text + start : NULL;
    }
    return NULL;
}

static size_t grapheme_end(Slice text, size_t start)
{
    size_t end = start;
    int32_t code = unicode_take(text, &end), state = 0;
    for (size_t next = end; next < text.size; end = next) {
        int32_t following = unicode_take(text, &next);
        if ((code | following) < 0x80 && code != '\r')
            break;
        if (utf8proc_grapheme_break_stateful(code, following, &state))
            break;
        code = following;
    }
    return end;
}

/* New and old characters are paired from the start. The last edit so far consumes the old ones that
 * are left over. If there is no edit yet they stay unconsumed, which shifts the text's offsets just
 * as Hugging Face's are shifted. */
static void replace(Slice old, const char *replacement, Edits *edits)
{
    Slice fresh = {replacement, strnlen(replacement, LONGEST_REPLACEMENT)};
    int32_t left = (int32_t)unicode_count(old.text, old.size);
    for (size_t at = 0; at<fresh.size; left -= left> 0)
        edits_add(edits, unicode_take(fresh, &at), left > 0);
    if (edits_count(edits))
        edits_items(edits)[edits_count(edits) - 1].consumed += left;
}

static bool has_match(const Charsmap *map, Slice text)
{
    for (size_t at = 0; at < text.size; at++)
        if (unicode_starts_character(text.text[at]) &&
            find_rule(map, text.text + at, MINIMUM(text.size - at, LONGEST_WHOLE_GRAPHEME)))
            return true;
    return false;
}

static void replace_characters(const Charsmap *map, Slice text, Edits *edits)
{
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        int32_t code = unicode_take(text, &end);
        const char *replacement = find_rule(map, text.text + start, end - start);
        if (replacement)
            replace((Slice){text.text + start, end - start}, replacement, edits);
        else
            edits_add(edits, code, 1);
    }
}

bool charsmap_apply(const Bytes *rules, Slice text, Edits *edits)
{
    const uint32_t *size = (const uint32_t *)rules->data;
    Charsmap map = {size + 1,
                    *size / sizeof *size,
                    {rules->data + sizeof *size + *size, rules->size - sizeof *size - *size}};
    if (!has_match(&map, text))
        return false;
    for (size_t start = 0, end; start < text.size; start = end) {
        end = grapheme_end(text, start);
        Slice grapheme = {text.text + start, end - start};
        const char *replacement = grapheme.size <= LONGEST_WHOLE_GRAPHEME
                                      ? find_rule(&map, grapheme.text, grapheme.size)
                                      : NULL;
        if (replacement)
            replace(grapheme, replacement, edits);
        else
            replace_characters(&map, grapheme, edits);
    }
    return true;
}
