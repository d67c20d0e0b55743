/* GPT-2's and RoBERTa's tokenizer: split the text into words, each with the space before it, and
 * merge each word's bytes. */
#pragma once

#include "readers/tokenizers/tokenizer.h"

/* Add the tokens, then the merges in order, and then finish. */
Tokenizer *byte_pairs_create(void);
bool byte_pairs_add_merge(Tokenizer *tokenizer, Slice left, Slice right, Error *error);
bool byte_pairs_finish(Tokenizer *tokenizer, bool adds_space, Error *error);
