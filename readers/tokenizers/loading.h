/* What the steps of tokenizer_open share. */
#pragma once

#include "readers/tokenizers/settings.h"
#include "readers/tokenizers/tokenizer.h"

typedef struct Loading {
    const json_t *files;
    TokenizerSettings settings;
    json_t *whole; /* tokenizer.json, without a Unigram model's vocab; or empty */
    TokenizerModel model;
    Tokenizer *tokenizer;

    /* The added tokens by their text, as objects like those of tokenizer.json. */
    json_t *added;

    WordpieceRules bert_rules; /* if the tokenizer has BERT's normalizer */
    bool has_template;         /* it came from tokenizer.json */
} Loading;

/* Builds loading->tokenizer from loading->files. Free the Loading even if this fails. */
bool loading_run(Loading *loading, Error *error);
void loading_free(Loading *loading);

static inline Slice tokenizer_take_line(Slice *rest)
{
    Slice line = slice_take(rest, '\n');
    line.size -= line.size && line.text[line.size - 1] == '\r';
    return line;
}

static inline const json_t *loading_part(const Loading *loading, const char *name)
{
    return json_object_get(loading->whole, name);
}

static inline bool loading_has_json(const Loading *loading)
{
    return json_object_size(loading->whole);
}

static inline bool part_is(const json_t *part, const char *type)
{
    return !strcmp(json_get_string(part, "type"), type);
}

/* A value that is not a whole number gives an id that is out of range. */
static inline uint64_t loading_id(const json_t *value)
{
    return json_is_integer(value) ? (uint64_t)json_integer_value(value) : UINT64_MAX;
}

/* The text of a special token, such as "cls_token": the stated one, or else the usual one. */
const char *special_tokens_name(const Loading *loading, const char *key);

/* Fills loading->added from all the files. It needs the vocabulary. */
bool special_tokens_collect(Loading *loading, Error *error);

/* Gives the tokenizer its normalizer, and the rules of its model. */
bool model_rules_read(Loading *loading, Error *error);

/* Gives those tokens to the tokenizer, once it has its normalizer. */
bool special_tokens_add(const Loading *loading, Error *error);

/* Sets the tokens that go around one text and between two, and the second text's segment. */
bool template_read(Loading *loading, Error *error);
