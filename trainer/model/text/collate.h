/* Lays a batch of windows out for a device. It needs no weights, so it runs before the ring. */
#pragma once

#include "trainer/model/autograd/tape.h"
#include "trainer/model/ctr/collate.h"

/* Who attends to what. A query's key is for dropout: it names the token by its place in the whole
 * batch, however that is divided among pieces and trainers. */
typedef struct View {
    size_t most_queries, most_keys;
    const SequenceSpan *spans;
    const uint32_t *row_keys;
} View;

/* Sequences, end to end. */
typedef struct PackedSequences {
    Choice words, positions, segments;
    const uint32_t *offsets;
    View view;
} PackedSequences;

/* Rows that are each from an earlier step, or else from this one. */
typedef struct Joint {
    Choice earlier, present;
} Joint;

/* As much of a batch as is run at once. */
typedef struct Piece {
    size_t count;
    PackedSequences sequences[2]; /* the second is a translator's target */
    const uint32_t *labels;
    const float *weights;

    Choice summaries; /* a classifier's one token of each window, */
    View narrow;      /* and what those attend to */
    View across;      /* from the target to the source */

    Joint keys, remembered; /* ERNIE-Doc's, from its memory and its windows */
    const uint32_t *slots;  /* where in the memory the second go */
} Piece;

/* Sets the features' pieces. If it is the `whole` batch of all trainers, they are of this one's
 * part. */
void packing_prepare(const Collator *collator, const Examples *windows, bool is_whole,
                     Features *features);

/* The same piece, where the device has it. */
Piece piece_staged(Piece piece, ptrdiff_t moved);
