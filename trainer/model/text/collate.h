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

/* Sequences whose tokens follow one another. With buckets, padding follows the last of them. */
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
    size_t count;                 /* of sequences, with the empty ones that fill a bucket */
    PackedSequences sequences[2]; /* the second is a translator's target */
    union {
        const uint32_t *labels;
        const uint32_t *unpooled; /* how many first tokens of each sequence a pooling leaves out */
        const float *targets;     /* labels that are numbers */
    };
    const float *weights;

    RowSelection pooled_tokens;    /* the token of each window that a classifier pools */
    AttentionLayout pooled_layout; /* self-attention with only those tokens as queries */
    AttentionLayout cross;         /* cross-attention from the target to the source */

    RowMerge keys, next_memory; /* ERNIE-Doc: the attention's keys, and the next memory */
    const uint32_t *slots;      /* the memory rows that `next_memory` is stored in */
} MicroBatch;

Collate text_collate;

/* How Features.members, of which there are Features.rows, are divided into micro-batches. */
typedef struct Packing {
    size_t micro_batches;
    const uint32_t *starts;  /* [micro_batches + 1], among the members; NULL divides them evenly */
    uint64_t first_position; /* these two are as in Packer */
    size_t first_lane;
    size_t spare_bytes; /* are left in the staging buffer, for the caller */
} Packing;

/* For TextHead.collate_batch: text_collate, once the members are chosen. */
void text_pack(const Collator *collator, const Examples *windows, Packing packing,
               Features *features);

/* What a micro-batch has room for. The pairs are for the encoder and the decoder. */
typedef struct PackedSizes {
    size_t sequences;
    size_t tokens[2], most_queries[2], most_keys[2];
    size_t keys; /* the encoder's tokens, and those of its memory */
} PackedSizes;

/* For TextHead.collate: the windows that go into one micro-batch. */
typedef struct Packer {
    const TextModel *text;
    const Examples *windows;
    Features *features;
    const uint32_t *members; /* the windows' indices */
    size_t count;
    PackedSizes sizes;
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

/* Room in the staging buffer: for 32-bit words that start as zeros; for row numbers that start as
 * NO_ROW; and for the spans of sizes.sequences. */
uint32_t *packer_take(const Packer *packer, size_t count);
uint32_t *packer_take_rows(const Packer *packer, size_t count);
SequenceSpan *packer_take_spans(const Packer *packer);

/* Writes the empty spans that follow those of the members. */
void packer_pad_spans(const Packer *packer, SequenceSpan *spans);

/* Fills the micro-batch's labels, one after another. Those of the `count` that are not
 * added have no weight. */
typedef struct LabelWriter {
    const Packer *packer;
    uint32_t *labels;
    float *weights;
} LabelWriter;
LabelWriter packer_begin_labels(const Packer *packer, MicroBatch *batch, size_t count);

/* The label takes the member's weight. A negative label is unknown, and has no weight. */
void packer_add_label(LabelWriter *writer, size_t member, int32_t label);

/* The same, with the weight multiplied by `factor`. */
void packer_add_weighted_label(LabelWriter *writer, size_t member, int32_t label, float factor);

/* The same for a label that is a number. NaN is unknown, and becomes 0 with no weight. */
void packer_add_target(LabelWriter *writer, size_t member, float target);

/* Converts the micro-batch's pointers from the staging buffer to the device's copy. */
MicroBatch micro_batch_staged(MicroBatch batch, ptrdiff_t device_offset);
