#include "pipeline/loader/preview.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

/* The preview of very wide records ends early, at this many ids and numbers. */
enum { MOST_VALUES = 1 << 22 };

void preview_init(Preview *preview, Viewer viewer, const Schema *schema, size_t batch_size)
{
    *preview = (Preview){viewer, schema, batch_size, .is_open = viewer.show != NULL};
}

bool preview_can_end(const Preview *preview)
{
    return preview->is_open && preview->examples >= FEWEST_PREVIEW_EXAMPLES;
}

bool preview_count(Preview *preview, const Batch *batch)
{
    const Examples *examples = &batch->examples;
    preview->examples += examples->count;
    preview->values += examples_id_count(examples) + examples->count * examples->number_width;
    bool is_full = preview->examples >= PREVIEW_EXAMPLES || preview->values >= MOST_VALUES;
    bool has_paused = examples->count < preview->batch_size && preview_can_end(preview);
    return is_full || has_paused || (batch->ends_epoch && preview->examples);
}

/* The features stay with the ring's slot. */
static void swap_contents(Batch *slot, Batch *held)
{
    Batch moved = *slot;
    *slot = *held;
    slot->features = moved.features;
    *held = moved;
    held->features = NULL;
}

void preview_publish(Preview *preview, Ring *ring, Batch *batch)
{
    if (!preview->is_open) {
        ring_publish(ring);
        return;
    }
    ARRAY_RESERVE(preview->batches, preview->capacity, preview->count + 1);
    Batch *held = &preview->batches[preview->count++];
    *held = (Batch){0};
    examples_init(&held->examples, preview->schema);
    swap_contents(batch, held);
    if (preview_count(preview, held))
        preview_end(preview, ring);
}

static void show(const Preview *preview)
{
    Examples all;
    examples_init(&all, preview->schema);
    for (const Batch *held = preview->batches; held < preview->batches + preview->count; held++)
        if (held->examples.count)
            examples_append(&all, &held->examples, 0, held->examples.count);
    preview->viewer.show(preview->viewer.context, &all);
    examples_free(&all);
}

void preview_end(Preview *preview, Ring *ring)
{
    if (!preview->is_open)
        return;
    if (preview->examples)
        show(preview);
    preview->is_open = false;
    for (size_t i = 0; i < preview->count; i++) {
        Batch *slot = ring_claim(ring);
        if (!slot)
            break;
        swap_contents(slot, &preview->batches[i]);
        ring_publish(ring);
    }
    preview_discard(preview);
}

void preview_discard(Preview *preview)
{
    while (preview->count)
        batch_free(&preview->batches[--preview->count]);
    free(preview->batches);
    preview->batches = NULL;
    preview->is_open = false;
}
