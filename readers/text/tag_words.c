#include "readers/text/tag_words.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/characters.h"

static int32_t character_at(Slice text, size_t at)
{
    return unicode_take(text, &at);
}

static size_t previous_start(Slice text, size_t at)
{
    do
        at--;
    while (at && !unicode_starts_character(text.text[at]));
    return at;
}

/* Thai and Lao, Myanmar, Khmer, and the kana. */
static bool is_unspaced(int32_t code)
{
    return (code >= 0xe00 && code <= 0xeff) || (code >= 0x1000 && code <= 0x109f) ||
           (code >= 0x1780 && code <= 0x17ff) || (code >= 0x3040 && code <= 0x30ff);
}

static bool stands_alone(int32_t code)
{
    return character_class(code) == CLASS_ALONE || character_is_ideograph(code);
}

/* Whether a token that starts at this byte starts another word than the one that ends at `end`. */
static bool is_word_start(Slice text, size_t end, size_t start, const char *spelling)
{
    if (start < end)
        return false;
    for (size_t at = end; at < start;)
        if (unicode_is_space(unicode_take(text, &at)))
            return true;
    if (!strncmp(spelling, "##", 2) && text.text[start] != '#')
        return false;
    int32_t before = character_at(text, previous_start(text, end)),
            first = character_at(text, start);
    return stands_alone(before) || stands_alone(first) || is_unspaced(before) || is_unspaced(first);
}

/* SentencePiece and byte-level BPE give the space before a word a token of its own, if no longer
 * token starts with both. That token is then the word's first. */
static bool is_space_token(const char *spelling)
{
    return !strcmp(spelling, "\u2581") || !strcmp(spelling, "\u0120");
}

bool tag_words_add_token(TaggedRanges *words, const Tokenizer *tokenizer, Slice text,
                         uint64_t token)
{
    const char *spelling = tokenizer->spellings.items[token_id(token)];
    size_t start = token_start(token), end = MINIMUM(token_end(token), text.size);
    for (size_t next = start; next < end && unicode_is_space(unicode_take(text, &next));)
        start = next;
    while (start < end && unicode_is_space(character_at(text, previous_start(text, end))))
        end = previous_start(text, end);

    TaggedRange *last = words->count ? &words->items[words->count - 1] : NULL;
    bool is_first;
    if (last && last->start == last->end)
        is_first = false;
    else if (start < end)
        is_first = !last || is_word_start(text, last->end, start, spelling);
    else
        is_first = is_space_token(spelling) && start < text.size && (!last || start >= last->end) &&
                   !unicode_is_space(character_at(text, start));
    if (is_first)
        tag_ranges_add(words, start, MAXIMUM(start, end));
    else if (last && start < end)
        last->end = MAXIMUM(last->end, (uint32_t)end);
    return is_first;
}
