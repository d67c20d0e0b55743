#include "trainer/tune/data_cache.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "trainer/tasks/loading.h"
#include "trainer/tasks/lookup_files.h"

#include <math.h>
#include <stdlib.h>

/* Dev may take one part in so many of the memory. Without dev, such a part of train is held out. */
enum { DEV_PARTS = 5 };
enum { READING_BATCH = 4096 };

/* Examples.offsets has 32 bits. */
static const size_t MOST_IDS = (size_t)1 << 31;
static const double SIGNAL_POLL_SECONDS = 0.1;

typedef struct Reading {
    const char *key; /* of the inputs */
    Examples *examples;
    CacheLimits limits;
    const char *stopped_by; /* the limit that was reached, or NULL */
} Reading;

static uint64_t examples_bytes(const Examples *examples)
{
    size_t row = (examples->label_width + examples->number_width) * sizeof(float) +
                 sizeof(Context) + sizeof(Origin) + sizeof *examples->offsets;
    size_t id = sizeof *examples->keys + sizeof *examples->fields + sizeof *examples->values;
    return examples->count * row + examples_id_count(examples) * id;
}

static bool read_batches(Reading *reading, DataLoader *loader, Error *error)
{
    Examples *examples = reading->examples;
    double deadline = clock_seconds() + reading->limits.seconds;
    while (!reading->stopped_by) {
        Batch *batch;
        Next next = loader_next(loader, clock_seconds() + SIGNAL_POLL_SECONDS, &batch, error);
        if (signals_received()) {
            *error = (Error){.kind = ERROR_FAILED};
            return false;
        }
        if (next == NEXT_END || next == NEXT_FAILED)
            return next == NEXT_END;
        if (next == NEXT_BATCH) {
            size_t count = MINIMUM(batch->examples.count, reading->limits.rows - examples->count);
            examples_append(examples, &batch->examples, 0, count);
            loader_advance(loader, batch);
            if (count < batch->examples.count)
                reading->stopped_by = "--rows";
        }
        if (examples_bytes(examples) > reading->limits.bytes ||
            examples_id_count(examples) > MOST_IDS)
            reading->stopped_by = "memory";
        if (clock_seconds() > deadline)
            reading->stopped_by = "the time for reading";
    }
    return true;
}

/* Returns the loader, which has read as far as the limits allow; or NULL. */
static DataLoader *read_inputs(Reading *reading, LoaderOptions loading, Error *error)
{
    loading.batch_size = READING_BATCH;
    DataLoader *loader = loader_open(&loading, error);
    bool is_read = loader && read_batches(reading, loader, error);
    if (is_read && !reading->examples->count) {
        is_read = error_set(error, "%s gave no example", reading->key);
        if (reading->stopped_by)
            error_hint(error, "A larger --budget waits longer for them.");
    }
    if (!is_read) {
        loader_close(loader);
        return NULL;
    }
    if (reading->stopped_by)
        log_info("using only the first %zu examples of %s, which is the limit of %s",
                 reading->examples->count, reading->key, reading->stopped_by);
    return loader;
}

static void add_run(DataCache *cache, CachedRun run)
{
    ARRAY_RESERVE(cache->runs, cache->run_capacity, cache->run_count + 1);
    cache->runs[cache->run_count++] = run;
}

static void add_origin(DataCache *cache, Origin origin)
{
    ARRAY_RESERVE(cache->origins, cache->origin_capacity, cache->origin_count + 1);
    cache->origins[cache->origin_count++] = origin;
}

typedef struct Watching {
    DataCache *cache;
    Sampling sampling;
} Watching;

/* On the batcher's thread, which is ahead of the rows. */
static void note_origins(void *context, const Scheduled *scheduled)
{
    Watching *watching = context;
    DataCache *cache = watching->cache;
    const Taken *taken = &scheduled->taken;
    size_t input = scheduled->input_state->slot;
    if (!cache->run_count || cache->runs[cache->run_count - 1].input != input ||
        !scheduled->ordinal)
        add_run(cache, (CachedRun){input, cache->origin_count, scheduled->ordinal, 0});
    cache->runs[cache->run_count - 1].records += taken->count;
    for (size_t i = 0; i < taken->count; i++) {
        Origin origin = {sampling_key(taken->examples, taken->first + i), scheduled->ordinal + i};
        if (sampling_is_in_split(&watching->sampling, origin.key, origin.ordinal))
            add_origin(cache, origin);
    }
}

/* For rows that are not simply the inputs' records. They count as those of a single file. */
static void renumber_rows(DataCache *cache)
{
    cache->run_count = cache->origin_count = 0;
    add_run(cache, (CachedRun){.records = cache->train.count});
    for (size_t row = 0; row < cache->train.count; row++)
        add_origin(cache, (Origin){sampling_key(&cache->train, row), row});
}

static bool is_repeatable(const Inputs *inputs, const Config *config)
{
    for (size_t i = 0; i < inputs->count; i++)
        if (inputs->items[i].once || inputs->items[i].endless)
            return false;
    return !config->data.follow && !config->data.clicks.count;
}

/* One pass in input order, with all the negatives: each trial shuffles and samples for itself. It
 * leaves the model's feature store as a job's first epoch would. */
static bool read_train(DataCache *cache, Model *model, FeatureOptions features, CacheLimits limits,
                       Error *error)
{
    const Config *config = model->config;
    Config one_pass = *config;
    one_pass.train.epochs = 1;
    one_pass.train.shuffle = false;
    Decoding decoding = model_decoding(model);
    decoding.config = &one_pass;
    LoaderOptions loading = loading_for_training(&decoding);
    loading.negatives = 0;
    loading.features = features;
    Watching watching = {cache, {.split = SPLIT_TRAIN, .dev_share = config->data.dev_share}};
    if (!config->data.clicks.count)
        loading.watcher = (TakeWatcher){note_origins, &watching};

    Reading reading = {"data.train", &cache->train, limits, NULL};
    DataLoader *loader = read_inputs(&reading, loading, error);
    if (!loader)
        return false;
    cache->is_partial = reading.stopped_by;
    cache->is_repeatable = is_repeatable(loader_inputs(loader), config);
    cache->shuffles_runs =
        config->data.interleave == 1 && !(model->store && model->store->plan->has_state);
    loader_layout(loader, &model->layout);
    loader_close(loader);
    if (cache->is_partial || config->data.clicks.count)
        renumber_rows(cache);
    return true;
}

static bool read_dev(DataCache *cache, Model *model, CacheLimits limits, Error *error)
{
    const Config *config = model->config;
    bool is_share = cache->dev_kind == DEV_SHARE;
    Decoding decoding = model_decoding(model);
    decoding.is_scored = true;
    LoaderOptions loading =
        loading_once(&decoding, is_share ? &config->data.train : &config->data.dev);
    loading.split = is_share ? SPLIT_DEV : SPLIT_ALL;
    loading.features =
        (FeatureOptions){.store = model->store,
                         .use = config->eval.advance_features ? FEATURES_ADVANCE : FEATURES_READ};
    if (is_share && cache->is_partial) {
        double share = config->data.dev_share;
        limits.rows = (uint64_t)ceil((double)cache->train.count * share / (1 - share));
    }
    Reading reading = {is_share ? "data.dev_share" : "data.dev", &cache->dev, limits, NULL};
    DataLoader *loader = read_inputs(&reading, loading, error);
    bool is_read = loader;
    loader_close(loader);
    return is_read;
}

typedef struct TimedRow {
    int64_t time;
    size_t row;
} TimedRow;

static int compare_rows(const void *one, const void *other)
{
    const TimedRow *a = one, *b = other;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* Rows go by their time, and those with equal times or none by their place. */
static void hold_out_latest(DataCache *cache, const Examples *all)
{
    TimedRow *rows = memory_allocate(all->count, sizeof *rows);
    for (size_t row = 0; row < all->count; row++)
        rows[row] = (TimedRow){all->contexts[row].time, row};
    qsort(rows, all->count, sizeof *rows, compare_rows);
    TimedRow last_trained = rows[all->count - all->count / DEV_PARTS - 1];
    free(rows);

    for (size_t row = 0; row < all->count; row++) {
        bool is_later = compare_rows(&(TimedRow){all->contexts[row].time, row}, &last_trained) > 0;
        examples_append(is_later ? &cache->dev : &cache->train, all, row, 1);
    }
    renumber_rows(cache);
}

void data_cache_split_again(DataCache *earlier, const DataCache *cache)
{
    Schema widths = {.labels = cache->train.label_width, .numbers = cache->train.number_width};
    *earlier = (DataCache){.dev_kind = DEV_LATEST, .is_repeatable = cache->is_repeatable};
    examples_init(&earlier->train, &widths);
    examples_init(&earlier->dev, &widths);
    hold_out_latest(earlier, &cache->train);
}

static void note_largest(DataCache *cache, const Examples *examples)
{
    for (size_t row = 0; row < examples->count; row++)
        cache->largest_weight = fmaxf(cache->largest_weight, examples->contexts[row].weight);
    for (size_t id = 0; id < examples_id_count(examples); id++)
        cache->largest_value = fmaxf(cache->largest_value, fabsf(examples->values[id]));
}

bool data_cache_fill(DataCache *cache, Model *model, CacheLimits limits, Error *error)
{
    const Config *config = model->config;
    *cache = (DataCache){.dev_kind = config->data.dev.count ? DEV_INPUTS : DEV_LATEST};
    if (config->data.dev_share > 0)
        cache->dev_kind = DEV_SHARE;
    examples_init(&cache->train, &model->schema);
    examples_init(&cache->dev, &model->schema);
    CacheLimits dev_limits = {limits.rows, limits.bytes / DEV_PARTS, limits.seconds};
    limits.bytes -= dev_limits.bytes;

    LookupFiles *lookups = NULL;
    if (model->store && !(lookups = lookup_files_open(model->store, config, NULL, error)))
        return false;
    bool is_read = read_train(
        cache, model, lookups ? lookup_files_options(lookups) : (FeatureOptions){0}, limits, error);
    lookup_files_close(lookups);
    if (!is_read)
        return false;

    if (cache->dev_kind == DEV_LATEST) {
        Examples all = cache->train;
        examples_init(&cache->train, &model->schema);
        hold_out_latest(cache, &all);
        examples_free(&all);
    } else if (!read_dev(cache, model, dev_limits, error)) {
        return false;
    }
    note_largest(cache, &cache->train);
    note_largest(cache, &cache->dev);
    if (!cache->dev.count)
        return error_set(error, "%zu examples are too few to hold some out", cache->train.count);
    return true;
}

void data_cache_free(DataCache *cache)
{
    examples_free(&cache->train);
    examples_free(&cache->dev);
    free(cache->origins);
    free(cache->runs);
}
