/* Lays a batch of windows out for a device. It needs no weights, so it runs before the ring. */
#pragma once

#include "trainer/model/autograd/tape.h"
#include "trainer/model/features.h"
#include "trainer/model/text/text.h"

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
typedef struct MicroBatch {
    size_t count;
    PackedSequences sequences[2]; /* the second is a translator's target */
    const uint32_t *labels;
    const float *weights;

    Choice summaries; /* a classifier's one token of each window, */
    View narrow;      /* and what those attend to */
    View across;      /* from the target to the source */

    Joint keys, remembered; /* ERNIE-Doc's, from its memory and its windows */
    const uint32_t *slots;  /* where in the memory the second go */
} MicroBatch;

Collate text_collate;

/* For TextHead.collate: the windows that go into one micro-batch. */
typedef struct Packer {
    const TextModel *text;
    const Examples *windows;
    Features *features;
    const uint32_t *members; /* the windows' indices */
    size_t count;
    bool sorts;              /* the device needs Choice.order */
    uint64_t first_position; /* of the first of `windows`, in the batch of all trainers */
    size_t first_lane;
} Packer;

/* A stretch of the windows' tokens. */
typedef struct Extent {
    uint32_t first, size;
} Extent;

/* The tokens of a member that the encoder reads (side 0), or the decoder (side 1). */
Extent packer_extent(const Packer *packer, size_t member, size_t side);
const TextExample *packer_example(const Packer *packer, size_t member);
PackedSequences packer_sequences(const Packer *packer, size_t side);

/* Room in the staging buffer, for 32-bit words; and for a span for each member. */
uint32_t *packer_take(const Packer *packer, size_t count);
SequenceSpan *packer_take_spans(const Packer *packer);

/* Fills the micro-batch's labels, which number `count` in all, one after another. */
typedef struct LabelWriter {
    const Packer *packer;
    uint32_t *labels;
    float *weights;
} LabelWriter;
LabelWriter packer_begin_labels(const Packer *packer, MicroBatch *batch, size_t count);

/* The label takes the member's weight. A negative label is unknown, and has no weight. */
void packer_add_label(LabelWriter *writer, size_t member, int32_t label);

/* The same piece, where the device has it. */
MicroBatch micro_batch_staged(MicroBatch batch, ptrdiff_t moved);
