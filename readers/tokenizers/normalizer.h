/* The `normalizer` of a tokenizer.json: steps that rewrite a text before it is split, and keep
 * track of where each byte came from. A zeroed Normalizer has no steps. */
#pragma once

#include "pipeline/base/json.h"
#include "readers/tokenizers/characters.h"
#include "readers/tokenizers/edits.h"

typedef struct Normalizer {
    struct NormalizerStep *steps;
    size_t count;
} Normalizer;

/* Adds the steps that a tokenizer.json describes. NULL or null adds none. */
bool normalizer_read(Normalizer *normalizer, const json_t *description, Error *error);

void normalizer_add_bert(Normalizer *normalizer, WordpieceRules rules);
void normalizer_free(Normalizer *normalizer);

/* A range of bytes in the original text. */
typedef struct Origin {
    uint32_t start, end;
} Origin;

typedef struct Normalized {
    Slice text;            /* padded like Bytes */
    const Origin *origins; /* of each byte; NULL if the text is the original one */
} Normalized;

/* Reusable memory, in which the result lies. A zeroed one is empty. */
typedef struct NormalizerScratch {
    Edits edits;
    Bytes texts[2], origins[2];
} NormalizerScratch;

void normalizer_scratch_free(NormalizerScratch *scratch);

/* The result is cut off where it would be over 32 times as long as the text, which Unicode's own
 * rules never make it, or where it would reach `limit` bytes. */
Normalized normalizer_apply(const Normalizer *normalizer, Slice text, size_t limit,
                            NormalizerScratch *scratch);
