#include "trainer/tune/cache_batcher.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

static bool shuffles(const CacheBatcher *batcher)
{
    return batcher->config->train.shuffle && batcher->cache->is_repeatable;
}

static int compare_inputs(const void *one, const void *other, void *context)
{
    const CacheBatcher *batcher = context;
    uint64_t seed = batcher->config->job.seed;
    uint64_t a = scheduler_shuffle_key(seed, batcher->epoch, *(const size_t *)one),
             b = scheduler_shuffle_key(seed, batcher->epoch, *(const size_t *)other);
    return (a > b) - (a < b);
}

static void begin_epoch(CacheBatcher *batcher)
{
    batcher->input = batcher->taken = 0;
    if (shuffles(batcher))
        qsort_r(batcher->order, batcher->cache->input_count, sizeof(size_t), compare_inputs,
                batcher);
}

void cache_batcher_init(CacheBatcher *batcher, const DataCache *cache, const Decoding *decoding)
{
    const Config *config = decoding->config;
    *batcher = (CacheBatcher){
        .cache = cache,
        .config = config,
        .sampling = {cache->dev_kind == DEV_SHARE ? SPLIT_TRAIN : SPLIT_ALL, config->data.dev_share,
                     config->data.negatives < 1 ? config->data.negatives : 0, config->job.seed},
        .order = memory_allocate(cache->input_count, sizeof(size_t))};
    shuffle_window_init(&batcher->window, decoding);
    examples_init(&batcher->batch.examples, decoding->schema);
    for (size_t i = 0; i < cache->input_count; i++)
        batcher->order[i] = i;
    begin_epoch(batcher);
}

void cache_batcher_free(CacheBatcher *batcher)
{
    shuffle_window_free(&batcher->window);
    examples_free(&batcher->batch.examples);
    free(batcher->batch.advance.window.runs);
    free(batcher->order);
}

static bool has_records(const CacheBatcher *batcher)
{
    return batcher->input < batcher->cache->input_count;
}

/* Reads on until `to` has this many examples, or the epoch has no more. */
static void read_records(CacheBatcher *batcher, Examples *to, size_t wanted)
{
    const DataCache *cache = batcher->cache;
    InputState state = {.epoch_states[AHEAD].passes = batcher->epoch + 1};
    while (to->count < wanted && has_records(batcher)) {
        size_t input = batcher->order[batcher->input];
        size_t first = (input ? cache->input_ends[input - 1] : 0) + batcher->taken;
        size_t count = MINIMUM(wanted - to->count, cache->input_ends[input] - first);
        Scheduled scheduled = {.taken = {.examples = &cache->train, .first = first, .count = count},
                               .input_state = &state,
                               .ordinal = batcher->taken};
        sampling_append(&batcher->sampling, &scheduled, to);
        batcher->records += count;
        batcher->taken += count;
        if (first + count == cache->input_ends[input]) {
            batcher->input++;
            batcher->taken = 0;
        }
    }
}

static void fill_window(CacheBatcher *batcher)
{
    ShuffleWindow *window = &batcher->window;
    shuffle_window_close(window, &batcher->batch);
    read_records(batcher, &window->records, batcher->config->train.shuffle_window);
    shuffle_window_seal(window, batcher->config->job.seed, batcher->records);
    shuffle_window_arrange(window, true, &batcher->batch);
}

static void read_shuffled(CacheBatcher *batcher)
{
    Batch *batch = &batcher->batch;
    while (batch->examples.count < batcher->config->train.batch_size) {
        if (shuffle_window_peek(&batcher->window))
            shuffle_window_emit(&batcher->window, batch);
        else if (has_records(batcher))
            fill_window(batcher);
        else
            break;
    }
}

const Batch *cache_batcher_next(CacheBatcher *batcher)
{
    Batch *batch = &batcher->batch;
    batch->examples.count = 0;
    if (shuffles(batcher))
        read_shuffled(batcher);
    else
        read_records(batcher, &batch->examples, batcher->config->train.batch_size);
    batch->ends_epoch = !has_records(batcher) && !shuffle_window_peek(&batcher->window);
    if (batch->ends_epoch) {
        batcher->epoch++;
        begin_epoch(batcher);
    }
    return batch;
}

double cache_batcher_epochs(const CacheBatcher *batcher)
{
    uint64_t waiting = batcher->window.items.count - batcher->window.state.emitted;
    return (double)(batcher->records - waiting) / (double)batcher->cache->train.count;
}
