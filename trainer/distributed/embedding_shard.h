/* A holder of rows, as the trainers that ask for them see it. Their keys become a batch of its own,
 * with one id to an example, so that giving each key its row, and summing the gradients of a key
 * that several asked for, are the device's usual bags, forward and backward. */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/learner.h"

/* What a trainer asks of one holder about one group. */
typedef struct Asked {
    size_t count;
    const uint64_t *keys;
    const uint32_t *uses; /* these two are sent only if the holder counts */
    const float *clicks;
} Asked;

/* This holder's keys of a batch. */
void asked_of(const Model *model, const Features *features, uint32_t holder, Asked asked[GROUPS]);

/* Adds a batch's numbers to these moments, which are as in Standardize. */
void moments_add(double *moments, const Features *features, size_t columns);

/* The part of a message that embedding_shard_add reads. With no `moments` they are empty. */
void embedding_shard_put(Bytes *draft, const Model *model, DistMode mode, const BatchTotals *totals,
                         const double *moments, const Asked asked[GROUPS]);

typedef struct EmbeddingShard {
    Learner *learner;
    const ProcessGroup *processes;
    Collator collator;
    double *moments; /* of all the job's numbers so far */

    /* Of those who have been added. */
    uint32_t count;
    BatchTotals totals;
    size_t *starts[GROUPS]; /* where each one's keys start */
    Examples keys[GROUPS];  /* an example's weight is its key's uses, and its label the clicks */
    bool disagrees;         /* their rounds had different fingerprints */

    Features visits[2]; /* in turn, since a device may still be copying the last */
    size_t turn;
} EmbeddingShard;

void embedding_shard_init(EmbeddingShard *shard, Learner *learner, const ProcessGroup *processes);
void embedding_shard_free(EmbeddingShard *shard);

/* Takes the moments from the model, once that is loaded. */
void embedding_shard_start(EmbeddingShard *shard);

void embedding_shard_clear(EmbeddingShard *shard);
void embedding_shard_add(EmbeddingShard *shard, Message *message);

/* Begins the job's pass on the keys. Its parcel starts with `spare` bytes for the caller. Only with
 * `admits` does the table change, and its clock move on. */
bool embedding_shard_visit(EmbeddingShard *shard, bool admits, size_t spare, Error *error);

/* After pass_open: a row for each key that was asked for, or NULL if there are no such weights. */
Tensor *embedding_shard_rows(EmbeddingShard *shard, Group group, Kind kind);
