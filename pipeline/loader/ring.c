#include "pipeline/loader/ring.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

typedef struct Slot {
    WorkItem item; /* prepares the batch */
    Ring *ring;
    Batch batch;
} Slot;

typedef struct StageLane {
    WorkItem item; /* runs the lane on batch number `next` */
    Ring *ring;
    uint64_t next;
} StageLane;

struct Ring {
    Workers *workers;
    const Schema *schema;
    Preparer preparer;
    OrderedStage stage;
    Slot *slots;
    size_t size;

    /* The rest is guarded by the workers' lock. Each of these counts of batches trails the one
     * before it, and each lane's `next` lies between `begun` and `taken`. */
    uint64_t published, begun, taken, released;
    StageLane lanes[MOST_STAGE_LANES];

    /* These count only the batches that have examples. */
    uint64_t steps_allowed, steps_begun, steps_taken;
    uint64_t waits_for; /* if not 0, the stage waits until so many batches have been taken */

    Waiter batcher, trainer;
    bool closed, finished;
    Error error;
};

static Slot *slot_of(const Ring *ring, uint64_t batch)
{
    return &ring->slots[batch % ring->size];
}

static void prepare(WorkItem *item)
{
    Slot *slot = (Slot *)item;
    const Preparer *preparer = &slot->ring->preparer;
    Batch *batch = &slot->batch;
    if (!batch->examples.count)
        return;
    if (!batch->examples.text.examples)
        value_counts_add_examples(&batch->advance.values, slot->ring->schema, &batch->examples);
    if (preparer->prepare)
        preparer->prepare(preparer->context, batch);
}

static void run_lane(WorkItem *item)
{
    StageLane *lane = (StageLane *)item;
    Ring *ring = lane->ring;
    ring->stage.run(ring->stage.context, &slot_of(ring, lane->next)->batch,
                    (size_t)(lane - ring->lanes));
}

/* Queues an idle lane for its next batch, if that has been begun. */
static void queue_lane(StageLane *lane)
{
    Ring *ring = lane->ring;
    if (lane->item.state != WORK_DONE || ring->closed)
        return;
    while (lane->next < ring->begun && !slot_of(ring, lane->next)->batch.examples.count)
        lane->next++;
    if (lane->next < ring->begun)
        workers_submit(ring->workers, &lane->item);
}

static void finish_lane(WorkItem *item)
{
    StageLane *lane = (StageLane *)item;
    lane->next++;
    queue_lane(lane);
}

/* Moves prepared batches into the ordered stage, as far as it is allowed to go. */
static void begin_batches(Ring *ring)
{
    const OrderedStage *stage = &ring->stage;
    while (ring->begun < ring->published && !ring->waits_for && !ring->closed) {
        Slot *slot = slot_of(ring, ring->begun);
        if (slot->item.state != WORK_DONE)
            break;
        if (stage->lanes && slot->batch.examples.count) {
            if (ring->steps_begun >= ring->steps_allowed)
                break;
            ring->steps_begun++;
            stage->begin(stage->context, &slot->batch);
        }
        ring->begun++;
        if (stage->lanes && stage->waits_after(stage->context, &slot->batch))
            ring->waits_for = ring->begun;
    }
    for (size_t i = 0; i < stage->lanes; i++)
        queue_lane(&ring->lanes[i]);
}

static void finish_preparing(WorkItem *item)
{
    begin_batches(((Slot *)item)->ring);
}

Ring *ring_create(Workers *workers, size_t slots, const Schema *schema, Preparer preparer,
                  OrderedStage stage)
{
    Ring *ring = memory_allocate(1, sizeof *ring);
    *ring = (Ring){.workers = workers,
                   .schema = schema,
                   .preparer = preparer,
                   .stage = stage,
                   .slots = memory_allocate(slots, sizeof(Slot)),
                   .size = slots};
    waiter_init(&ring->batcher, true);
    waiter_init(&ring->trainer, true);
    for (Slot *slot = ring->slots; slot < ring->slots + slots; slot++) {
        slot->item = (WorkItem){.run = prepare,
                                .finish = finish_preparing,
                                .stage = STAGE_COLLATE,
                                .waiter = &ring->trainer};
        slot->ring = ring;
        examples_init(&slot->batch.examples, schema);
    }
    for (size_t i = 0; i < stage.lanes; i++) {
        WorkItem item = {.run = run_lane,
                         .finish = finish_lane,
                         .stage = (PipelineStage)(STAGE_RESOLVE + i),
                         .waiter = &ring->trainer};
        ring->lanes[i] = (StageLane){item, ring, 0};
    }
    return ring;
}

void batch_free(Batch *batch)
{
    examples_free(&batch->examples);
    advance_free(&batch->advance);
    bytes_free(&batch->rejects);
    free(batch->gaps);
}

void ring_destroy(Ring *ring)
{
    if (!ring)
        return;
    workers_lock(ring->workers);
    ring->closed = true;
    for (size_t i = 0; i < ring->stage.lanes; i++)
        workers_cancel(ring->workers, &ring->lanes[i].item);
    for (size_t i = 0; i < ring->size; i++)
        workers_cancel(ring->workers, &ring->slots[i].item);
    workers_unlock(ring->workers);
    for (Slot *slot = ring->slots; slot < ring->slots + ring->size; slot++) {
        if (slot->batch.features)
            ring->preparer.discard(ring->preparer.context, slot->batch.features);
        batch_free(&slot->batch);
    }
    free(ring->slots);
    free(ring);
}

Batch *ring_claim(Ring *ring)
{
    workers_lock(ring->workers);
    while (!ring->closed && ring->published - ring->released == ring->size)
        workers_wait(ring->workers, &ring->batcher, NULL, INFINITY);
    Batch *batch = ring->closed ? NULL : &slot_of(ring, ring->published)->batch;
    workers_unlock(ring->workers);
    if (batch) {
        batch->examples.count = batch->rejects.size = batch->gap_count = 0;
        batch->advance.move_count = batch->advance.window.emitted = 0;
        batch->advance.new_window = batch->advance.opens_partition = false;
        value_counts_clear(&batch->advance.values);
        feature_changes_clear(&batch->advance.features);
        batch->ends_epoch = batch->is_unfinished = false;
    }
    return batch;
}

void ring_publish(Ring *ring)
{
    workers_lock(ring->workers);
    workers_submit(ring->workers, &slot_of(ring, ring->published++)->item);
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

/* The work that the trainer's next batch still needs, or NULL if that batch is ready. Of several
 * lanes, it prefers one that no other thread is running. */
static WorkItem *missing_work(Ring *ring)
{
    if (ring->begun == ring->taken)
        return &slot_of(ring, ring->taken)->item;
    WorkItem *missing = NULL;
    for (StageLane *lane = ring->lanes; lane < ring->lanes + ring->stage.lanes; lane++)
        if (lane->next == ring->taken && (!missing || lane->item.state == WORK_QUEUED))
            missing = &lane->item;
    return missing;
}

static Next wait_for_batch(Ring *ring, double deadline)
{
    for (bool in_time = true;;) {
        bool is_published = ring->taken < ring->published;
        WorkItem *missing = is_published ? missing_work(ring) : NULL;
        if (is_published && !missing)
            return NEXT_BATCH;
        if (!is_published && ring->finished)
            return ring->error.kind ? NEXT_FAILED : NEXT_END;
        if (!in_time)
            return NEXT_IDLE;
        in_time = workers_wait(ring->workers, &ring->trainer, missing, deadline);
        if (!is_published)
            in_time = in_time && clock_seconds() < deadline;
    }
}

Next ring_next(Ring *ring, double deadline, Batch **batch, Error *error)
{
    workers_lock(ring->workers);
    *batch = &slot_of(ring, ring->taken)->batch;
    Next next = wait_for_batch(ring, deadline);
    if (next == NEXT_BATCH) {
        ring->taken++;
        ring->steps_taken += ring->stage.lanes && (*batch)->examples.count;
    }
    if (next == NEXT_FAILED)
        *error = ring->error;
    workers_unlock(ring->workers);
    return next;
}

Next ring_peek(Ring *ring, double deadline, const Batch **batch)
{
    workers_lock(ring->workers);
    *batch = &slot_of(ring, ring->taken)->batch;
    Next next = wait_for_batch(ring, deadline);
    workers_unlock(ring->workers);
    return next;
}

size_t ring_allow(Ring *ring, uint32_t batches)
{
    workers_lock(ring->workers);
    ring->steps_allowed = ring->steps_taken + batches;
    if (batches && ring->waits_for == ring->taken)
        ring->waits_for = 0;
    begin_batches(ring);
    size_t ahead = ring->steps_begun - ring->steps_taken;
    workers_unlock(ring->workers);
    return ahead;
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

WaitTimes ring_wait_times(const Ring *ring)
{
    return ring->trainer.times;
}
