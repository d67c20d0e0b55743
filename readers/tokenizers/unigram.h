/* SentencePiece's Unigram model, as XLM-R has it: split the text into words, mark their starts, and
 * cut each word into the pieces whose scores have the highest sum. */
#pragma once

#include "readers/tokenizers/tokenizer.h"

typedef enum Prepend { PREPEND_NEVER, PREPEND_FIRST, PREPEND_ALWAYS } Prepend;

typedef struct UnigramRules {
    bool splits_at_spaces; /* the pre-tokenizer WhitespaceSplit, which comes before Metaspace */

    /* Metaspace makes each space the marker, usually U+2581. The marker is 0 without Metaspace. */
    int32_t marker;
    Prepend prepend; /* which of the text's parts get a marker at their start */
    bool splits_at_markers;

    uint64_t unknown;    /* its id */
    bool falls_to_bytes; /* unknown characters become pieces such as <0xE4>, if it has them */
} UnigramRules;

/* Add the pieces in the order of their ids, and then finish. */
Tokenizer *unigram_create(void);
bool unigram_add(Tokenizer *tokenizer, Slice piece, double score, Error *error);
bool unigram_finish(Tokenizer *tokenizer, UnigramRules rules, Error *error);
