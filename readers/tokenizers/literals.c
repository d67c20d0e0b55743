#include "readers/tokenizers/literals.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <stdlib.h>

void literals_add(Literals *literals, Slice text, Literal literal)
{
    if (!text.size)
        return;
    ARRAY_RESERVE(literals->items, literals->capacity, literals->count + 1);
    trie_set(&literals->trie, text, (uint32_t)literals->count);
    literals->items[literals->count++] = literal;
    literals->starts[(uint8_t)*text.text] = true;
}

void literals_free(Literals *literals)
{
    free(literals->items);
    trie_free(&literals->trie);
}

/* As \w in a regular expression. */
static bool is_in_word(Slice text, size_t at)
{
    enum { NON_JOINER = 0x200c, JOINER = 0x200d, CIRCLED_A = 0x24b6, CIRCLED_Z = 0x24e9 };
    int32_t code = unicode_take(text, &at);
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == NON_JOINER || code == JOINER ||
           (code >= CIRCLED_A && code <= CIRCLED_Z);
}

static bool is_whole_word(Slice text, size_t start, size_t end)
{
    if (end < text.size && is_in_word(text, end))
        return false;
    return !start || !is_in_word(text, unicode_previous(text, start));
}

/* The longest added token that starts at this byte, or NULL. */
static const Literal *literal_at(const Literals *literals, Slice text, size_t at, size_t *end)
{
    const Literal *found = NULL;
    for (uint32_t node = TRIE_ROOT; at < text.size;) {
        const TrieEdge *edge = trie_step(&literals->trie, node, unicode_take(text, &at));
        if (!(node = edge->child))
            break;
        if (edge->value != NO_TOKEN) {
            found = &literals->items[edge->value];
            *end = at;
        }
    }
    return found;
}

bool literals_find(const Literals *literals, Slice text, size_t start, LiteralMatch *match)
{
    for (size_t at = start, end; literals->count && at < text.size; at = end) {
        end = at + 1;
        if (!literals->starts[(uint8_t)text.text[at]])
            continue;
        const Literal *literal = literal_at(literals, text, at, &end);
        if (!literal || (literal->is_whole_word && !is_whole_word(text, at, end)))
            continue;
        *match = (LiteralMatch){
            literal->id, literal->strips_left ? unicode_skip_spaces_back(text, at, start) : at,
            literal->strips_right ? unicode_skip_spaces(text, end) : end};
        return true;
    }
    return false;
}
