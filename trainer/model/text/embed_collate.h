/* Collates records of the task embed. Each of their texts becomes a sequence of its own.
 *
 * The loss compares records with each other, so a trainer collates all the records that its own are
 * compared with: usually those of the whole global batch. A micro-batch has whole records, of one
 * trainer. */
#pragma once

#include "trainer/model/text/collate.h"

/* Where a micro-batch starts, among the collated records and among their texts. */
typedef struct EmbedStart {
    uint32_t record, text;
} EmbedStart;

/* Features.head_inputs. It and its arrays lie in the staging buffer. */
typedef struct EmbedBatch {
    size_t records, texts;
    size_t scored;      /* how many of the records have a score */
    bool is_incomplete; /* other trainers have records of this step, which this one has not read */
    bool is_shared;     /* all trainers have collated the same records */

    const EmbedStart *starts;  /* [micro-batches + 1] */
    size_t first_own, end_own; /* this trainer's micro-batches; there is at least one */

    const uint32_t *anchors;    /* [records]: the number of each record's first text */
    const uint32_t *candidates; /* [texts - records]: the numbers of all other texts */
    const uint32_t *positives;  /* [records]: its second text's place among the candidates */
    const float *weights, *scores;
} EmbedBatch;

/* TextHead.collate_batch, and TextHead.collate. */
Collate embed_collate;
void embed_pack_unpooled(const Packer *packer, MicroBatch *batch);
