/* The plain attention, in tiles of 32 queries by 32 keys; no more scores than that are ever stored.
 * A block owns 32 queries or 32 keys of one head, and loops over the tiles of the other side. Eight
 * lanes share a row: each computes every eighth score, and then sums every eighth column. */
#include "kernels/cuda/attention.cuh"

enum {
    TILE = 32,
    ROW_LANES = BLOCK / TILE,
    SCORES_PER_LANE = TILE / ROW_LANES,
    COLUMNS = WIDEST_HEAD / ROW_LANES
};

/* The odd column keeps rows in different banks. */
typedef float Tile[TILE][WIDEST_HEAD + 1];
typedef float Pairs[TILE][TILE + 1];

struct TypedAttention : Attention {
    NumberType type;

    __device__ __forceinline__ Numbers numbers(const float *matrix) const
    {
        return {matrix, type};
    }
};

struct ThreadIndex {
    SequenceSpan span;
    uint32_t head, row_in_tile, lane,
        first; /* `row_in_tile` is within the tile, which starts at `first` */
    size_t width, column;
    uint32_t dropout_seed;
};

static __device__ __forceinline__ ThreadIndex thread_index(const TypedAttention &job)
{
    return {job.spans[blockIdx.x],      blockIdx.z,
            threadIdx.x / ROW_LANES,    threadIdx.x % ROW_LANES,
            blockIdx.y * TILE,          job.heads * job.head_size,
            blockIdx.z * job.head_size, arithmetic_dropout_seed(&job.dropout)};
}

static __device__ __forceinline__ void load(Tile tile, const TypedAttention &job,
                                            const ThreadIndex &at, const float *from, size_t row,
                                            size_t rows)
{
    for (unsigned i = threadIdx.x; i < TILE * WIDEST_HEAD; i += BLOCK) {
        unsigned down = i / WIDEST_HEAD, across = i % WIDEST_HEAD;
        tile[down][across] = down < rows && across < job.head_size
                                 ? job.numbers(from)[(row + down) * at.width + at.column + across]
                                 : 0;
    }
}

static __device__ __forceinline__ void store(const TypedAttention &job, const ThreadIndex &at,
                                             float *to, size_t row, const float *sums, float scale)
{
#pragma unroll
    for (unsigned c = 0; c < COLUMNS; c++)
        if (at.lane + c * ROW_LANES < job.head_size)
            job.numbers(to).set(row * at.width + at.column + at.lane + c * ROW_LANES,
                                sums[c] * scale);
}

/* A Row is a pointer into a tile, or Numbers. */
template <typename Row> static __device__ __forceinline__ float dot(Row a, Row b, size_t count)
{
    float sum = 0;
#pragma unroll 8
    for (unsigned i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Adds the rows to this thread's columns, each weighted by its entry in `pairs`. */
static __device__ __forceinline__ void add_rows(const ThreadIndex &at, const Pairs pairs,
                                                const Tile rows, float *sums)
{
    for (unsigned other = 0; other < TILE; other++)
#pragma unroll
        for (unsigned c = 0; c < COLUMNS; c++)
            sums[c] += pairs[at.row_in_tile][other] * rows[other][at.lane + c * ROW_LANES];
}

static __device__ __forceinline__ size_t r_start(const TypedAttention &job, const ThreadIndex &at,
                                                 uint32_t query, uint32_t key)
{
    return (job.origin + key + at.span.queries - at.span.keys - query) * at.width + at.column;
}

static __device__ __forceinline__ size_t query_start(const ThreadIndex &at, uint32_t query)
{
    return ((size_t)at.span.query + query) * at.width + at.column;
}

static __device__ __forceinline__ bool attends(const TypedAttention &job, const ThreadIndex &at,
                                               uint32_t query, uint32_t key)
{
    Positions keys = arithmetic_attended_keys(&job, at.span, query);
    return query < at.span.queries && key >= keys.first && key < keys.end;
}

/* The rows of the other side, which has `count`, that are within the window of the block's own. */
static __device__ __forceinline__ Positions reach_of(const TypedAttention &job,
                                                     const ThreadIndex &at, uint32_t count)
{
    return arithmetic_within_window({at.first, at.first + TILE}, job.window, count);
}

template <typename Row>
static __device__ __forceinline__ float score(const TypedAttention &job, const ThreadIndex &at,
                                              uint32_t query, uint32_t key, Row q, Row k)
{
    float sum = dot(q, k, job.head_size);
    if (job.r)
        sum += dot(job.numbers(job.relative_q) + query_start(at, query),
                   job.numbers(job.r) + r_start(job, at, query, key), job.head_size);
    if (job.bias)
        return sum * job.scale + bias_of(job, at.head, query, key);
    return arithmetic_is_padding(at.span, query) ? 0 : sum * job.scale;
}

static __device__ __forceinline__ float
dropout_factor(const TypedAttention &job, const ThreadIndex &at, uint32_t query, uint32_t key)
{
    return arithmetic_dropout_factor(
        &job.dropout,
        arithmetic_seeded_stream(&job.dropout, at.dropout_seed, at.span.query + query, at.head),
        key);
}

static __global__ void attend(TypedAttention job)
{
    __shared__ Tile q, k, v;
    __shared__ Pairs weights;
    ThreadIndex at = thread_index(job);
    uint32_t query = at.first + at.row_in_tile;
    clear_unused_queries(job, job.numbers(job.y));
    if (at.first >= at.span.queries)
        return;
    load(q, job, at, job.q, at.span.query + at.first, at.span.queries - at.first);
    float largest = -1e30F, total = 0, sums[COLUMNS] = {};
    const Positions reach = reach_of(job, at, at.span.keys);
    for (uint32_t first = reach.first; first < reach.end; first += TILE) {
        load(k, job, at, job.k, at.span.key + first, at.span.keys - first);
        load(v, job, at, job.v, at.span.key + first, at.span.keys - first);
        __syncthreads(); // the keys and values are loaded
        float scores[SCORES_PER_LANE], before = largest;
#pragma unroll
        for (unsigned s = 0, other = at.lane; s < SCORES_PER_LANE; s++, other += ROW_LANES) {
            scores[s] = attends(job, at, query, first + other)
                            ? score(job, at, query, first + other, q[at.row_in_tile], k[other])
                            : -INFINITY;
            largest = fmaxf(largest, scores[s]);
        }
        largest = warp_largest(largest, ROW_LANES);
        float rescale = expf(before - largest);
        total *= rescale;
#pragma unroll
        for (unsigned s = 0, other = at.lane; s < SCORES_PER_LANE; s++, other += ROW_LANES) {
            float weight = expf(scores[s] - largest);
            total += weight;
            weights[at.row_in_tile][other] =
                weight != 0 ? weight * dropout_factor(job, at, query, first + other) : 0;
        }
#pragma unroll
        for (unsigned c = 0; c < COLUMNS; c++)
            sums[c] *= rescale;
        __syncthreads(); // the weights are written
        add_rows(at, weights, v, sums);
        __syncthreads(); // the values have been read
    }
    for (int distance = ROW_LANES / 2; distance; distance /= 2)
        total += __shfl_xor_sync(ALL_LANES, total, distance);
    if (query >= at.span.queries)
        return;
    store(job, at, job.y, at.span.query + query, sums, 1 / total);
    if (!at.lane)
        job.log_sums[(at.span.query + query) * job.heads + at.head] = largest + logf(total);
}

/* For each query, dy . y: the term that the softmax's backward pass subtracts from every weight's
 * gradient. */
static __global__ void find_shifts(TypedAttention job, const float *y_gradients, float *shifts)
{
    ThreadIndex at = thread_index(job);
    uint32_t query = at.first + at.row_in_tile;
    if (query < at.span.queries && !at.lane)
        shifts[(at.span.query + query) * job.heads + at.head] =
            dot(job.numbers(y_gradients) + query_start(at, query),
                job.numbers(job.y) + query_start(at, query), job.head_size);
}

struct Pair {
    float weight, derivative; /* the weight after dropout; the gradient of the unscaled score */
};

template <typename Row>
static __device__ __forceinline__ Pair pair_of(const TypedAttention &job, const ThreadIndex &at,
                                               const float *shifts, uint32_t query, uint32_t key,
                                               Row q, Row dy, Row k, Row v)
{
    if (!attends(job, at, query, key))
        return {0, 0};
    size_t row = (at.span.query + query) * job.heads + at.head;
    float weight = expf(score(job, at, query, key, q, k) - job.log_sums[row]);
    float factor = dropout_factor(job, at, query, key);
    return {weight * factor,
            weight * (dot(dy, v, job.head_size) * factor - shifts[row]) * job.scale};
}

/* The lanes of row b take bucket b, and each of them every eighth diagonal of the tile. */
static __device__ __forceinline__ float
sum_own_diagonals(const ThreadIndex &at, const Pairs derivatives, uint32_t first_key)
{
    static_assert((int)BIAS_BUCKETS == (int)TILE, "each row of threads sums one bucket");
    float sum = 0;
    for (uint32_t diagonal = at.lane; diagonal < 2 * TILE - 1; diagonal += ROW_LANES) {
        uint32_t query = diagonal < TILE ? diagonal : 0,
                 key = diagonal < TILE ? 0 : diagonal - TILE + 1;
        if (arithmetic_bias_bucket(at.first + query, first_key + key) != at.row_in_tile)
            continue;
        while (query < TILE && key < TILE)
            sum += derivatives[query++][key++];
    }
    return sum;
}

static __global__ void find_query_gradients(TypedAttention job, AttentionGradients gradients,
                                            float *partials)
{
    __shared__ Tile q, dy, k, v;
    __shared__ Pairs derivatives;
    ThreadIndex at = thread_index(job);
    uint32_t query = at.first + at.row_in_tile;
    clear_unused_queries(job, job.numbers(gradients.q));
    if (job.r)
        clear_unused_queries(job, job.numbers(gradients.relative_q));
    if (at.first >= at.span.queries)
        return;
    load(q, job, at, job.q, at.span.query + at.first, at.span.queries - at.first);
    load(dy, job, at, gradients.y, at.span.query + at.first, at.span.queries - at.first);
    float sums[COLUMNS] = {}, relative_sums[COLUMNS] = {}, bucket_sum = 0;
    const Positions reach = reach_of(job, at, at.span.keys);
    for (uint32_t first = reach.first; first < reach.end; first += TILE) {
        load(k, job, at, job.k, at.span.key + first, at.span.keys - first);
        load(v, job, at, job.v, at.span.key + first, at.span.keys - first);
        __syncthreads(); // the keys are loaded for the query gradients
        for (unsigned other = at.lane; other < TILE; other += ROW_LANES)
            derivatives[at.row_in_tile][other] =
                pair_of(job, at, partials, query, first + other, q[at.row_in_tile],
                        dy[at.row_in_tile], k[other], v[other])
                    .derivative;
        __syncthreads(); // the score gradients are written
        add_rows(at, derivatives, k, sums);
        if (gradients.bias)
            bucket_sum += sum_own_diagonals(at, derivatives, first);
        for (unsigned other = 0; job.r && other < TILE && attends(job, at, query, first + other);
             other++)
#pragma unroll
            for (unsigned c = 0; c < COLUMNS; c++)
                if (at.lane + c * ROW_LANES < job.head_size)
                    relative_sums[c] += derivatives[at.row_in_tile][other] *
                                        job.numbers(job.r)[r_start(job, at, query, first + other) +
                                                           at.lane + c * ROW_LANES];
        __syncthreads(); // the keys have been read
    }
    for (int distance = ROW_LANES / 2; gradients.bias && distance; distance /= 2)
        bucket_sum += __shfl_xor_sync(ALL_LANES, bucket_sum, distance);
    if (gradients.bias && !at.lane)
        bias_partial(job, partials, at.row_in_tile) = bucket_sum;
    if (query < at.span.queries)
        store(job, at, gradients.q, at.span.query + query, sums, 1);
    if (query < at.span.queries && job.r)
        store(job, at, gradients.relative_q, at.span.query + query, relative_sums, 1);
}

static __global__ void find_key_gradients(TypedAttention job, AttentionGradients gradients,
                                          const float *shifts)
{
    __shared__ Tile q, dy, k, v;
    __shared__ Pairs weights, derivatives;
    ThreadIndex at = thread_index(job);
    uint32_t key = at.first + at.row_in_tile;
    clear_unused_keys(job, job.numbers(gradients.k));
    clear_unused_keys(job, job.numbers(gradients.v));
    if (at.first >= at.span.keys)
        return;
    load(k, job, at, job.k, at.span.key + at.first, at.span.keys - at.first);
    load(v, job, at, job.v, at.span.key + at.first, at.span.keys - at.first);
    float key_sums[COLUMNS] = {}, value_sums[COLUMNS] = {};
    const Positions reach = reach_of(job, at, at.span.queries);
    for (uint32_t first = reach.first; first < reach.end; first += TILE) {
        load(q, job, at, job.q, at.span.query + first, at.span.queries - first);
        load(dy, job, at, gradients.y, at.span.query + first, at.span.queries - first);
        __syncthreads(); // the queries are loaded
        for (unsigned other = at.lane; other < TILE; other += ROW_LANES) {
            Pair pair = pair_of(job, at, shifts, first + other, key, q[other], dy[other],
                                k[at.row_in_tile], v[at.row_in_tile]);
            weights[at.row_in_tile][other] = pair.weight;
            derivatives[at.row_in_tile][other] = pair.derivative;
        }
        __syncthreads(); // the weights and score gradients are written
        add_rows(at, derivatives, q, key_sums);
        add_rows(at, weights, dy, value_sums);
        __syncthreads(); // the queries have been read
    }
    if (key >= at.span.keys)
        return;
    store(job, at, gradients.k, at.span.key + key, key_sums, 1);
    store(job, at, gradients.v, at.span.key + key, value_sums, 1);
}

/* A warp takes one row of r and one head, and each lane some of the pairs at that distance. */
static __global__ void find_r_gradients(TypedAttention job, AttentionGradients gradients,
                                        const float *shifts)
{
    FOR_EACH_WARP (item, job.r_rows * job.heads) {
        size_t row = item / job.heads;
        ThreadIndex at = {{},
                          (uint32_t)(item % job.heads),
                          0,
                          threadIdx.x % WARP,
                          0,
                          job.heads * job.head_size,
                          item % job.heads * job.head_size,
                          arithmetic_dropout_seed(&job.dropout)};
        float sums[WIDEST_HEAD] = {};
        for (size_t sequence = 0; sequence < job.sequences; sequence++) {
            at.span = job.spans[sequence];
            for (uint32_t query = at.lane; query < at.span.queries; query += WARP) {
                uint32_t key =
                    (uint32_t)(row + query + at.span.keys - at.span.queries - job.origin);
                size_t query_at = query_start(at, query),
                       key_at = ((size_t)at.span.key + key) * at.width + at.column;
                if (!attends(job, at, query, key))
                    continue;
                float derivative =
                    pair_of(job, at, shifts, query, key, job.numbers(job.q) + query_at,
                            job.numbers(gradients.y) + query_at, job.numbers(job.k) + key_at,
                            job.numbers(job.v) + key_at)
                        .derivative;
#pragma unroll
                for (unsigned c = 0; c < WIDEST_HEAD; c++)
                    sums[c] += c < job.head_size
                                   ? derivative * job.numbers(job.relative_q)[query_at + c]
                                   : 0;
            }
        }
#pragma unroll
        for (unsigned c = 0; c < WIDEST_HEAD; c++) {
            float sum = c < job.head_size ? warp_sum(sums[c], 1) : 0;
            if (c < job.head_size && !at.lane)
                job.numbers(gradients.r).set(row * at.width + at.column + c, sum);
        }
    }
}

/* A warp takes one element of the bias. A tile with no queries has written nothing. */
static __global__ void sum_bias_partials(Attention job, AttentionGradients gradients, size_t tile,
                                         size_t tiles, const float *partials)
{
    size_t count = BIAS_BUCKETS * job.heads;
    FOR_EACH_WARP (item, count) {
        float sum = 0;
        for (size_t i = threadIdx.x % WARP; i < job.sequences * tiles; i += WARP)
            if (i % tiles * tile < job.spans[i / tiles].queries)
                sum += partials[job.queries * job.heads + i * count + item];
        sum = warp_sum(sum, 1) / job.scale;
        if (threadIdx.x % WARP == 0)
            floats_at(gradients.bias).put(item, Pack<1>{{sum}}, gradients.adds_bias);
    }
}

void launch_sum_bias_partials(Launcher *launcher, const Attention *job,
                              const AttentionGradients *gradients, size_t tile,
                              const float *partials)
{
    if (gradients->bias)
        LAUNCH(sum_bias_partials, blocks_for(BIAS_BUCKETS * job->heads * WARP), BLOCK, launcher,
               *job, *gradients, tile, attention_tiles(job->most_queries, tile), partials);
}

/* The tensor cores have fewer tiles than these kernels. */
size_t attention_partials(const Attention *job)
{
    size_t tiles = job->bias ? job->sequences * attention_tiles(job->most_queries, TILE) : 0;
    return (job->queries + tiles * BIAS_BUCKETS) * job->heads;
}

void launch_attention_forward(Launcher *launcher, const Attention *job)
{
    TypedAttention typed = {*job, number_type(launcher, job->is_16_bit)};
    if (job->sequences)
        LAUNCH(attend, attention_grid(job, job->most_queries, TILE), BLOCK, launcher, typed);
}

void launch_attention_backward(Launcher *launcher, const Attention *job,
                               const AttentionGradients *gradients, float *partials)
{
    TypedAttention typed = {*job, number_type(launcher, job->is_16_bit)};
    if (job->sequences) {
        dim3 by_queries = attention_grid(job, job->most_queries, TILE),
             by_keys = attention_grid(job, job->most_keys, TILE);
        LAUNCH(find_shifts, by_queries, BLOCK, launcher, typed, gradients->y, partials);
        LAUNCH(find_query_gradients, by_queries, BLOCK, launcher, typed, *gradients, partials);
        LAUNCH(find_key_gradients, by_keys, BLOCK, launcher, typed, *gradients, partials);
    }
    if (job->r)
        LAUNCH(find_r_gradients, blocks_for(job->r_rows * job->heads * WARP), BLOCK, launcher,
               typed, *gradients, partials);
    launch_sum_bias_partials(launcher, job, gradients, TILE, partials);
}
