/* Metrics that compare a predicted text with references: exact match, F1 and BLEU. */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/config/choices.h"
#include "readers/formats/scan.h"

/* Each from 0 to 1. */
typedef struct Overlap {
    double exact, f1;
} Overlap;

/* Scores `given` against the closest of `answers`, each of which has a NUL after it. The rules are
 * those of SQuAD 2.0, or for Chinese those of CMRC 2018. */
Overlap overlap_measure(Slice given, Slice answers, bool is_chinese);

bool text_is_chinese(Slice text);

enum { BLEU_ORDERS = 4, BLEU_TOKENIZERS = BLEU_TOKENIZER_CHAR + 1 };
typedef struct BleuCounts {
    uint64_t matched[BLEU_ORDERS], total[BLEU_ORDERS], reference_size;
} BleuCounts;

/* How references are written. A letter is unspaced if its script puts no spaces between words. */
typedef struct ScriptCounts {
    uint64_t ideographs, other_unspaced, other_words;
    uint64_t joined, separated; /* pairs of unspaced letters, without and with a space between */
} ScriptCounts;

/* Corpus BLEU with one reference, as sacreBLEU computes it. Start from a zeroed one, and set
 * `stated`. With auto it counts for each tokenizer that the references may turn out to need. */
typedef struct Bleu {
    BleuTokenizer stated;
    BleuCounts counts[BLEU_TOKENIZERS];
    ScriptCounts scripts;
} Bleu;

void bleu_add(Bleu *bleu, Slice given, Slice reference);

/* The stated tokenizer, or the one that suits the references so far. It is never auto. */
BleuTokenizer bleu_tokenizer(const Bleu *bleu);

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
