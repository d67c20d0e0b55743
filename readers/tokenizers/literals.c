#include "readers/tokenizers/literals.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <ctype.h>
#include <stdlib.h>

static int32_t lower_ascii(int32_t code)
{
    return code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code;
}

static void add_lowered(Literals *literals, Slice text)
{
    Bytes lowered = {0};
    bytes_append(&lowered, text.text, text.size);
    for (size_t i = 0; i < lowered.size; i++)
        lowered.data[i] = (char)lower_ascii(lowered.data[i]);
    trie_set(&literals->lowered, (Slice){lowered.data, lowered.size}, (uint32_t)literals->count);
    literals->starts[(uint8_t)*lowered.data] = true;
    literals->starts[toupper((uint8_t)*lowered.data)] = true;
    bytes_free(&lowered);
}

void literals_add(Literals *literals, Slice text, Literal literal)
{
    if (!text.size)
        return;
    ARRAY_RESERVE(literals->items, literals->capacity, literals->count + 1);
    trie_set(&literals->trie, text, (uint32_t)literals->count);
    if (literal.ignores_case)
        add_lowered(literals, text);
    literals->items[literals->count++] = literal;
    literals->starts[(uint8_t)*text.text] = true;
}

void literals_free(Literals *literals)
{
    free(literals->items);
    trie_free(&literals->trie);
    trie_free(&literals->lowered);
}

/* As \w in a regular expression. */
static bool is_in_word(const Literal *literal, Slice text, size_t at)
{
    enum { NON_JOINER = 0x200c, JOINER = 0x200d, CIRCLED_A = 0x24b6, CIRCLED_Z = 0x24e9 };
    int32_t code = unicode_take(text, &at);
    if (code >= 0x80 && literal->has_ascii_words)
        return false;
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == NON_JOINER || code == JOINER ||
           (code >= CIRCLED_A && code <= CIRCLED_Z);
}

static bool is_whole_word(const Literal *literal, Slice text, size_t start, size_t end)
{
    if (end < text.size && is_in_word(literal, text, end))
        return false;
    return !start || !is_in_word(literal, text, unicode_previous(text, start));
}

/* The longest added token that starts at this byte, or NULL. */
static const Literal *literal_at(const Literals *literals, Slice text, size_t start, size_t *end)
{
    const Literal *found = NULL;
    for (int lowers = 0; lowers <= (literals->lowered.count > 0); lowers++) {
        const Trie *trie = lowers ? &literals->lowered : &literals->trie;
        size_t at = start;
        for (uint32_t node = TRIE_ROOT; at < text.size;) {
            int32_t code = unicode_take(text, &at);
            const TrieEdge *edge = trie_step(trie, node, lowers ? lower_ascii(code) : code);
            if (!(node = edge->child))
                break;
            if (edge->value != NO_TOKEN && (!found || at > *end)) {
                found = &literals->items[edge->value];
                *end = at;
            }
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
        if (!literal || (literal->is_whole_word && !is_whole_word(literal, text, at, end)))
            continue;
        *match = (LiteralMatch){
            literal->id, literal->strips_left ? unicode_skip_spaces_back(text, at, start) : at,
            literal->strips_right ? unicode_skip_spaces(text, end) : end};
        return true;
    }
    return false;
}
