/* What a model says about its tokenizer in tokenizer_config.json, special_tokens_map.json and
 * config.json, read as transformers 5 reads it. */
#pragma once

#include "pipeline/base/json.h"
#include "readers/formats/scan.h"

typedef enum TokenizerModel {
    TOKENIZER_WORDPIECE,
    TOKENIZER_BPE,
    TOKENIZER_UNIGRAM
} TokenizerModel;

/* A class of transformers. Such a class takes the vocabulary from the files, and has its own
 * normalizer, pre-tokenizer and template. */
typedef struct TokenizerClass {
    const char *name; /* without "Fast" */
    TokenizerModel model;
    bool is_like_roberta; /* it has <s> and </s>, and two of the latter between texts */
    bool has_segments;    /* it gives the model token_type_ids */
} TokenizerClass;

typedef struct TokenizerSettings {
    json_t *options;             /* tokenizer_config.json, with special_tokens_map.json merged in */
    const char *class_name;      /* as stated, or as the model_type implies; or "" */
    const TokenizerClass *class; /* NULL if it is generic, unknown or not stated */
    bool states_class;
    bool is_generic; /* such as PreTrainedTokenizerFast: tokenizer.json says it all */

    /* A model that was trained by the first rules keeps them. They ignore the class, the template
     * and all but OVERRIDING_OPTIONS. */
    bool has_first_rules;
    json_t *model_config;
} TokenizerSettings;

/* The key in tokenizer_config.json that has the version of the rules. */
#define TOKENIZER_RULES_KEY "pipeline_tokenizer_version"
enum { TOKENIZER_RULES = 2 };

#define GENERIC_TOKENIZER_CLASS "PreTrainedTokenizerFast"

/* The options that override tokenizer.json, unless the class is generic. The list ends with NULL.
 */
extern const char *const OVERRIDING_OPTIONS[];

/* model_max_length, or 0 if there is no limit. */
size_t tokenizer_stated_length(const json_t *options);

/* Refuses a class or an option that cannot be obeyed. Free the settings even if reading fails. */
bool tokenizer_settings_read(TokenizerSettings *settings, const json_t *files, Error *error);
void tokenizer_settings_free(TokenizerSettings *settings);

/* The text of a token that is stated as a string or as an object; or NULL. */
const char *token_content(const json_t *token);

/* A file's content without its byte order mark. A missing file is empty. */
Slice tokenizer_file_text(const json_t *files, const char *name);

/* A missing file gives an empty object. */
json_t *tokenizer_file_parse(const json_t *files, const char *name, Error *error);
