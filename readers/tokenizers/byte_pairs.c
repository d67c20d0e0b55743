#include "readers/tokenizers/byte_pairs.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/merges.h"
#include "readers/tokenizers/unicode.h"

typedef struct BytePairs {
    Tokenizer tokenizer;
    Merges merges;
    uint32_t bytes[256]; /* their ids */
    bool adds_space;     /* before a text that starts without one */
    Bytes joined;
} BytePairs;

typedef enum CharacterClass {
    CHARACTER_LETTER,
    CHARACTER_NUMBER,
    CHARACTER_SPACE,
    CHARACTER_OTHER
} CharacterClass;

static CharacterClass take_class(Slice text, size_t *at)
{
    int32_t code = unicode_take(text, at);
    if ((code | 0x20) >= 'a' && (code | 0x20) <= 'z')
        return CHARACTER_LETTER;
    return unicode_is_space(code)    ? CHARACTER_SPACE
           : unicode_is_letter(code) ? CHARACTER_LETTER
           : unicode_is_number(code) ? CHARACTER_NUMBER
                                     : CHARACTER_OTHER;
}

static size_t contraction_size(Slice text, size_t at)
{
    static const char *const ENDINGS[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; text.text[at] == '\'' && i < COUNT_OF(ENDINGS); i++)
        if (strlen(ENDINGS[i]) <= text.size - at &&
            !memcmp(text.text + at, ENDINGS[i], strlen(ENDINGS[i])))
            return strlen(ENDINGS[i]);
    return 0;
}

/* A word is a contraction, or a run of one character class after at most one space. The last space
 * of a run of spaces belongs to the next word. With `is_spaced`, the text is read as if a space
 * came before it. */
static size_t find_word_end(Slice text, size_t start, bool is_spaced)
{
    if (!is_spaced && contraction_size(text, start))
        return start + contraction_size(text, start);
    size_t end = start, last = start;
    CharacterClass kind = take_class(text, &end);
    if (!is_spaced && text.text[start] == ' ' && end < text.size)
        last = end, kind = take_class(text, &end);
    for (size_t next = end; next < text.size && take_class(text, &next) == kind; end = next)
        last = end;
    return kind == CHARACTER_SPACE && end < text.size && (last > start || is_spaced) ? last : end;
}

/* A token that covers part of a character gets the offsets of the whole character. */
static uint64_t place_token(const BytePairs *self, Slice text, uint32_t id, size_t start,
                            size_t end)
{
    enum {
        MOST_FOLLOWING = 3
    }; /* bytes after a character's first; damaged text may have any number */
    while (self->tokenizer.trims_offsets && start < end && text.text[start] == ' ')
        start++;
    while (self->tokenizer.trims_offsets && start < end && text.text[end - 1] == ' ')
        end--;
    for (int i = 0;
         i < MOST_FOLLOWING && start && start < end && !unicode_starts_character(text.text[start]);
         i++)
        start--;
    for (int i = 0;
         i < MOST_FOLLOWING && end < text.size && !unicode_starts_character(text.text[end]); i++)
        end++;
    return token_make(id, start, end);
}

static void encode(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens)
{
    const BytePairs *self = (const BytePairs *)tokenizer;
    bool is_spaced = self->adds_space && start < text.size && text.text[start] != ' ';
    for (size_t end; start < text.size; start = end, is_spaced = false) {
        end = find_word_end(text, start, is_spaced);
        size_t count = is_spaced;
        Symbol *symbols =
            (Symbol *)bytes_reserve(&tokens->scratch[0], (end - start + 1) * sizeof(Symbol));
        symbols[0] = (Symbol){.id = self->bytes[' '], .start = (uint32_t)start};
        for (size_t at = start; at < end; at++)
            if (self->bytes[(uint8_t)text.text[at]] != NO_TOKEN)
                symbols[count++] =
                    (Symbol){.id = self->bytes[(uint8_t)text.text[at]], .start = (uint32_t)at};
        if (count)
            count = merges_apply(&self->merges, symbols, count, &tokens->scratch[1]);
        tokens_reserve(tokens, count);
        for (size_t i = 0; i < count; i++)
            tokens->items[tokens->count++] =
                place_token(self, text, symbols[i].id, symbols[i].start,
                            i + 1 < count ? symbols[i + 1].start : end);
    }
}

static void close_byte_pairs(Tokenizer *tokenizer)
{
    merges_free(&((BytePairs *)tokenizer)->merges);
    bytes_free(&((BytePairs *)tokenizer)->joined);
}

Tokenizer *byte_pairs_create(void)
{
    return tokenizer_create(sizeof(BytePairs), encode, close_byte_pairs);
}

bool byte_pairs_add_merge(Tokenizer *tokenizer, Slice left, Slice right, Error *error)
{
    BytePairs *self = (BytePairs *)tokenizer;
    Bytes *joined = &self->joined;
    joined->size = 0;
    bytes_append(joined, left.text, left.size);
    bytes_append(joined, right.text, right.size);
    uint32_t first = vocabulary_find(&tokenizer->ids, (Slice){joined->data, left.size});
    uint32_t second =
        vocabulary_find(&tokenizer->ids, (Slice){joined->data + left.size, right.size});
    uint32_t both = vocabulary_find(&tokenizer->ids, (Slice){joined->data, joined->size});
    if (first == NO_TOKEN || second == NO_TOKEN || both == NO_TOKEN)
        return error_set(
            error, "the merge that gives \"%.60s\" uses a token that is not in the vocabulary",
            joined->data);
    merges_add(&self->merges, first, second, both);
    return true;
}

/* In the vocabulary, a printable byte is spelled as itself, and the others as the characters from
 * U+0100 on. ModernBERT's has none for the bytes that UTF-8 never uses, and those are skipped. */
bool byte_pairs_finish(Tokenizer *tokenizer, bool adds_space, Error *error)
{
    BytePairs *self = (BytePairs *)tokenizer;
    self->adds_space = adds_space;
    for (int32_t byte = 0, spare = 0x100; byte < 256; byte++) {
        char spelling[5] = "";
        bool prints = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        utf8proc_encode_char(prints ? byte : spare++, (uint8_t *)spelling);
        self->bytes[byte] = vocabulary_find_string(&tokenizer->ids, spelling);
        bool is_in_utf8 = byte != 0xc0 && byte != 0xc1 && byte < 0xf5;
        if (self->bytes[byte] == NO_TOKEN && is_in_utf8)
            return error_set(error, "the vocabulary has no token for the byte %d", byte);
    }
    return true;
}
