/* Reads a Unigram model's `vocab`, a list of [piece, score], straight from the text of a
 * tokenizer.json. For XLM-R, Jansson would take longer to build that list than all the rest of
 * loading takes. */
#pragma once

#include "readers/tokenizers/tokenizer.h"

/* The list, from its opening bracket to its closing one. It is empty if the file has none. */
Slice scored_pieces_find(Slice file);

/* Calls unigram_add for each piece.
 *
 * The Rust library reads a number by dividing its digits by a power of ten, which may be wrong in
 * the last bit, and that bit decides between such paths as "00" "000" and "000" "00". transformers
 * leaves the file to that library unless the tokenizer has a class of its own. `as_rust` reads
 * the scores in the same way. */
bool scored_pieces_read(Slice list, bool as_rust, Tokenizer *unigram, Error *error);
