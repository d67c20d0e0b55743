#include "readers/tokenizers/words.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/merges.h"
#include "readers/tokenizers/unicode.h"

#include <stdlib.h>

typedef struct Words {
    Tokenizer tokenizer;
    bool has_codes;
    Vocabulary symbols; /* as the codes spell them: a word's last ends in </w> */
    Merges merges;
} Words;

static Slice join(Bytes *scratch, Slice start, const char *ending, size_t size)
{
    scratch->size = 0;
    bytes_append(scratch, start.text, start.size);
    bytes_append(scratch, ending, size);
    return (Slice){scratch->data, scratch->size};
}

/* Applies the merges to a word. It leaves the symbols in scratch[0], with starts relative to the
 * word. */
static size_t split_word(const Words *self, Slice word, Tokens *tokens)
{
    Symbol *symbols = (Symbol *)bytes_reserve(&tokens->scratch[0], word.size * sizeof(Symbol));
    size_t count = 0;
    symbols[0].start = 0;
    for (size_t at = 0, start = 0; self->has_codes && at < word.size; start = at) {
        unicode_take(word, &at);
        Slice spelling = join(&tokens->scratch[1], (Slice){word.text + start, at - start}, "</w>",
                              at < word.size ? 0 : 4);
        symbols[count++] =
            (Symbol){.id = vocabulary_find(&self->symbols, spelling), .start = (uint32_t)start};
    }
    return self->has_codes ? merges_apply(&self->merges, symbols, count, &tokens->scratch[1]) : 1;
}

/* One piece of a word, spelled as in the dictionary. `end` is set to where it ends in the word. */
static Slice piece_of(Slice word, size_t index, size_t count, Tokens *tokens, size_t *end)
{
    const Symbol *symbol = (Symbol *)tokens->scratch[0].data + index;
    *end = index + 1 < count ? symbol[1].start : word.size;
    return join(&tokens->scratch[1], (Slice){word.text + symbol->start, *end - symbol->start}, "@@",
                index + 1 < count ? 2 : 0);
}

/* A word that is spelled like <s> or <e> is unknown, so that no text can end a sentence early. */
static void encode(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens)
{
    Slice rest = {text.text + start, text.size - start};
    for (Slice word; (word = unicode_next_word(&rest)).size;) {
        size_t count = split_word((const Words *)tokenizer, word, tokens),
               at = (size_t)(word.text - text.text);
        tokens_reserve(tokens, count);
        for (size_t i = 0, from = 0, end; i < count; i++, from = end) {
            uint32_t id = vocabulary_find(&tokenizer->ids, piece_of(word, i, count, tokens, &end));
            tokens->items[tokens->count++] = token_make(
                id == NO_TOKEN || id < WORD_UNKNOWN ? WORD_UNKNOWN : id, at + from, at + end);
        }
    }
}

static void close_words(Tokenizer *tokenizer)
{
    vocabulary_free(&((Words *)tokenizer)->symbols);
    merges_free(&((Words *)tokenizer)->merges);
}

static uint32_t number_symbol(Words *self, Slice spelling)
{
    uint32_t *id = vocabulary_add(&self->symbols, spelling);
    return *id == NO_TOKEN ? *id = (uint32_t)self->symbols.count : *id;
}

static bool read_codes(Words *self, Slice codes, Error *error)
{
    self->has_codes = codes.size;
    if (codes.size && !slice_is(slice_trim(slice_take(&codes, '\n')), "#version: 0.2"))
        return error_set(error, "the codes do not start with #version: 0.2");
    Bytes joined = {0};
    size_t number = 1;
    bool valid = true;
    for (Slice line, left, right; codes.size; number++) {
        line = slice_take(&codes, '\n'), left = unicode_next_word(&line),
        right = unicode_next_word(&line);
        if (!(valid = !left.size == !right.size))
            break;
        uint32_t first = number_symbol(self, left), second = number_symbol(self, right);
        merges_add(&self->merges, first, second,
                   number_symbol(self, join(&joined, left, right.text, right.size)));
    }
    bytes_free(&joined);
    return valid || error_set(error, "line %zu of the codes is not two symbols", number + 1);
}

Tokenizer *words_open(Slice dictionary, Slice codes, Error *error)
{
    Words *self = tokenizer_create(sizeof *self, encode, close_words);
    Tokenizer *tokenizer = &self->tokenizer;
    bool read = read_codes(self, codes, error);
    for (uint64_t id = 0; read && dictionary.size; id++) {
        Slice line = slice_take(&dictionary, '\n');
        read = tokenizer_add(tokenizer, unicode_next_word(&line), id, error);
    }
    tokenizer->opening = WORD_OPENING;
    tokenizer->closing = WORD_CLOSING;
    tokenizer->has_segments = true;
    if (read && (vocabulary_find_string(&tokenizer->ids, "<unk>") == WORD_UNKNOWN ||
                 error_set(error, "a dictionary starts with <s>, <e> and <unk>")))
        return tokenizer;
    tokenizer_close(tokenizer);
    return NULL;
}

void words_decode(const Tokenizer *tokenizer, const uint32_t *ids, size_t count, Bytes *out)
{
    for (size_t i = 0; i < count; i++) {
        const char *word =
            tokenizer->spellings.items[ids[i] < tokenizer->spellings.count ? ids[i] : WORD_UNKNOWN];
        size_t size = strlen(word);
        bool goes_on =
            ((const Words *)tokenizer)->has_codes && size > 2 && !strcmp(word + size - 2, "@@");
        bytes_append(out, word, goes_on ? size - 2 : size);
        bytes_append(out, " ", !goes_on && i + 1 < count);
    }
}

void words_count(Vocabulary *counts, Slice text, uint32_t times)
{
    for (Slice word; (word = unicode_next_word(&text)).size;) {
        uint32_t *count = vocabulary_add(counts, word);
        *count = (uint32_t)MINIMUM((*count == NO_TOKEN ? 0 : (uint64_t)*count) + times, INT32_MAX);
    }
}

void words_list(const Vocabulary *counts, Slice codes, size_t size, Bytes *dictionary)
{
    static const char SPECIALS[] = "<s>\n<e>\n<unk>\n";
    Error ignored;
    Tokenizer *cutter = words_open((Slice){SPECIALS, sizeof SPECIALS - 1}, codes, &ignored);
    Vocabulary pieces = {0};
    Tokens tokens = {0};
    for (const Entry *at = counts->entries; counts->count && at <= counts->entries + counts->mask;
         at++) {
        Slice word = at->head ? vocabulary_text(counts, at) : (Slice){0};
        for (size_t i = 0, end, count = word.size ? split_word((Words *)cutter, word, &tokens) : 0;
             i < count; i++)
            words_count(&pieces, piece_of(word, i, count, &tokens, &end), at->value);
    }
    bytes_print(dictionary, "%s", SPECIALS);
    Entry *ranked = vocabulary_rank(&pieces);
    for (size_t i = 0, written = SPECIAL_WORDS; i < pieces.count && written < size; i++) {
        Slice piece = vocabulary_text(&pieces, &ranked[i]);
        if (vocabulary_find(&cutter->ids, piece) == NO_TOKEN)
            bytes_append(dictionary, piece.text, piece.size), bytes_append(dictionary, "\n", 1),
                written++;
    }
    free(ranked);
    tokens_free(&tokens);
    vocabulary_free(&pieces);
    tokenizer_close(cutter);
}
