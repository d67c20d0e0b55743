#include "pipeline/loader/ring.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

typedef struct Slot {
    Task task;
    const Preparer *preparer;
    Batch batch;
} Slot;

struct Ring {
    Crew *crew;
    Preparer preparer;
    Slot *slots;
    size_t size;

    /* Under the crew's lock. Each count trails the one before it. */
    uint64_t published, taken, released;
    Waiter batcher, trainer;
    bool closed, finished;
    Error error;
};

static void prepare(Task *task)
{
    Slot *slot = (Slot *)task;
    if (slot->preparer->prepare && slot->batch.examples.count)
        slot->preparer->prepare(slot->preparer->context, &slot->batch);
}

Ring *ring_create(Crew *crew, size_t slots, const Schema *schema, Preparer preparer)
{
    Ring *ring = memory_allocate(1, sizeof *ring);
    *ring = (Ring){.crew = crew,
                   .preparer = preparer,
                   .slots = memory_allocate(slots, sizeof(Slot)),
                   .size = slots};
    waiter_init(&ring->batcher, true);
    waiter_init(&ring->trainer, true);
    for (Slot *slot = ring->slots; slot < ring->slots + slots; slot++) {
        slot->task = (Task){.run = prepare, .waiter = &ring->trainer};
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
        crew_lock(ring->crew);
        crew_cancel(ring->crew, &slot->task);
        crew_unlock(ring->crew);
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
    crew_lock(ring->crew);
    while (!ring->closed && ring->published - ring->released == ring->size)
        crew_wait(ring->crew, &ring->batcher, NULL, INFINITY);
    Batch *batch = ring->closed ? NULL : &ring->slots[ring->published % ring->size].batch;
    crew_unlock(ring->crew);
    if (batch) {
        batch->examples.count = batch->rejects.size = batch->gap_count = 0;
        batch->advance.move_count = batch->advance.window.emitted = 0;
        batch->advance.new_window = batch->ends_epoch = batch->is_unfinished = false;
    }
    return batch;
}

void ring_publish(Ring *ring)
{
    crew_lock(ring->crew);
    crew_submit(ring->crew, &ring->slots[ring->published++ % ring->size].task);
    crew_unlock(ring->crew);
}

void ring_finish(Ring *ring, const Error *error)
{
    crew_lock(ring->crew);
    ring->finished = true;
    if (error)
        ring->error = *error;
    crew_wake(&ring->trainer);
    crew_unlock(ring->crew);
}

Next ring_next(Ring *ring, double deadline, Batch **batch, Error *error)
{
    crew_lock(ring->crew);
    Slot *slot = &ring->slots[ring->taken % ring->size];
    Next next = NEXT_IDLE;
    for (bool in_time = true; next == NEXT_IDLE;) {
        bool published = ring->taken < ring->published;
        if (published && slot->task.state == TASK_DONE)
            next = NEXT_BATCH;
        else if (!published && ring->finished)
            next = ring->error.kind ? NEXT_FAILED : NEXT_END;
        else if (!in_time)
            break;
        else
            in_time =
                crew_wait(ring->crew, &ring->trainer, published ? &slot->task : NULL, deadline) &&
                (published || clock_seconds() < deadline);
    }
    ring->taken += next == NEXT_BATCH;
    if (next == NEXT_FAILED)
        *error = ring->error;
    crew_unlock(ring->crew);
    *batch = &slot->batch;
    return next;
}

/* The batcher is woken only when it has room for many, which saves switches between threads. */
void ring_release(Ring *ring)
{
    crew_lock(ring->crew);
    if (ring->published - ++ring->released <= ring->size / 2)
        crew_wake(&ring->batcher);
    crew_unlock(ring->crew);
}

void ring_close(Ring *ring)
{
    crew_lock(ring->crew);
    ring->closed = true;
    crew_wake(&ring->batcher);
    crew_unlock(ring->crew);
}

double ring_fill(Ring *ring)
{
    crew_lock(ring->crew);
    double fill = (double)(ring->published - ring->taken) / (double)ring->size;
    crew_unlock(ring->crew);
    return fill;
}

double ring_slept(const Ring *ring)
{
    return ring->trainer.slept;
}
