/* Collates a batch of windows into the staging buffer. It needs no weights, so it runs before the
 * ring. */
#pragma once

#include "trainer/model/autograd/tape.h"
#include "trainer/model/features.h"
#include "trainer/model/text/text.h"

/* The sequence spans of an attention, and a dropout key for each query. That key depends on the
 * token's position in the global batch, so it is the same for any split into micro-batches and
 * trainers. */
typedef struct AttentionLayout {
    size_t most_queries, most_keys;
    const SequenceSpan *spans;
    const uint32_t *row_keys;
} AttentionLayout;

/* Sequences whose tokens follow one another, with no padding. */
typedef struct PackedSequences {
    RowSelection words, positions, segments;
    const uint32_t *offsets;
    AttentionLayout layout;
} PackedSequences;

/* Merges cached rows with rows of the current step. For each output row, one of the two selections
 * has a row number, and the other has NO_ROW. */
typedef struct RowMerge {
    RowSelection cached_rows, current_rows;
} RowMerge;

/* The part of a batch that is run at once. */
typedef struct MicroBatch {
    size_t count;
    PackedSequences sequences[2]; /* the second is a translator's target */
    const uint32_t *labels;
    const float *weights;

    RowSelection pooled_tokens;    /* the token of each window that a classifier pools */
    AttentionLayout pooled_layout; /* self-attention with only those tokens as queries */
    AttentionLayout cross;         /* cross-attention from the target to the source */

    RowMerge keys, next_memory; /* ERNIE-Doc: the attention's keys, and the next memory */
    const uint32_t *slots;      /* the memory rows that `next_memory` is stored in */
} MicroBatch;

Collate text_collate;

/* For TextHead.collate: the windows that go into one micro-batch. */
typedef struct Packer {
    const TextModel *text;
    const Examples *windows;
    Features *features;
    const uint32_t *members; /* the windows' indices */
    size_t count;
    bool sorts;              /* the device needs RowSelection.order */
    uint64_t first_position; /* of the first of `windows`, in the batch of all trainers */
    size_t first_lane;
} Packer;

/* A range of the windows' tokens. */
typedef struct TokenRange {
    uint32_t first, size;
} TokenRange;

/* The tokens of a member that the encoder reads (side 0), or the decoder (side 1). */
TokenRange packer_token_range(const Packer *packer, size_t member, size_t side);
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

/* Converts the micro-batch's pointers from the staging buffer to the device's copy. */
MicroBatch micro_batch_staged(MicroBatch batch, ptrdiff_t device_offset);
