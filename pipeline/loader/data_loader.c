#include "pipeline/loader/data_loader.h"

#include "pipeline/base/memory.h"
#include "pipeline/join/schemas.h"

#include <stdlib.h>
#include <string.h>

/* The ring holds about this many examples, in no fewer and no more than so many batches. */
enum { RING_EXAMPLES = 8192, FEWEST_SLOTS = 6, MOST_SLOTS = 64, MOST_AUTOMATIC_READERS = 8 };

/* Texts go through a window even unshuffled, since that is where they are cut and arranged. */
enum { UNSHUFFLED_WINDOW = 4096 };

struct DataLoader {
    LoaderOptions loading;
    LoaderContext shared;
    Batching batching;
    JoinSchemas sides;
    pthread_t thread;
    bool started;
    size_t held;
};

static void *run_batcher(void *argument)
{
    batcher_run(argument);
    return NULL;
}

/* The batcher counts as one. The other half of the cores is left to arithmetic. */
static size_t count_readers(const Config *config)
{
    size_t half = (size_t)machine_cores() / 2;
    return config->data.readers ? config->data.readers
                                : MAXIMUM(MINIMUM(half, MOST_AUTOMATIC_READERS), 1);
}

static bool open_join(DataLoader *loader, Error *error)
{
    const LoaderOptions *loading = &loader->loading;
    const Decoding *decoding = &loading->decoding;
    if (loading->schedule.training && decoding->config->data.clicks.count) {
        loader->shared.sides = loader->sides.decodings;
        return join_schemas_derive(&loader->sides, decoding, error) &&
               (loader->batching.join =
                    join_create(decoding->config, decoding->schema, loading->pending,
                                loading->schedule.share, error));
    }
    if (!loading->pending || loading->schedule.may_continue || !join_has_pending(loading->pending))
        return true;
    error_usage(error, "some impressions of the checkpoint still wait for their clicks, and "
                       "data.clicks is not set");
    return error_hint(error, "Set it again, or add --continue to go on without them.");
}

static bool start(DataLoader *loader, Error *error)
{
    const LoaderOptions *loading = &loader->loading;
    const Config *config = loading->decoding.config;
    LoaderContext *shared = &loader->shared;
    Batching *batching = &loader->batching;
    *shared = (LoaderContext){.decoding = &loading->decoding,
                              .open_decoder = loading->open_decoder,
                              .eager = loading->eager,
                              .share = loading->schedule.share};
    waiter_init(&shared->batcher, true);
    if (!open_join(loader, error) || !(shared->position = position_create(loading->saved, error)) ||
        !(shared->workers = workers_create(count_readers(config) - 1, error)) ||
        !(batching->scheduler = scheduler_create(shared, &loading->schedule, error)))
        return false;

    const Codec *codec = loading->decoding.codec;
    size_t slots =
        codec ? FEWEST_SLOTS
              : MAXIMUM(MINIMUM(RING_EXAMPLES / loading->batch_size, MOST_SLOTS), FEWEST_SLOTS);
    batching->ring =
        ring_create(shared->workers, slots, loading->decoding.schema, loading->preparer);
    batching->shared = shared;
    batching->batch_size = loading->batch_size;
    batching->batch_tokens = loading->batch_tokens;
    batching->negatives = loading->negatives;
    batching->shuffles = loading->schedule.training && config->train.shuffle;
    batching->window_size = batching->shuffles                    ? config->train.shuffle_window
                            : loading->schedule.training && codec ? UNSHUFFLED_WINDOW
                                                                  : 0;
    batching->split = config->data.dev_share > 0 ? loading->split : SPLIT_ALL;
    window_copy(&batching->resumed, &shared->position->window);
    return loader->started = thread_start(&loader->thread, "batcher", run_batcher, batching, error);
}

DataLoader *loader_open(const LoaderOptions *loading, Error *error)
{
    DataLoader *loader = memory_allocate(1, sizeof *loader);
    loader->loading = *loading;
    if (start(loader, error))
        return loader;
    loader_close(loader);
    return NULL;
}

void loader_close(DataLoader *loader)
{
    if (!loader)
        return;
    LoaderContext *shared = &loader->shared;
    if (loader->started) {
        workers_lock(shared->workers);
        shared->stopping = true;
        workers_wake(&shared->batcher);
        workers_unlock(shared->workers);
        ring_close(loader->batching.ring);
        pthread_join(loader->thread, NULL);
    }
    scheduler_destroy(loader->batching.scheduler);
    ring_destroy(loader->batching.ring);
    workers_destroy(shared->workers);
    position_destroy(shared->position);
    join_destroy(loader->batching.join);
    join_schemas_free(&loader->sides);
    strings_free(&shared->columns);
    free(loader->batching.resumed.runs);
    free(loader);
}

Next loader_next(DataLoader *loader, double deadline, Batch **batch, Error *error)
{
    if (loader->held == 2) {
        ring_release(loader->batching.ring);
        loader->held--;
    }
    Next next = ring_next(loader->batching.ring, deadline, batch, error);
    loader->held += next == NEXT_BATCH;
    return next;
}

void loader_advance(DataLoader *loader, const Batch *batch)
{
    position_apply(loader->shared.position, &batch->advance);
    if (loader->batching.join)
        join_apply(loader->batching.join, &batch->joined);
}

const uint64_t *loader_join_counts(const DataLoader *loader)
{
    return loader->batching.join ? join_trained(loader->batching.join)->counts : NULL;
}

json_t *loader_save(DataLoader *loader, Bytes *pending)
{
    if (loader->batching.join)
        join_save(loader->batching.join, pending);
    return position_save(loader->shared.position);
}

static void commit_track(Input *input, const Config *config, const InputState *track)
{
    NamedCursor *parts = memory_allocate(track->mark_count, sizeof *parts);
    for (size_t i = 0; i < track->mark_count; i++)
        parts[i] = (NamedCursor){track->marks[i]->name, track->marks[i]->cursors[TRAINED]};
    input->source->commit(input, config, parts, track->mark_count);
    free(parts);
}

void loader_commit(DataLoader *loader, const json_t *saved)
{
    const Inputs *inputs = loader_inputs(loader);
    Position *position = NULL;
    Error ignored;
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        if (input->source->commit && !position)
            position = position_create(saved, &ignored);
        for (size_t i = 0; input->source->commit && position && i < position->track_count; i++)
            if (!strcmp(position->tracks[i]->identity, input->identity))
                commit_track(input, loader->loading.decoding.config, position->tracks[i]);
    }
    position_destroy(position);
}

Position *loader_position(DataLoader *loader)
{
    return loader->shared.position;
}

const Inputs *loader_inputs(const DataLoader *loader)
{
    return scheduler_inputs(loader->batching.scheduler);
}

double loader_slept(const DataLoader *loader)
{
    return ring_slept(loader->batching.ring);
}

double loader_fill(DataLoader *loader)
{
    return ring_fill(loader->batching.ring);
}

const char *loader_layout(DataLoader *loader, Strings *columns)
{
    LoaderContext *shared = &loader->shared;
    workers_lock(shared->workers);
    const char *format = shared->format;
    for (size_t i = 0; i < shared->columns.count; i++)
        strings_add(columns, shared->columns.items[i]);
    workers_unlock(shared->workers);
    return format;
}
