/* Turns text into tokens, each with its byte range in the text. There are four kinds: WordPiece,
 * byte-level BPE and Unigram, which give Hugging Face's ids and offsets, and whole words or
 * subword-nmt pieces for translation. Any number of threads may use one tokenizer.
 *
 * The steps are Hugging Face's: find the added tokens, normalise the text between them, find the
 * added tokens that are matched in normalised text, and give what lies between to the kind's
 * `encode`. */
#pragma once

#include "pipeline/base/json.h"
#include "readers/tokenizers/literals.h"
#include "readers/tokenizers/normalizer.h"

/* A token's id, start and length are packed into 64 bits, so that it can be stored as a key of
 * Examples. */
enum { MOST_TOKEN_IDS = 1 << 20, LONGEST_TEXT = 1 << 28, LONGEST_TOKEN = (1 << 16) - 1 };

static inline uint64_t token_make(uint32_t id, size_t start, size_t end)
{
    return id | start << 20 | (end - start < LONGEST_TOKEN ? end - start : LONGEST_TOKEN) << 48;
}

static inline uint32_t token_id(uint64_t token)
{
    return token % MOST_TOKEN_IDS;
}

static inline size_t token_start(uint64_t token)
{
    return (token >> 20) % LONGEST_TEXT;
}

static inline size_t token_end(uint64_t token)
{
    return token_start(token) + (token >> 48);
}

/* A reusable list of tokens. A zeroed one is empty. */
typedef struct Tokens {
    uint64_t *items;
    size_t count, capacity;
    Bytes scratch[2];
    NormalizerScratch normalizing;
    size_t first_end; /* for `encode`: the bytes before this one come from the first character */
    bool needs_normalizer; /* from `encode`: see Tokenizer.encode_normalizes */
} Tokens;

void tokens_reserve(Tokens *tokens, size_t more);
void tokens_free(Tokens *tokens);

static inline void tokens_add(Tokens *tokens, uint64_t token)
{
    if (tokens->count == tokens->capacity)
        tokens_reserve(tokens, 1);
    tokens->items[tokens->count++] = token;
}

/* Each kind's own struct starts with this. */
typedef struct Tokenizer Tokenizer;
struct Tokenizer {
    /* Appends the tokens of text.text[start] and on. */
    void (*encode)(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens);
    void (*close)(Tokenizer *tokenizer);

    Vocabulary ids;                     /* without the added tokens */
    Strings spellings;                  /* by id; "" where there is none */
    uint32_t opening, closing, padding; /* [CLS], [SEP] and [PAD], or their like */
    bool doubles_closing;               /* between two texts, as RoBERTa does */
    bool has_segments;                  /* the model gets segment 1 for the second text */
    bool has_no_pairs;                  /* its template for two texts is not supported */
    bool truncates_left;                /* a text that is too long loses its start */
    size_t longest;                     /* its model_max_length, or 0 */
    bool has_first_rules;               /* its model comes from the first release */
    bool trims_offsets;
    Normalizer normalizer;
    Literals literals, normalized_literals;

    /* `encode` does the normalizer's work as it goes, which is faster. Where it cannot, it sets
     * Tokens.needs_normalizer, and is called again with the normalised text. */
    bool encode_normalizes;
};

#define NO_PAIRS_MESSAGE "the template for pairs in tokenizer.json is not that of BERT or RoBERTa"

/* The names of the files that a tokenizer may be stored in. The list ends with NULL. */
extern const char *const TOKENIZER_FILES[];

/* `files` maps those names to their contents. A translator has one tokenizer for each side. */
Tokenizer *tokenizer_open(const json_t *files, bool is_target, Error *error);
void tokenizer_close(Tokenizer *tokenizer); /* accepts NULL */

/* Appends the text's tokens from byte `start` on, without the opening and closing ones. The text is
 * padded like Bytes, and shorter than LONGEST_TEXT. */
void tokenizer_encode(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens);

/* For the implementations. tokenizer_create allocates `size` zeroed bytes that start with a
 * Tokenizer. */
void *tokenizer_create(size_t size, __typeof__(((Tokenizer *)0)->encode) encode,
                       void (*close)(Tokenizer *));
bool tokenizer_add(Tokenizer *tokenizer, Slice spelling, uint64_t id, Error *error);

/* As tokenizer_add for an added token, which must not become a piece that words are cut into. */
bool tokenizer_spell(Tokenizer *tokenizer, Slice spelling, uint64_t id, Error *error);
