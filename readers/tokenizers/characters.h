/* BERT's normalisation and classification of single characters, and where the Unicode tables of
 * Hugging Face's tokenizers differ from utf8proc's. */
#pragma once

#include "pipeline/base/json.h"
#include "readers/tokenizers/unicode.h"

typedef struct WordpieceRules {
    bool cleans, splits_ideographs, strips_accents, lowers;
    size_t longest_word; /* in characters; a longer one is unknown */
    const char *unknown, *continuation;
} WordpieceRules;

/* The first four rules, from a BertNormalizer of tokenizer.json. NULL gives the usual ones. */
WordpieceRules wordpiece_rules_read(const json_t *normalizer);

/* A CLASS_ALONE character, such as punctuation, is a word by itself. A CLASS_CHANGED character must
 * be normalised before it can be classified. */
typedef enum Class { CLASS_LETTER, CLASS_SPACE, CLASS_ALONE, CLASS_CHANGED } Class;

/* The class of a character that has been normalised. */
Class character_class(int32_t code);

bool character_is_ideograph(int32_t code);

/* Normalises a character, and returns how many characters it becomes. An ideograph gets a space on
 * each side. */
enum { MOST_NORMALIZED = 16 };
size_t character_normalize(const WordpieceRules *rules, int32_t code,
                           int32_t codes[MOST_NORMALIZED]);

/* Whether the normal forms leave the character alone, as one that they do not know. */
bool character_has_newer_form(int32_t code);

/* Whether StripAccents removes it. */
bool character_is_mark(int32_t code);
