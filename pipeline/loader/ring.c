#include "pipeline/loader/ring.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

typedef struct Slot {
    WorkItem item;
    const Preparer *preparer;
    Batch batch;
} Slot;

struct Ring {
    Workers *workers;
    Preparer preparer;
    Slot *slots;
    size_t size;

    /* Guarded by the workers' lock. published >= taken >= released. */
    uint64_t published, taken, released;
    Waiter batcher, trainer;
    bool closed, finished;
    Error error;
};

static void prepare(WorkItem *item)
{
    Slot *slot = (Slot *)item;
    if (slot->preparer->prepare && slot->batch.examples.count)
        slot->preparer->prepare(slot->preparer->context, &slot->batch);
}

Ring *ring_create(Workers *workers, size_t slots, const Schema *schema, Preparer preparer)
{
    Ring *ring = memory_allocate(1, sizeof *ring);
    *ring = (Ring){.workers = workers,
                   .preparer = preparer,
                   .slots = memory_allocate(slots, sizeof(Slot)),
                   .size = slots};
    waiter_init(&ring->batcher, true);
    waiter_init(&ring->trainer, true);
    for (Slot *slot = ring->slots; slot < ring->slots + slots; slot++) {
        slot->item = (WorkItem){.run = prepare, .waiter = &ring->trainer};
        slot->preparer = &ring->preparer;
        examples_init(&slot->batch.examples, schema);
    }
    return ring;
}

void ring_destroy(Ring *ring)
{
    if (!ring)
        return;
    for (Slot *slot = ring->slots; slot < ring->slots + ring->size; slot++) {
        workers_lock(ring->workers);
        workers_cancel(ring->workers, &slot->item);
        workers_unlock(ring->workers);
        if (slot->batch.features)
            ring->preparer.discard(ring->preparer.context, slot->batch.features);
        examples_free(&slot->batch.examples);
        advance_free(&slot->batch.advance);
        bytes_free(&slot->batch.rejects);
        free(slot->batch.gaps);
    }
    free(ring->slots);
    free(ring);
}

Batch *ring_claim(Ring *ring)
{
    workers_lock(ring->workers);
    while (!ring->closed && ring->published - ring->released == ring->size)
        workers_wait(ring->workers, &ring->batcher, NULL, INFINITY);
    Batch *batch = ring->closed ? NULL : &ring->slots[ring->published % ring->size].batch;
    workers_unlock(ring->workers);
    if (batch) {
        batch->examples.count = batch->rejects.size = batch->gap_count = 0;
        batch->advance.move_count = batch->advance.window.emitted = 0;
        batch->advance.new_window = batch->ends_epoch = batch->is_unfinished = false;
    }
    return batch;
}

void ring_publish(Ring *ring)
{
    workers_lock(ring->workers);
    workers_submit(ring->workers, &ring->slots[ring->published++ % ring->size].item);
    workers_unlock(ring->workers);
}

void ring_finish(Ring *ring, const Error *error)
{
    workers_lock(ring->workers);
    ring->finished = true;
    if (error)
        ring->error = *error;
    workers_wake(&ring->trainer);
    workers_unlock(ring->workers);
}

Next ring_next(Ring *ring, double deadline, Batch **batch, Error *error)
{
    workers_lock(ring->workers);
    Slot *slot = &ring->slots[ring->taken % ring->size];
    Next next = NEXT_IDLE;
    for (bool in_time = true; next == NEXT_IDLE;) {
        bool published = ring->taken < ring->published;
        if (published && slot->item.state == WORK_DONE) {
            next = NEXT_BATCH;
        } else if (!published && ring->finished) {
            next = ring->error.kind ? NEXT_FAILED : NEXT_END;
        } else if (!in_time) {
            break;
        } else {
            in_time = workers_wait(ring->workers, &ring->trainer, published ? &slot->item : NULL,
                                   deadline);
            if (in_time && !published)
                in_time = clock_seconds() < deadline;
        }
    }
    ring->taken += next == NEXT_BATCH;
    if (next == NEXT_FAILED)
        *error = ring->error;
    workers_unlock(ring->workers);
    *batch = &slot->batch;
    return next;
}

/* The batcher is woken only when half of the slots are free, which saves context switches. */
void ring_release(Ring *ring)
{
    workers_lock(ring->workers);
    if (ring->published - ++ring->released <= ring->size / 2)
        workers_wake(&ring->batcher);
    workers_unlock(ring->workers);
}

void ring_close(Ring *ring)
{
    workers_lock(ring->workers);
    ring->closed = true;
    workers_wake(&ring->batcher);
    workers_unlock(ring->workers);
}

double ring_fill(Ring *ring)
{
    workers_lock(ring->workers);
    double fill = (double)(ring->published - ring->taken) / (double)ring->size;
    workers_unlock(ring->workers);
    return fill;
}

double ring_slept(const Ring *ring)
{
    return ring->trainer.slept;
}
