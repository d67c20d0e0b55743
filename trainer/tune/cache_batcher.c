#include "trainer/tune/cache_batcher.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

static bool shuffles(const CacheBatcher *batcher)
{
    return batcher->config->train.shuffle && batcher->cache->is_repeatable;
}

static uint64_t shuffle_key(const CacheBatcher *batcher, const size_t *run)
{
    return scheduler_shuffle_key(batcher->config->job.seed, batcher->epoch,
                                 batcher->cache->runs[*run].input);
}

static int compare_runs(const void *one, const void *other, void *batcher)
{
    uint64_t a = shuffle_key(batcher, one), b = shuffle_key(batcher, other);
    return (a > b) - (a < b);
}

static void begin_epoch(CacheBatcher *batcher)
{
    batcher->run = 0;
    if (shuffles(batcher) && batcher->cache->shuffles_runs)
        qsort_r(batcher->order, batcher->cache->run_count, sizeof(size_t), compare_runs, batcher);
}

void cache_batcher_init(CacheBatcher *batcher, const DataCache *cache, const Config *config,
                        const Schema *schema)
{
    *batcher = (CacheBatcher){
        .cache = cache,
        .config = config,
        .sampling = {.negatives = config->data.negatives < 1 ? config->data.negatives : 0,
                     .seed = config->job.seed},
        .order = memory_allocate(cache->run_count, sizeof(size_t))};
    shuffle_window_init(&batcher->window, &(Decoding){.config = config, .schema = schema});
    examples_init(&batcher->batch.examples, schema);
    for (size_t i = 0; i < cache->run_count; i++)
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
    return batcher->run < batcher->cache->run_count;
}

/* Reads on until `to` has this many examples, or the epoch has no more. */
static void read_records(CacheBatcher *batcher, Examples *to, size_t wanted)
{
    const DataCache *cache = batcher->cache;
    while (to->count < wanted && has_records(batcher)) {
        const CachedRun *run = &cache->runs[batcher->order[batcher->run]];
        size_t row = run->first_row + batcher->taken;
        size_t end =
            run + 1 < cache->runs + cache->run_count ? run[1].first_row : cache->train.count;
        if (row == end) {
            batcher->records = batcher->records_before_run += run->records;
            batcher->run++;
            batcher->taken = 0;
            continue;
        }
        size_t count = batcher->sampling.negatives > 0 ? 1 : MINIMUM(wanted - to->count, end - row);
        Origin last = cache->origins[row + count - 1];
        examples_append(to, &cache->train, row, count);
        sampling_apply_to_last(&batcher->sampling, to,
                               sampling_draw(last.key, batcher->epoch + 1, last.ordinal));
        batcher->records = batcher->records_before_run + last.ordinal + 1 - run->first_ordinal;
        batcher->taken += count;
        batcher->rows += count;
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
    return (double)(batcher->rows - waiting) / (double)batcher->cache->train.count;
}
