/* Attention, with one tile for each sequence and head. A tile processes blocks of queries, whose
 * scores stay in the thread's scratch memory. With a window, a block is multiplied only with the
 * keys that some of its queries attend to. */
#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

#include <string.h>

enum { QUERY_BLOCK = 64, TILES_PER_THREAD = 32 };

typedef struct AttentionTiles {
    const Cpu *cpu;
    const Attention *attention;
    const AttentionGradients *gradients;
    float *scratch;
    size_t block_floats, tiles;

    /* A key that is d after its query has the offset `furthest` + d. */
    size_t furthest, offsets;
    float *biases;         /* [heads][offsets], divided by the scale */
    float *offset_sums;    /* [threads][offsets]: the gradients of one head's scores */
    float *bias_gradients; /* [sequences][BIAS_BUCKETS][heads] */
} AttentionTiles;

/* Some queries of one sequence and head. */
typedef struct QueryBlock {
    const Cpu *cpu;
    const Attention *attention;
    int thread;
    SequenceSpan span;
    size_t head, width, first, count, stride;
    size_t first_key, keys;                   /* those within its reach */
    size_t query_at, key_at, r_at, distances; /* offsets of the first rows; how many rows of r */
    float *scores, *score_gradients, *by_distance;

    /* NULL, or the places in AttentionTiles' arrays for the block's first query and key. */
    const float *biases;
    float *offset_sums;

    /* The sequence and head to prefetch. The span is empty if there is none. */
    SequenceSpan next;
    size_t next_column;
} QueryBlock;

/* c = a b', over the head's columns of both. */
static void multiply_transposed(const QueryBlock *block, const float *a, const float *b,
                                size_t b_rows, float *c)
{
    cpu_multiply(block->cpu,
                 (Gemm){block->count,
                        b_rows,
                        block->attention->head_size,
                        {a, block->width, 1},
                        {b, 1, block->width},
                        c,
                        block->stride,
                        false,
                        NULL,
                        .activation = ACTIVATION_NONE},
                 block->thread);
}

/* c = scores b, or scores' b if `transposed`. With `accumulate` the result is added to c. */
static void multiply_scores(const QueryBlock *block, const float *scores, size_t keys,
                            bool transposed, const float *b, float *c, bool accumulate)
{
    Matrix a = transposed ? (Matrix){scores, 1, block->stride} : (Matrix){scores, block->stride, 1};
    cpu_multiply(block->cpu,
                 (Gemm){transposed ? keys : block->count,
                        block->attention->head_size,
                        transposed ? block->count : keys,
                        a,
                        {b, block->width, 1},
                        c,
                        block->width,
                        accumulate,
                        NULL,
                        .activation = ACTIVATION_NONE},
                 block->thread);
}

/* The position of query i's first key in the block's scores by distance. */
static float *shifted(const QueryBlock *block, size_t i)
{
    return block->by_distance + i * block->stride + (block->count - 1 - i);
}

static void score(const QueryBlock *block)
{
    const Attention *attention = block->attention;
    multiply_transposed(block, attention->q + block->query_at, attention->k + block->key_at,
                        block->keys, block->scores);
    for (size_t i = 0; block->biases && i < block->count; i++)
        block->cpu->rows->add_multiple(block->keys, 1, block->biases - i,
                                       block->scores + i * block->stride);
    if (!attention->r)
        return;
    multiply_transposed(block, attention->relative_q + block->query_at, attention->r + block->r_at,
                        block->distances, block->by_distance);
    for (size_t i = 0; i < block->count; i++)
        block->cpu->rows->add_multiple(block->keys, 1, shifted(block, i),
                                       block->scores + i * block->stride);
}

static ScoreRow describe_row(const QueryBlock *block, size_t i)
{
    const Attention *attention = block->attention;
    uint32_t query = (uint32_t)(block->first + i), first_key = (uint32_t)block->first_key;
    Positions keys = arithmetic_attended_keys(attention, block->span, query);
    uint32_t stream =
        arithmetic_stream(&attention->dropout, block->span.query + query, (uint32_t)block->head);
    return (ScoreRow){block->keys,
                      {keys.first - first_key, keys.end - first_key},
                      arithmetic_is_padding(block->span, query) ? 0 : attention->scale,
                      &attention->dropout,
                      stream + first_key * DROPOUT_STRIDE};
}

static float *log_sum_of(const QueryBlock *block, size_t i)
{
    return block->attention->log_sums +
           (block->span.query + block->first + i) * block->attention->heads + block->head;
}

static inline __attribute__((always_inline)) void prefetch_row(const QueryBlock *block,
                                                               const float *matrix, size_t row)
{
    const float *start = matrix + row * block->width + block->next_column;
    for (size_t i = 0; i < block->attention->head_size; i += CACHE_LINE / sizeof(float))
        __builtin_prefetch(start + i, 0, 2);
}

/* A short sequence has too little arithmetic to hide the latency of memory. So query i of a block
 * prefetches some rows of the next head. The CPU would drop prefetches that all came at once. */
static inline __attribute__((always_inline)) void
prefetch_next(const QueryBlock *block, const AttentionGradients *gradients, size_t i)
{
    const Attention *attention = block->attention;
    SequenceSpan next = block->next;
    for (size_t row = next.query + i; row < next.query + next.queries; row += block->count) {
        prefetch_row(block, attention->q, row);
        prefetch_row(block, attention->y, row);
        if (gradients) {
            prefetch_row(block, gradients->y, row);
            prefetch_row(block, gradients->q, row);
        }
    }
    for (size_t row = next.key + i; row < next.key + next.keys; row += block->count) {
        prefetch_row(block, attention->k, row);
        prefetch_row(block, attention->v, row);
        if (gradients) {
            prefetch_row(block, gradients->k, row);
            prefetch_row(block, gradients->v, row);
        }
    }
}

static void forward(const QueryBlock *block)
{
    const Attention *attention = block->attention;
    for (size_t i = 0; i < block->count; i++) {
        ScoreRow row = describe_row(block, i);
        prefetch_next(block, NULL, i);
        *log_sum_of(block, i) =
            block->cpu->rows->softmax_scores(&row, block->scores + i * block->stride);
    }
    multiply_scores(block, block->scores, block->keys, false, attention->v + block->key_at,
                    attention->y + block->query_at, false);
}

/* Whether the blocks reach different keys, so that the first block does not write all of the keys'
 * gradients. */
static bool is_windowed(const Attention *attention, SequenceSpan span)
{
    return attention->window && span.keys > attention->window + 1;
}

static void backward(const QueryBlock *block, const AttentionGradients *gradients)
{
    const Attention *attention = block->attention;
    const RowKernels *kernels = block->cpu->rows;
    size_t keys = block->keys, query = block->query_at, key = block->key_at;
    bool adds_to_keys = block->first || is_windowed(attention, block->span);
    multiply_transposed(block, gradients->y + query, attention->v + key, keys,
                        block->score_gradients);
    for (size_t i = 0, at = query; i < block->count; i++, at += block->width) {
        ScoreRow row = describe_row(block, i);
        prefetch_next(block, gradients, i);
        kernels->softmax_scores_backward(
            &row, *log_sum_of(block, i),
            kernels->dot(attention->head_size, gradients->y + at, attention->y + at),
            attention->scale, block->scores + i * block->stride,
            block->score_gradients + i * block->stride);
        if (block->offset_sums)
            kernels->add_multiple(keys, 1, block->score_gradients + i * block->stride,
                                  block->offset_sums - i);
    }
    multiply_scores(block, block->scores, keys, true, gradients->y + query, gradients->v + key,
                    adds_to_keys);
    multiply_scores(block, block->score_gradients, keys, true, attention->q + query,
                    gradients->k + key, adds_to_keys);
    multiply_scores(block, block->score_gradients, keys, false, attention->k + key,
                    gradients->q + query, false);
    if (!attention->r)
        return;
    memset(block->by_distance, 0, block->count * block->stride * sizeof(float));
    for (size_t i = 0; i < block->count; i++)
        memcpy(shifted(block, i), block->score_gradients + i * block->stride, keys * sizeof(float));
    multiply_scores(block, block->by_distance, block->distances, false, attention->r + block->r_at,
                    gradients->relative_q + query, false);
    multiply_scores(block, block->by_distance, block->distances, true,
                    attention->relative_q + query, gradients->r + block->r_at, true);
}

static size_t bucket_of(const AttentionTiles *job, size_t offset)
{
    return arithmetic_bias_bucket((uint32_t)job->furthest, (uint32_t)offset);
}

/* Moves a thread's sums by offset to the buckets of this sequence and head. */
static void collect_bias_gradients(const AttentionTiles *job, size_t sequence, size_t head,
                                   float *offset_sums)
{
    const Attention *attention = job->attention;
    SequenceSpan span = attention->spans[sequence];
    float *buckets = job->bias_gradients + sequence * BIAS_BUCKETS * attention->heads + head;
    for (size_t at = job->furthest + 1 - span.queries; at < job->furthest + span.keys; at++) {
        buckets[bucket_of(job, at) * attention->heads] += offset_sums[at];
        offset_sums[at] = 0;
    }
}

static void clear_key_gradients(const AttentionTiles *job, SequenceSpan span, size_t head)
{
    size_t size = job->attention->head_size;
    for (size_t row = span.key; row < span.key + span.keys; row++) {
        size_t at = (row * job->attention->heads + head) * size;
        memset(job->gradients->k + at, 0, size * sizeof(float));
        memset(job->gradients->v + at, 0, size * sizeof(float));
    }
}

static void run_head(const AttentionTiles *job, size_t sequence, size_t head, int thread)
{
    const Attention *attention = job->attention;
    SequenceSpan span = attention->spans[sequence];
    size_t width = attention->heads * attention->head_size, column = head * attention->head_size;
    float *scratch = job->scratch + 3 * job->block_floats * (size_t)thread;
    bool is_last_head = head + 1 == attention->heads;
    size_t next_sequence = sequence + is_last_head;
    float *offset_sums = job->offset_sums ? job->offset_sums + job->offsets * (size_t)thread : NULL;
    if (job->gradients && is_windowed(attention, span))
        clear_key_gradients(job, span, head);
    for (size_t first = 0; first < span.queries; first += QUERY_BLOCK) {
        size_t count = MINIMUM(QUERY_BLOCK, span.queries - first);
        size_t furthest = span.keys - span.queries + first + count - 1;
        size_t distances = attention->r ? span.keys + count - 1 : 0;
        Positions reach = arithmetic_within_window(
            (Positions){(uint32_t)first, (uint32_t)(first + count)}, attention->window, span.keys);
        size_t keys = reach.end - reach.first, offset = job->furthest + reach.first - first;
        QueryBlock block = {
            .cpu = job->cpu,
            .attention = attention,
            .thread = thread,
            .span = span,
            .head = head,
            .width = width,
            .first = first,
            .count = count,
            .stride = round_up(MAXIMUM(keys, distances), WIDEST_VECTOR),
            .first_key = reach.first,
            .keys = keys,
            .query_at = (span.query + first) * width + column,
            .key_at = (span.key + reach.first) * width + column,
            .r_at = attention->r ? (attention->origin - furthest) * width + column : 0,
            .distances = distances,
            .scores = scratch,
            .score_gradients = scratch + job->block_floats,
            .by_distance = scratch + 2 * job->block_floats,
            .biases = job->biases ? job->biases + head * job->offsets + offset : NULL,
            .offset_sums = offset_sums ? offset_sums + offset : NULL};
        if (span.keys <= QUERY_BLOCK && next_sequence < attention->sequences) {
            block.next = attention->spans[next_sequence];
            block.next_column = is_last_head ? 0 : column + attention->head_size;
        }
        score(&block);
        if (job->gradients)
            backward(&block, job->gradients);
        else
            forward(&block);
    }
    if (offset_sums)
        collect_bias_gradients(job, sequence, head, offset_sums);
}

static void run_heads(void *argument, size_t tile, int thread)
{
    const AttentionTiles *job = argument;
    size_t heads = job->attention->heads, count = job->attention->sequences * heads;
    for (size_t i = count * tile / job->tiles; i < count * (tile + 1) / job->tiles; i++)
        run_head(job, i / heads, i % heads, thread);
}

/* All the sequences add to the gradient of r, so one thread takes them in order. */
static void run_all_sequences(void *argument, size_t head, int thread)
{
    const AttentionTiles *job = argument;
    for (size_t sequence = 0; sequence < job->attention->sequences; sequence++)
        run_head(job, sequence, head, thread);
}

/* Takes the scratch memory, and lays out the bias by offset, so that each query's is one run. */
static AttentionTiles plan_tiles(Cpu *cpu, const Attention *attention,
                                 const AttentionGradients *gradients)
{
    size_t threads = (size_t)thread_pool_size(cpu->pool), heads = attention->heads;
    AttentionTiles job = {
        cpu, attention, gradients,
        .block_floats = QUERY_BLOCK * round_up(attention->most_keys + QUERY_BLOCK, WIDEST_VECTOR),
        .furthest = attention->most_queries};
    if (attention->bias)
        job.offsets = round_up(job.furthest + attention->most_keys, WIDEST_VECTOR);
    bool learns_bias = attention->bias && gradients && gradients->bias;
    size_t blocks = 3 * job.block_floats * threads, biases = heads * job.offsets;
    size_t sums =
        learns_bias ? threads * job.offsets + attention->sequences * BIAS_BUCKETS * heads : 0;
    job.scratch = cpu_scratch(cpu, blocks + biases + sums);
    if (attention->bias)
        job.biases = job.scratch + blocks;
    for (size_t offset = 0; offset < job.offsets; offset++)
        for (size_t head = 0, row = bucket_of(&job, offset) * heads; head < heads; head++)
            job.biases[head * job.offsets + offset] =
                attention->bias[row + head] / attention->scale;
    if (learns_bias) {
        job.offset_sums = memset(job.biases + biases, 0, sums * sizeof(float));
        job.bias_gradients = job.offset_sums + threads * job.offsets;
    }
    return job;
}

/* The sums are those of the unscaled scores' gradients. */
static void sum_bias_gradients(const AttentionTiles *job)
{
    size_t count = BIAS_BUCKETS * job->attention->heads;
    if (!job->gradients->adds_bias)
        memset(job->gradients->bias, 0, count * sizeof(float));
    for (size_t sequence = 0; sequence < job->attention->sequences; sequence++)
        job->cpu->rows->add_multiple(count, 1 / job->attention->scale,
                                     job->bias_gradients + sequence * count, job->gradients->bias);
}

void cpu_attention_backward(Device *device, const Attention *attention,
                            const AttentionGradients *gradients)
{
    Cpu *cpu = (Cpu *)device;
    queue_flush(cpu->queue);
    AttentionTiles job = plan_tiles(cpu, attention, gradients);
    if (gradients && attention->r) {
        memset(gradients->r, 0,
               attention->r_rows * attention->heads * attention->head_size * sizeof(float));
        queue_run(cpu->queue, attention->heads, run_all_sequences, &job);
    } else {
        job.tiles = MINIMUM(attention->sequences * attention->heads,
                            TILES_PER_THREAD * (size_t)thread_pool_size(cpu->pool));
        queue_run(cpu->queue, job.tiles, run_heads, &job);
    }
    if (job.bias_gradients)
        sum_bias_gradients(&job);
}

void cpu_attention_forward(Device *device, const Attention *attention)
{
    cpu_attention_backward(device, attention, NULL);
}
