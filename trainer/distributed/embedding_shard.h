/* The embedding rows that one process holds, and the lookup of the keys that trainers request from
 * it. The requested keys are made into a batch with one id in each example. The device's ordinary
 * embedding bag then gives each key its row in the forward pass, and in the backward pass sums the
 * gradients of a key that several trainers requested. */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/learner.h"

/* The keys of one group that a trainer requests from one shard. */
typedef struct KeyRequest {
    size_t count;
    const uint64_t *keys;
    const uint32_t *uses; /* this and `clicks` are sent only if the shard counts them */
    const float *clicks;
} KeyRequest;

/* Selects the keys of a batch that belong to the shard of rank `holder`. */
void key_requests_of(const Model *model, const Features *features, uint32_t holder,
                     KeyRequest asked[GROUPS]);

/* Adds a batch's numbers to these moments, which are as in Standardize. */
void moments_add(double *moments, const Features *features, size_t columns);

/* Writes the part of a message that embedding_shard_add reads. NULL `moments` are sent as
 * zeros. */
void embedding_shard_put(Bytes *draft, const Model *model, DistMode mode, const BatchTotals *totals,
                         const double *moments, const KeyRequest asked[GROUPS]);

typedef struct EmbeddingShard {
    Learner *learner;
    const ProcessGroup *processes;
    Collator collator;
    double *moments; /* of all the job's numbers so far */

    /* The requests that were added since embedding_shard_clear. */
    uint32_t count;
    BatchTotals totals;
    size_t *starts[GROUPS]; /* where each request's keys start */
    Examples keys[GROUPS];  /* an example's weight is its key's uses, and its label the clicks */
    bool disagrees;         /* the trainers' batches had different fingerprints */

    Features batches[2]; /* used in turn, since a device may still be copying the previous one */
    size_t turn;
    uint64_t rollbacks; /* Learner.rollbacks, when the moments were taken from the model */
} EmbeddingShard;

void embedding_shard_init(EmbeddingShard *shard, Learner *learner, const ProcessGroup *processes);
void embedding_shard_free(EmbeddingShard *shard);

/* Takes the moments from the model, once that is loaded. */
void embedding_shard_start(EmbeddingShard *shard);

void embedding_shard_clear(EmbeddingShard *shard);
void embedding_shard_add(EmbeddingShard *shard, Message *message);

/* Begins the learner's pass on the requested keys. The staging buffer starts with `spare` bytes
 * for the caller. The table changes, and its clock advances, only with `admits`. */
bool embedding_shard_look_up(EmbeddingShard *shard, bool admits, size_t spare, Error *error);

/* After pass_open: a row for each key that was asked for, or NULL if there are no such weights. */
Tensor *embedding_shard_rows(EmbeddingShard *shard, Group group, Kind kind);
