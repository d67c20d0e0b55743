/* BERT's tokenizer: clean the text, split it at spaces, punctuation and ideographs, and cut each
 * word into the longest pieces that the vocabulary has. */
#pragma once

#include "readers/tokenizers/characters.h"
#include "readers/tokenizers/tokenizer.h"

extern const WordpieceRules WORDPIECE_UNCASED;

/* Call wordpiece_create, then tokenizer_add for each token, then wordpiece_finish. */
Tokenizer *wordpiece_create(void);
bool wordpiece_finish(Tokenizer *tokenizer, WordpieceRules rules, Error *error);

/* Appends the vocab.txt of an uncased tokenizer, for words with these counts: the special tokens,
 * every character, and then the commonest words up to `size`. */
void wordpiece_learn(const Vocabulary *counts, size_t size, Bytes *file);

/* The tokenizer.json of a vocab.txt that wordpiece_learn has written. */
json_t *wordpiece_describe_learned(Slice file);
