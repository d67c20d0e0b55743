/* Metrics that compare a predicted text with references: exact match, F1 and BLEU. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/formats/scan.h"

/* Each from 0 to 1. */
typedef struct Overlap {
    double exact, f1;
} Overlap;

/* Scores `given` against the closest of `answers`, each of which has a NUL after it. The rules are
 * those of SQuAD 2.0, or for Chinese those of CMRC 2018. */
Overlap overlap_measure(Slice given, Slice answers, bool is_chinese);

bool text_is_chinese(Slice text);

/* Corpus BLEU with one reference, as sacreBLEU computes it. Start from a zeroed one. */
enum { BLEU_ORDERS = 4 };
typedef struct Bleu {
    uint64_t matched[BLEU_ORDERS], total[BLEU_ORDERS], reference_size;
} Bleu;

/* With `tokenizes`, texts are split by the rules of mteval-v13a; otherwise at spaces. */
void bleu_add(Bleu *bleu, Slice given, Slice reference, bool tokenizes);

/* From 0 to 100. */
double bleu_score(const Bleu *bleu);

/* A text as the hashes of its words, for both F1 and BLEU. Start from a zeroed one. */
typedef struct Words {
    uint64_t *items;
    size_t count, capacity;
} Words;

void words_hash(Slice text, Words *words);

/* The size of their intersection, counting repeats. It sorts both. */
size_t words_in_common(Words *one, Words *other);
