/* A bounded queue of batches between the batcher and the trainer. Slots are reused. Batches come
 * out in the order that they went in, whichever thread finishes preparing one first. */
#pragma once

#include "pipeline/loader/batch.h"
#include "pipeline/loader/workers.h"

typedef struct Ring Ring;

Ring *ring_create(Workers *workers, size_t slots, const Schema *schema, Preparer preparer,
                  OrderedStage stage);
void ring_destroy(Ring *ring);

/* The batcher's side. `claim` sleeps until a slot is free and empties it; NULL once the ring is
 * closed. After `finish` there are no more batches; `error` is NULL if all went well. */
Batch *ring_claim(Ring *ring);
void ring_publish(Ring *ring);
void ring_finish(Ring *ring, const Error *error);

typedef enum Next { NEXT_BATCH, NEXT_IDLE, NEXT_END, NEXT_FAILED } Next;

/* The trainer's side. It may hold two batches; `release` gives back the older. */
Next ring_next(Ring *ring, double deadline, Batch **batch, Error *error);
void ring_release(Ring *ring);

/* As ring_next, but the batch stays in the ring, and ring_next then returns it. */
Next ring_peek(Ring *ring, double deadline, const Batch **batch);

void ring_close(Ring *ring);

/* From now on the ordered stage may begin batches until it is this many ahead of those that the
 * trainer has taken. Returns how many it is ahead already, which may be more. So after
 * ring_allow(ring, 0) has returned 0, the stage is at rest. Until the first call it begins none. */
size_t ring_allow(Ring *ring, uint32_t batches);

/* The fraction of slots that hold a batch for the trainer. */
double ring_fill(Ring *ring);

/* Those of the calls of ring_next so far. Trainer's thread only. */
WaitTimes ring_wait_times(const Ring *ring);
