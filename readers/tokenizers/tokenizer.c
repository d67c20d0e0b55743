#include "readers/tokenizers/tokenizer.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <stdlib.h>

void tokens_reserve(Tokens *tokens, size_t more)
{
    ARRAY_RESERVE(tokens->items, tokens->capacity, tokens->count + more);
}

void tokens_free(Tokens *tokens)
{
    free(tokens->items);
    for (size_t i = 0; i < COUNT_OF(tokens->scratch); i++)
        bytes_free(&tokens->scratch[i]);
    normalizer_scratch_free(&tokens->normalizing);
}

void *tokenizer_create(size_t size, __typeof__(((Tokenizer *)0)->encode) encode,
                       void (*close)(Tokenizer *))
{
    Tokenizer *tokenizer = memory_allocate(1, size);
    tokenizer->encode = encode;
    tokenizer->close = close;
    return tokenizer;
}

void tokenizer_close(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    tokenizer->close(tokenizer);
    vocabulary_free(&tokenizer->ids);
    strings_free(&tokenizer->spellings);
    normalizer_free(&tokenizer->normalizer);
    literals_free(&tokenizer->literals);
    literals_free(&tokenizer->normalized_literals);
    free(tokenizer);
}

bool tokenizer_spell(Tokenizer *tokenizer, Slice spelling, uint64_t id, Error *error)
{
    if (id >= MOST_TOKEN_IDS)
        return error_set(error, "the token \"%.*s\" has an id that is not from 0 to %d",
                         (int)MINIMUM(spelling.size, 40), spelling.text, MOST_TOKEN_IDS - 1);
    while (tokenizer->spellings.count < id)
        strings_add(&tokenizer->spellings, "");
    if (tokenizer->spellings.count == id) {
        strings_add_slice(&tokenizer->spellings, spelling.text, spelling.size);
        return true;
    }
    free(tokenizer->spellings.items[id]);
    tokenizer->spellings.items[id] = string_slice(spelling.text, spelling.size);
    return true;
}

bool tokenizer_add(Tokenizer *tokenizer, Slice spelling, uint64_t id, Error *error)
{
    if (!tokenizer_spell(tokenizer, spelling, id, error))
        return false;
    *vocabulary_add(&tokenizer->ids, spelling) = (uint32_t)id;
    return true;
}

static void add_literal(const Tokenizer *tokenizer, Slice text, LiteralMatch match, Tokens *tokens)
{
    if (tokenizer->trims_offsets) {
        match.start = unicode_skip_spaces((Slice){text.text, match.end}, match.start);
        match.end = unicode_skip_spaces_back(text, match.end, match.start);
    }
    tokens_add(tokens, token_make(match.id, match.start, match.end));
}

static void encode_normalized(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens)
{
    LiteralMatch match;
    for (; literals_find(&tokenizer->normalized_literals, text, start, &match); start = match.end) {
        tokenizer->encode(tokenizer, (Slice){text.text, match.start}, start, tokens);
        add_literal(tokenizer, text, match, tokens);
    }
    tokenizer->encode(tokenizer, text, start, tokens);
}

/* Moves a token of the normalised text to the original one, which starts at byte `base`. */
static uint64_t restore_offsets(Normalized normalized, size_t base, uint64_t token)
{
    size_t start = token_start(token), end = token_end(token);
    const Origin *origins = normalized.origins;
    if (!origins)
        return token_make(token_id(token), base + start, base + end);
    size_t last = end ? origins[end - 1].end : origins[0].start;
    size_t first = start < end ? origins[start].start : last;
    return token_make(token_id(token), base + first, base + MAXIMUM(first, last));
}

/* Encodes a part of the text that has no added token before it is normalised. */
static void encode_part(const Tokenizer *tokenizer, Slice text, size_t start, bool is_first,
                        Tokens *tokens)
{
    size_t first = tokens->count;
    if (!tokenizer->normalized_literals.count &&
        (!tokenizer->normalizer.count || tokenizer->encode_normalizes)) {
        tokens->first_end = is_first ? start + 1 : 0;
        tokens->needs_normalizer = false;
        tokenizer->encode(tokenizer, text, start, tokens);
        if (!tokens->needs_normalizer)
            return;
        tokens->count = first;
    }
    if (start == text.size)
        return;
    Normalized normalized =
        normalizer_apply(&tokenizer->normalizer, (Slice){text.text + start, text.size - start},
                         LONGEST_TEXT, &tokens->normalizing);
    tokens->first_end = is_first && !normalized.origins;
    while (is_first && normalized.origins && tokens->first_end < normalized.text.size &&
           !normalized.origins[tokens->first_end].start)
        tokens->first_end++;
    encode_normalized(tokenizer, normalized.text, 0, tokens);
    for (size_t i = first; (start || normalized.origins) && i < tokens->count; i++)
        tokens->items[i] = restore_offsets(normalized, start, tokens->items[i]);
}

void tokenizer_encode(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens)
{
    bool is_first = true;
    LiteralMatch match;
    for (; literals_find(&tokenizer->literals, text, start, &match); start = match.end) {
        encode_part(tokenizer, (Slice){text.text, match.start}, start, is_first, tokens);
        add_literal(tokenizer, text, match, tokens);
        is_first = false;
    }
    encode_part(tokenizer, text, start, is_first, tokens);
}
