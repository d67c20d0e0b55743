/* Holds a job's first batches back from the ring, and shows their examples to the model before any
 * is collated. The input is read only once, so it may be a pipe or a topic.
 *
 * The preview ends once it has PREVIEW_EXAMPLES, or with the epoch. It also ends at a batch that is
 * not full, which is how a live input pauses, if it has FEWEST_PREVIEW_EXAMPLES by then. */
#pragma once

#include "pipeline/loader/ring.h"

#include <stdatomic.h>

enum { PREVIEW_EXAMPLES = 1 << 15, FEWEST_PREVIEW_EXAMPLES = 100 };

/* `show` is called once, on the batcher's thread, unless there is no example at all. */
typedef struct Viewer {
    void (*show)(void *context, const Examples *examples); /* NULL for no preview */
    void *context;
} Viewer;

/* All but `is_open` belongs to the batcher's thread. */
typedef struct Preview {
    Viewer viewer;
    const Schema *schema;
    size_t batch_size;
    Batch *batches;
    size_t count, capacity, examples, values;
    atomic_bool is_open; /* it is cleared after `show` has returned */
} Preview;

void preview_init(Preview *preview, Viewer viewer, const Schema *schema, size_t batch_size);

/* In place of ring_publish, for the batch that was last claimed. */
void preview_publish(Preview *preview, Ring *ring, Batch *batch);

/* For a caller that keeps the batches itself. Returns whether the preview ends with this one. */
bool preview_count(Preview *preview, const Batch *batch);

/* Whether a pause in the input would end it. */
bool preview_can_end(const Preview *preview);

/* Shows the examples and publishes their batches, unless that has been done. */
void preview_end(Preview *preview, Ring *ring);

/* For an input that has failed. Whatever is still held is neither shown nor trained, so a restart
 * learns from the same examples as a job that never failed. */
void preview_discard(Preview *preview);
