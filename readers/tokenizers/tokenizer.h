/* Turns text into tokens, each with its byte range in the text. There are three kinds: WordPiece
 * and byte-level BPE, which give Hugging Face's ids and offsets, and whole words or subword-nmt
 * pieces for translation. Any number of threads may use one tokenizer. */
#pragma once

#include "pipeline/base/json.h"
#include "readers/tokenizers/vocabulary.h"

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
} Tokens;

void tokens_reserve(Tokens *tokens, size_t more);
void tokens_free(Tokens *tokens);

/* An added token, such as [MASK], which is matched in the raw text before any other rule
 * applies. */
typedef struct Literal {
    char *text;
    uint32_t id;
    bool strips_left, strips_right, is_whole_word, ignores_case;
} Literal;

/* Each kind's own struct starts with this. */
typedef struct Tokenizer Tokenizer;
struct Tokenizer {
    /* Appends the tokens of text.text[start] and on. */
    void (*encode)(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens);
    void (*close)(Tokenizer *tokenizer);

    Vocabulary ids;
    Strings spellings;                  /* by id; "" where there is none */
    uint32_t opening, closing, padding; /* [CLS], [SEP] and [PAD], or their like */
    bool doubles_closing;               /* between two texts, as RoBERTa does */
    bool trims_offsets;
    Literal *literals;
    size_t literal_count, literal_capacity;
    bool starts_literal[256];
};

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
void tokenizer_add_literal(Tokenizer *tokenizer, Literal literal); /* takes ownership of its text */
