#include "pipeline/loader/data_loader.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "pipeline/join/columns.h"
#include "pipeline/join/saved_join.h"
#include "pipeline/join/schemas.h"
#include "pipeline/loader/known_schemas.h"

#include <stdlib.h>
#include <string.h>

enum { EXAMPLES_PER_READER = 3072, MOST_RING_EXAMPLES = 8192 };
enum { MOST_SLOTS_OF_LARGE_BATCHES = 16 };
enum { FEWEST_SLOTS = 6, MOST_SLOTS = 64, MOST_AUTOMATIC_READERS = 8, MOST_GPU_READERS = 14 };

/* Texts go through a window even without shuffling, because the window is where they are cut into
 * sequences and grouped into batches. */
enum { UNSHUFFLED_WINDOW = 4096 };

enum { MOST_CLOCK_SKEW = 60 * 1000 };

struct DataLoader {
    LoaderOptions options;
    LoaderContext context;
    Batching batching;
    Preview preview;
    JoinSchemas join_schemas;
    pthread_t thread;
    bool started;
    size_t held;
    uint64_t advanced; /* examples, in this run */
    int64_t newest_time;
};

static void *run_batcher(void *argument)
{
    stage_enter(STAGE_BATCHER);
    batcher_run(argument);
    stage_enter(STAGE_OTHER);
    return NULL;
}

/* The batcher counts as one reader thread. Half of the cores are left to a model on the CPU. A GPU
 * needs one for the trainer's thread, and the source needs one. */
static size_t count_readers(const LoaderOptions *options)
{
    size_t cores = (size_t)machine_cores(), readers = MINIMUM(cores / 2, MOST_AUTOMATIC_READERS);
    if (options->feeds_gpu && cores > 2)
        readers = MAXIMUM(readers, MINIMUM(cores - 2, MOST_GPU_READERS));
    size_t given = options->decoding.config->data.readers;
    return given ? given : MAXIMUM(readers, 1);
}

/* A short ring keeps its batches in the cache. More readers need more batches to work on. For a
 * GPU, every second reader gets a batch however large that is. */
static size_t count_slots(const LoaderOptions *options)
{
    if (options->decoding.codec)
        return FEWEST_SLOTS;
    size_t readers = count_readers(options);
    size_t examples = MINIMUM(readers * EXAMPLES_PER_READER, MOST_RING_EXAMPLES);
    size_t fewest = FEWEST_SLOTS + (options->feeds_gpu ? readers / 2 : 0);
    fewest = MINIMUM(fewest, MOST_SLOTS_OF_LARGE_BATCHES);
    return MINIMUM(MAXIMUM(examples / options->batch_size, fewest), MOST_SLOTS);
}

static const Schema *batch_schema(const LoaderOptions *options)
{
    return options->features.store ? options->features.store->plan->schema
                                   : options->decoding.schema;
}

static Join *resume_join(const LoaderOptions *options, Error *error)
{
    const Decoding *decoding = &options->decoding;
    const json_t *rest = json_object_get(options->saved, "join");
    const json_t *columns = json_object_get(rest, "columns");
    Partition assigned = options->schedule.assigned;
    if (!options->has_other_fields || !options->pending->size)
        return join_create(decoding->config, decoding->schema, options->pending, rest, assigned,
                           error);
    Bytes converted = {0};
    Join *join = NULL;
    if (columns && join_columns_convert(options->pending, columns, decoding->schema, &converted)) {
        join = join_create(decoding->config, decoding->schema, &converted, rest, assigned, error);
    } else {
        error_usage(error, "the checkpoint does not say which fields its waiting impressions have");
        error_hint(error, "Run the job with its earlier fields until it saves another checkpoint.");
    }
    bytes_free(&converted);
    return join;
}

static bool open_join(DataLoader *loader, Error *error)
{
    const LoaderOptions *options = &loader->options;
    const Decoding *decoding = &options->decoding;
    if (options->schedule.training && decoding->config->data.clicks.count) {
        loader->context.join_schemas = loader->join_schemas.decodings;
        if (!join_schemas_derive(&loader->join_schemas, decoding, error))
            return false;
        loader->batching.join = resume_join(options, error);
        return loader->batching.join != NULL;
    }
    if (!options->pending || options->schedule.may_continue || !join_has_pending(options->pending))
        return true;
    error_usage(error, "some impressions of the checkpoint still wait for their clicks, and "
                       "data.clicks is not set");
    return error_hint(error, "Set it again, or add --continue to go on without them.");
}

/* A time in the future would hide that a stream has died. */
static void note_time(DataLoader *loader, int64_t time)
{
    if (time > loader->newest_time && time <= timestamp_now() + MOST_CLOCK_SKEW)
        loader->newest_time = time;
}

static void note_saved_times(DataLoader *loader)
{
    const Position *position = loader->context.position;
    loader->newest_time = NO_TIME;
    for (size_t i = 0; i < position->input_count; i++)
        for (size_t j = 0; j < position->input_states[i]->partition_count; j++) {
            const LastMessage *last =
                &position->input_states[i]->partitions[j]->cursors[TRAINED].last;
            note_time(loader, last->hash ? last->time : NO_TIME);
        }
}

static bool start(DataLoader *loader, Error *error)
{
    const LoaderOptions *options = &loader->options;
    const Config *config = options->decoding.config;
    LoaderContext *context = &loader->context;
    Batching *batching = &loader->batching;
    *context = (LoaderContext){.decoding = &options->decoding,
                               .open_decoder = options->open_decoder,
                               .eager = options->eager,
                               .assigned = options->schedule.assigned};
    waiter_init(&context->batcher, true);
    if (!open_join(loader, error))
        return false;
    context->position = position_create(options->saved, error);
    if (!context->position)
        return false;
    value_counts_load(&context->position->values, batch_schema(options),
                      json_object_get(options->saved, "values"));
    note_saved_times(loader);
    known_schemas_load(config, options->saved);
    context->workers = workers_create(count_readers(options) - 1, error);
    if (!context->workers)
        return false;
    batching->scheduler = scheduler_create(context, &options->schedule, error);
    if (!batching->scheduler)
        return false;

    const Codec *codec = options->decoding.codec;
    batching->ring = ring_create(context->workers, count_slots(options), batch_schema(options),
                                 options->preparer, options->stage);
    preview_init(&loader->preview, options->viewer, batch_schema(options), options->batch_size);
    batching->preview = &loader->preview;
    Advance *moved = &context->position->moved;
    if (options->features.store)
        batching->features =
            feature_stage_create(&options->features, &moved->features, &moved->values);
    batching->watcher = options->watcher;
    batching->context = context;
    batching->batch_size = options->batch_size;
    batching->batch_tokens = options->batch_tokens;
    batching->evict_after = options->schedule.training ? config->table.evict_after.seconds : 0;
    batching->negatives = options->negatives;
    batching->shuffles = options->schedule.training && config->train.shuffle;
    if (batching->shuffles)
        batching->window_size = config->train.shuffle_window;
    else if (options->schedule.training && codec)
        batching->window_size = UNSHUFFLED_WINDOW;
    batching->split = config->data.dev_share > 0 ? options->split : SPLIT_ALL;
    if (options->has_other_fields)
        context->position->window.checksum = 0;
    window_copy(&batching->resumed, &context->position->window);
    loader->started = thread_start(&loader->thread, "batcher", run_batcher, batching, error);
    return loader->started;
}

DataLoader *loader_open(const LoaderOptions *options, Error *error)
{
    DataLoader *loader = memory_allocate(1, sizeof *loader);
    loader->options = *options;
    loader->options.schedule.keeps_order =
        options->features.store && options->features.store->plan->has_state;
    if (start(loader, error))
        return loader;
    loader_close(loader);
    return NULL;
}

void loader_close(DataLoader *loader)
{
    if (!loader)
        return;
    LoaderContext *context = &loader->context;
    if (loader->started) {
        workers_lock(context->workers);
        context->stopping = true;
        workers_wake(&context->batcher);
        workers_unlock(context->workers);
        ring_close(loader->batching.ring);
        pthread_join(loader->thread, NULL);
    }
    scheduler_destroy(loader->batching.scheduler);
    ring_destroy(loader->batching.ring);
    workers_destroy(context->workers);
    position_destroy(context->position);
    feature_stage_destroy(loader->batching.features);
    join_destroy(loader->batching.join);
    join_schemas_free(&loader->join_schemas);
    input_layout_free(&context->layout);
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

Next loader_peek(DataLoader *loader, double deadline, const Batch **batch)
{
    return ring_peek(loader->batching.ring, deadline, batch);
}

bool loader_is_previewing(const DataLoader *loader)
{
    return loader->preview.is_open;
}

size_t loader_allow(DataLoader *loader, uint32_t batches)
{
    return ring_allow(loader->batching.ring, batches);
}

void loader_advance(DataLoader *loader, const Batch *batch)
{
    if (batch->examples.count)
        note_time(loader, batch->examples.contexts[batch->examples.count - 1].time);
    position_apply(loader->context.position, &batch->advance);
    FeatureStore *store = loader->options.features.store;
    loader->advanced += batch->examples.count;
    if (store && store->thaws_after)
        store->thaws_after -= MINIMUM(batch->examples.count, store->thaws_after - 1);
    if (batch->advance.features.count)
        store_apply(store, &batch->advance.features);
    if (loader->batching.join)
        join_apply(loader->batching.join, &batch->joined);
}

/* More examples than the ring holds, with any number of readers. */
static uint64_t examples_beyond_ring(const DataLoader *loader)
{
    return MAXIMUM(MOST_RING_EXAMPLES, MOST_SLOTS_OF_LARGE_BATCHES * loader->options.batch_size) +
           1;
}

void loader_freeze_features(DataLoader *loader)
{
    loader->options.features.store->is_frozen = true;
    feature_stage_freeze(loader->batching.features);
}

uint64_t loader_feature_delay(const DataLoader *loader)
{
    return examples_beyond_ring(loader) + loader->batching.window_size + loader->options.batch_size;
}

void loader_thaw_features(DataLoader *loader)
{
    uint64_t examples = loader->options.features.store->thaws_after = examples_beyond_ring(loader);
    feature_stage_thaw(loader->batching.features, loader->advanced + examples);
}

const uint64_t *loader_join_counts(const DataLoader *loader)
{
    return loader->batching.join ? join_trained(loader->batching.join)->counts : NULL;
}

json_t *loader_save(DataLoader *loader, Bytes *pending)
{
    Position *position = loader->context.position;

    /* The window is passed over, and may have features from before the guard's rollback. */
    if (loader->options.features.store && loader->options.features.store->is_frozen)
        position->window.checksum = 0;
    json_t *saved = position_save(position);
    json_object_set_new(
        saved, "values",
        value_counts_save(&position->values, batch_schema(&loader->options), false));
    known_schemas_save(saved);
    if (loader->batching.join) {
        json_t *join = join_save(loader->batching.join, pending);
        json_object_set_new(join, "columns",
                            join_columns_describe(loader->options.decoding.schema));
        json_object_set_new(saved, "join", join);
    }
    return saved;
}

static void commit_input(Input *input, const Config *config, const InputState *state)
{
    NamedCursor *parts = memory_allocate(state->partition_count, sizeof *parts);
    for (size_t i = 0; i < state->partition_count; i++)
        parts[i] =
            (NamedCursor){state->partitions[i]->name, state->partitions[i]->cursors[TRAINED]};
    input->source->commit(input, config, parts, state->partition_count);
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
        for (size_t i = 0; input->source->commit && position && i < position->input_count; i++)
            if (!strcmp(position->input_states[i]->identity, input->identity))
                commit_input(input, loader->options.decoding.config, position->input_states[i]);
    }
    position_destroy(position);
}

int64_t loader_newest_time(const DataLoader *loader)
{
    return loader->newest_time;
}

StreamHealth loader_health(DataLoader *loader)
{
    workers_lock(loader->context.workers);
    StreamHealth health = loader->context.health;
    workers_unlock(loader->context.workers);
    known_schemas_get_wait(&health);
    return health;
}

Position *loader_position(DataLoader *loader)
{
    return loader->context.position;
}

const Inputs *loader_inputs(const DataLoader *loader)
{
    return scheduler_inputs(loader->batching.scheduler);
}

WaitTimes loader_wait_times(const DataLoader *loader)
{
    return ring_wait_times(loader->batching.ring);
}

double loader_fill(DataLoader *loader)
{
    return ring_fill(loader->batching.ring);
}

void loader_layout(DataLoader *loader, InputLayout *layout)
{
    workers_lock(loader->context.workers);
    input_layout_copy(layout, &loader->context.layout);
    workers_unlock(loader->context.workers);
}
