/* Finds the words of a plain text, given its tokens. They are BERT's words for any tokenizer: white
 * space ends a word, and a punctuation mark or an ideograph is a word by itself. In other scripts
 * that use no spaces, each token is a word, unless WordPiece marks it as a continuation. */
#pragma once

#include "readers/text/tag_sentence.h"

/* Call it for each of the text's tokens in turn. It adds a word, extends the last one, or does
 * nothing with white space. Returns whether the token is the first of a word. */
bool tag_words_add_token(TaggedRanges *words, const Tokenizer *tokenizer, Slice text,
                         uint64_t token);
