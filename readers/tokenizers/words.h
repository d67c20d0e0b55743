/* A translator's tokenizer. Text is split at spaces, and each word is looked up in a dictionary:
 * whole, or in the pieces that subword-nmt's codes cut it into, all but the last of which end in
 * @@.
 *
 * A dictionary has a word on each line, and starts with <s>, <e> and <unk>. */
#pragma once

#include "readers/tokenizers/tokenizer.h"

enum { WORD_OPENING, WORD_CLOSING, WORD_UNKNOWN, SPECIAL_WORDS };

/* `codes` is empty for whole words. */
Tokenizer *words_open(Slice dictionary, Slice codes, Error *error);

/* Appends the text that these ids stand for. */
void words_decode(const Tokenizer *tokenizer, const uint32_t *ids, size_t count, Bytes *out);

/* Adds this many to the count of each of the text's words. */
void words_count(Vocabulary *counts, Slice text, uint32_t times);

/* Appends a dictionary of at most `size` lines, for words with these counts and these codes. */
void words_list(const Vocabulary *counts, Slice codes, size_t size, Bytes *dictionary);

/* Appends codes of at most this many merges, learned from words with these counts. */
void words_learn_codes(const Vocabulary *counts, size_t merges, Bytes *codes);
