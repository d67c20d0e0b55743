/* How close a text is to those that were expected. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/formats/scan.h"

/* Each from 0 to 1. */
typedef struct Overlap {
    double exact, f1;
} Overlap;

/* With the closest of the answers, each of which has a NUL after it. The rules are those of
 * SQuAD 2.0, or of CMRC 2018. */
Overlap overlap_measure(Slice given, Slice answers, bool is_chinese);

bool text_is_chinese(Slice text);

/* sacreBLEU's, over a corpus with one reference. Start from a zeroed one. */
enum { BLEU_ORDERS = 4 };
typedef struct Bleu {
    uint64_t matched[BLEU_ORDERS], total[BLEU_ORDERS], reference_size;
} Bleu;

/* If it `tokenizes`, it does so by the rules of mteval-v13a. Else words lie between spaces. */
void bleu_add(Bleu *bleu, Slice given, Slice reference, bool tokenizes);

/* From 0 to 100. */
double bleu_score(const Bleu *bleu);

/* For the two: a text as the hashes of its words. Start from a zeroed one. */
typedef struct Words {
    uint64_t *items;
    size_t count, capacity;
} Words;

void words_hash(Slice text, Words *words);

/* The size of their intersection, counting repeats. It sorts both. */
size_t words_in_common(Words *one, Words *other);
