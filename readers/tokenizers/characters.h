/* What BERT's rules make of each character. */
#pragma once

#include "readers/tokenizers/unicode.h"
#include "readers/tokenizers/wordpiece.h"

/* A character that stands alone is a word by itself. One that is changed by the rules has no class
 * of its own. */
typedef enum Class { CLASS_LETTER, CLASS_SPACE, CLASS_ALONE, CLASS_CHANGED } Class;

/* Of a character that has been through the rules. */
Class character_class(int32_t code);

/* Returns how many it becomes. An ideograph gets a space on each side. */
enum { MOST_NORMALIZED = 16 };
size_t character_normalize(const WordpieceRules *rules, int32_t code,
                           int32_t codes[MOST_NORMALIZED]);
