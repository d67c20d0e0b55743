#include "readers/tokenizers/tokenizer.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <ctype.h>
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
    for (size_t i = 0; i < tokenizer->literal_count; i++)
        free(tokenizer->literals[i].text);
    free(tokenizer->literals);
    free(tokenizer);
}

bool tokenizer_add(Tokenizer *tokenizer, Slice spelling, uint64_t id, Error *error)
{
    if (id >= MOST_TOKEN_IDS)
        return error_set(error, "the token \"%.*s\" has an id that is not from 0 to %d",
                         (int)MINIMUM(spelling.size, 40), spelling.text, MOST_TOKEN_IDS - 1);
    *vocabulary_add(&tokenizer->ids, spelling) = (uint32_t)id;
    while (tokenizer->spellings.count <= id)
        strings_add(&tokenizer->spellings, "");
    free(tokenizer->spellings.items[id]);
    tokenizer->spellings.items[id] = string_slice(spelling.text, spelling.size);
    return true;
}

void tokenizer_add_literal(Tokenizer *tokenizer, Literal literal)
{
    unsigned char first = (unsigned char)*literal.text;
    ARRAY_RESERVE(tokenizer->literals, tokenizer->literal_capacity, tokenizer->literal_count + 1);
    tokenizer->literals[tokenizer->literal_count++] = literal;
    tokenizer->starts_literal[first] = first;
    if (literal.ignores_case)
        tokenizer->starts_literal[tolower(first)] = tokenizer->starts_literal[toupper(first)] =
            first;
}

static bool is_in_word(Slice text, size_t at)
{
    return at < text.size && (isalnum((unsigned char)text.text[at]) || text.text[at] == '_');
}

/* The longest added token that starts at this byte, or NULL. */
static const Literal *literal_at(const Tokenizer *tokenizer, Slice text, size_t at)
{
    const Literal *best = NULL;
    for (const Literal *one = tokenizer->literals;
         one < tokenizer->literals + tokenizer->literal_count; one++) {
        size_t size = strlen(one->text);
        if (size && size <= text.size - at && (!best || size > strlen(best->text)) &&
            !(one->ignores_case ? strncasecmp : strncmp)(text.text + at, one->text, size) &&
            !(one->is_whole_word && (is_in_word(text, at - 1) || is_in_word(text, at + size))))
            best = one;
    }
    return best;
}

static size_t skip_spaces(Slice text, size_t at)
{
    for (size_t next = at; next < text.size && unicode_is_space(unicode_take(text, &next));)
        at = next;
    return at;
}

static size_t skip_spaces_back(Slice text, size_t at, size_t limit)
{
    for (size_t before = at; before-- > limit;)
        if (unicode_starts_character(text.text[before])) {
            if (!unicode_is_space(unicode_take(text, &(size_t){before})))
                break;
            at = before;
        }
    return at;
}

void tokenizer_encode(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens)
{
    for (size_t at = start; tokenizer->literal_count && at < text.size; at++) {
        const Literal *literal = tokenizer->starts_literal[(unsigned char)text.text[at]]
                                     ? literal_at(tokenizer, text, at)
                                     : NULL;
        if (!literal)
            continue;
        size_t end = at + strlen(literal->text);
        size_t before = literal->strips_left ? skip_spaces_back(text, at, start) : at;
        tokenizer->encode(tokenizer, (Slice){text.text, before}, start, tokens);
        start = literal->strips_right ? skip_spaces(text, end) : end;
        tokens_reserve(tokens, 1);
        tokens->items[tokens->count++] = tokenizer->trims_offsets
                                             ? token_make(literal->id, at, end)
                                             : token_make(literal->id, before, start);
        at = start - 1;
    }
    tokenizer->encode(tokenizer, text, start, tokens);
}
