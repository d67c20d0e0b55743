#include "trainer/tune/data_cache.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "trainer/tasks/loading.h"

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
                 sizeof(Context) + sizeof *examples->offsets;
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

static void treat_as_one_input(DataCache *cache)
{
    cache->input_count = 1;
    cache->input_ends[0] = cache->train.count;
}

static void note_inputs(DataCache *cache, DataLoader *loader, const Config *config)
{
    const Inputs *inputs = loader_inputs(loader);
    cache->is_repeatable = !config->data.follow && !config->data.clicks.count;
    for (size_t i = 0; i < inputs->count; i++)
        cache->is_repeatable &= !inputs->items[i].once && !inputs->items[i].endless;

    cache->input_ends = memory_allocate(inputs->count + 1, sizeof *cache->input_ends);
    if (cache->is_partial || !cache->is_repeatable || config->data.interleave > 1) {
        treat_as_one_input(cache);
        return;
    }
    const Position *position = loader_position(loader);
    cache->input_count = inputs->count;
    for (size_t i = 0; i < position->input_count; i++) {
        const InputState *state = position->input_states[i];
        if (state->slot < inputs->count)
            cache->input_ends[state->slot] = state->epoch_states[TRAINED].taken;
    }
    for (size_t i = 1; i < inputs->count; i++)
        cache->input_ends[i] += cache->input_ends[i - 1];
}

/* One pass in input order, with nothing sampled: each trial shuffles and samples for itself. */
static bool read_train(DataCache *cache, Model *model, CacheLimits limits, Error *error)
{
    Config one_pass = *model->config;
    one_pass.train.epochs = 1;
    one_pass.train.shuffle = false;
    Decoding decoding = model_decoding(model);
    decoding.config = &one_pass;
    LoaderOptions loading = loading_for_training(&decoding);
    loading.split = SPLIT_ALL;
    loading.negatives = 0;

    Reading reading = {"data.train", &cache->train, limits, NULL};
    DataLoader *loader = read_inputs(&reading, loading, error);
    if (!loader)
        return false;
    cache->is_partial = reading.stopped_by;
    note_inputs(cache, loader, model->config);
    loader_layout(loader, &model->layout);
    loader_close(loader);
    return true;
}

static bool read_dev(DataCache *cache, Model *model, CacheLimits limits, Error *error)
{
    Decoding decoding = model_decoding(model);
    decoding.is_scored = true;
    Reading reading = {"data.dev", &cache->dev, limits, NULL};
    DataLoader *loader =
        read_inputs(&reading, loading_once(&decoding, &model->config->data.dev), error);
    bool is_read = loader;
    loader_close(loader);
    return is_read;
}

static void copy_dev_share(DataCache *cache, const Config *config)
{
    Sampling sampling = {SPLIT_DEV, config->data.dev_share, 0, config->job.seed};
    InputState input = {0};
    for (size_t i = 0, first = 0; i < cache->input_count; first = cache->input_ends[i++]) {
        Scheduled all = {.taken = {.examples = &cache->train,
                                   .first = first,
                                   .count = cache->input_ends[i] - first},
                         .input_state = &input};
        sampling_append(&sampling, &all, &cache->dev);
    }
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
static void hold_out_latest(DataCache *cache, const Schema *schema)
{
    Examples all = cache->train;
    TimedRow *rows = memory_allocate(all.count, sizeof *rows);
    for (size_t row = 0; row < all.count; row++)
        rows[row] = (TimedRow){all.contexts[row].time, row};
    qsort(rows, all.count, sizeof *rows, compare_rows);
    TimedRow last_trained = rows[all.count - all.count / DEV_PARTS - 1];
    free(rows);

    examples_init(&cache->train, schema);
    for (size_t row = 0; row < all.count; row++) {
        bool is_later = compare_rows(&(TimedRow){all.contexts[row].time, row}, &last_trained) > 0;
        examples_append(is_later ? &cache->dev : &cache->train, &all, row, 1);
    }
    examples_free(&all);
    treat_as_one_input(cache);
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
    *cache = (DataCache){.dev_kind = config->data.dev_share > 0 ? DEV_SHARE : DEV_LATEST};
    examples_init(&cache->train, &model->schema);
    examples_init(&cache->dev, &model->schema);
    CacheLimits dev_limits = {limits.rows, limits.bytes / DEV_PARTS, limits.seconds};
    limits.bytes -= dev_limits.bytes;
    if (!read_train(cache, model, limits, error))
        return false;

    if (config->data.dev.count) {
        cache->dev_kind = DEV_INPUTS;
        if (!read_dev(cache, model, dev_limits, error))
            return false;
    } else if (cache->dev_kind == DEV_SHARE) {
        copy_dev_share(cache, config);
    } else {
        hold_out_latest(cache, &model->schema);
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
    free(cache->input_ends);
}
