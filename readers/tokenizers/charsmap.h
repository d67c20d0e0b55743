/* SentencePiece's precompiled normalisation rules, which tokenizer.json calls Precompiled. They are
 * a 32-bit size, a double-array trie of that many bytes over the strings to replace, and then the
 * replacements, each with a NUL after it. */
#pragma once

#include "readers/tokenizers/edits.h"

/* Whether the rules are as long as they say. Any other damage only changes what they replace. */
bool charsmap_is_whole(const Bytes *rules);

/* `rules` ends with a NUL, as bytes_append leaves it. Returns false if the text stays as it is. */
bool charsmap_apply(const Bytes *rules, Slice text, Edits *edits);
