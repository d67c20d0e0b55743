/* Attention in tiles of 32 queries by 32 keys, which are all of the scores that ever exist. A block
 * owns 32 rows of one head, queries or keys, and passes over the other side. Eight lanes share a
 * row: each scores every eighth of the others, and then sums every eighth column. */
#include "kernels/cuda/common.cuh"

enum { TILE = 32, CREW = BLOCK / TILE, SHARE = TILE / CREW, COLUMNS = WIDEST_HEAD / CREW };

/* The odd column keeps rows in different banks. */
typedef float Tile[TILE][WIDEST_HEAD + 1];
typedef float Pairs[TILE][TILE + 1];

struct Place {
    SequenceSpan reach;
    uint32_t head, own, lane, first; /* `own` is within the tile, which starts at `first` */
    size_t width, column;
    uint32_t dropout_seed;
};

static __device__ __forceinline__ Place place_in(const Attention &job)
{
    return {job.spans[blockIdx.x],      blockIdx.z,
            threadIdx.x / CREW,         threadIdx.x % CREW,
            blockIdx.y * TILE,          job.heads * job.head_size,
            blockIdx.z * job.head_size, arithmetic_dropout_seed(&job.dropout)};
}

static __device__ __forceinline__ void load(Tile tile, const Attention &job, const Place &at,
                                            const float *from, size_t row, size_t rows)
{
    for (unsigned i = threadIdx.x; i < TILE * WIDEST_HEAD; i += BLOCK) {
        unsigned down = i / WIDEST_HEAD, across = i % WIDEST_HEAD;
        tile[down][across] = down < rows && across < job.head_size
                                 ? from[(row + down) * at.width + at.column + across]
                                 : 0;
    }
}

static __device__ __forceinline__ void store(const Attention &job, const Place &at, float *to,
                                             size_t row, const float *sums, float scale)
{
#pragma unroll
    for (unsigned c = 0; c < COLUMNS; c++)
        if (at.lane + c * CREW < job.head_size)
            to[row * at.width + at.column + at.lane + c * CREW] = sums[c] * scale;
}

static __device__ __forceinline__ float dot(const float *a, const float *b, size_t count)
{
    float sum = 0;
#pragma unroll 8
    for (unsigned i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Adds the other side's rows to this thread's columns, each times its pair's number. */
static __device__ __forceinline__ void add_rows(const Place &at, const Pairs pairs, const Tile rows,
                                                float *sums)
{
    for (unsigned other = 0; other < TILE; other++)
#pragma unroll
        for (unsigned c = 0; c < COLUMNS; c++)
            sums[c] += pairs[at.own][other] * rows[other][at.lane + c * CREW];
}

static __device__ __forceinline__ size_t r_start(const Attention &job, const Place &at,
                                                 uint32_t query, uint32_t key)
{
    return (job.origin + key + at.reach.queries - at.reach.keys - query) * at.width + at.column;
}

static __device__ __forceinline__ size_t query_start(const Place &at, uint32_t query)
{
    return ((size_t)at.reach.query + query) * at.width + at.column;
}

static __device__ __forceinline__ bool sees(const Attention &job, const Place &at, uint32_t query,
                                            uint32_t key)
{
    return query < at.reach.queries && key < arithmetic_visible(at.reach, query, job.is_causal);
}

static __device__ __forceinline__ float score(const Attention &job, const Place &at, uint32_t query,
                                              uint32_t key, const float *q, const float *k)
{
    float sum = dot(q, k, job.head_size);
    if (job.r)
        sum += dot(job.relative_q + query_start(at, query), job.r + r_start(job, at, query, key),
                   job.head_size);
    return arithmetic_is_padding(at.reach, query) ? 0 : sum * job.scale;
}

static __device__ __forceinline__ float kept(const Attention &job, const Place &at, uint32_t query,
                                             uint32_t key)
{
    return arithmetic_kept(
        &job.dropout,
        arithmetic_seeded_stream(&job.dropout, at.dropout_seed, at.reach.query + query, at.head),
        key);
}

static __global__ void attend(Attention job)
{
    __shared__ Tile q, k, v;
    __shared__ Pairs weights;
    Place at = place_in(job);
    uint32_t query = at.first + at.own;
    if (at.first >= at.reach.queries)
        return;
    load(q, job, at, job.q, at.reach.query + at.first, at.reach.queries - at.first);
    float largest = -1e30F, total = 0, sums[COLUMNS] = {};
    for (uint32_t first = 0; first < at.reach.keys; first += TILE) {
        load(k, job, at, job.k, at.reach.key + first, at.reach.keys - first);
        load(v, job, at, job.v, at.reach.key + first, at.reach.keys - first);
        __syncthreads(); // the keys to attend to are in
        float scores[SHARE], before = largest;
#pragma unroll
        for (unsigned s = 0, other = at.lane; s < SHARE; s++, other += CREW) {
            scores[s] = sees(job, at, query, first + other)
                            ? score(job, at, query, first + other, q[at.own], k[other])
                            : -INFINITY;
            largest = fmaxf(largest, scores[s]);
        }
        for (int distance = CREW / 2; distance; distance /= 2)
            largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
        float fading = expf(before - largest);
        total *= fading;
#pragma unroll
        for (unsigned s = 0, other = at.lane; s < SHARE; s++, other += CREW) {
            float weight = expf(scores[s] - largest);
            total += weight;
            weights[at.own][other] = weight != 0 ? weight * kept(job, at, query, first + other) : 0;
        }
#pragma unroll
        for (unsigned c = 0; c < COLUMNS; c++)
            sums[c] *= fading;
        __syncthreads(); // the weights are in
        add_rows(at, weights, v, sums);
        __syncthreads(); // the values have been read
    }
    for (int distance = CREW / 2; distance; distance /= 2)
        total += __shfl_xor_sync(ALL_LANES, total, distance);
    if (query >= at.reach.queries)
        return;
    store(job, at, job.y, at.reach.query + query, sums, 1 / total);
    if (!at.lane)
        job.log_sums[(at.reach.query + query) * job.heads + at.head] = largest + logf(total);
}

/* What each query's softmax takes off the gradients of all its weights. */
static __global__ void find_shifts(Attention job, const float *y_gradients, float *shifts)
{
    Place at = place_in(job);
    uint32_t query = at.first + at.own;
    if (query < at.reach.queries && !at.lane)
        shifts[(at.reach.query + query) * job.heads + at.head] = dot(
            y_gradients + query_start(at, query), job.y + query_start(at, query), job.head_size);
}

struct Pair {
    float weight, derivative; /* after dropout; and the gradient of the unscaled score */
};

static __device__ __forceinline__ Pair pair_of(const Attention &job, const Place &at,
                                               const float *shifts, uint32_t query, uint32_t key,
                                               const float *q, const float *dy, const float *k,
                                               const float *v)
{
    if (!sees(job, at, query, key))
        return {0, 0};
    size_t row = (at.reach.query + query) * job.heads + at.head;
    float weight = expf(score(job, at, query, key, q, k) - job.log_sums[row]);
    float factor = kept(job, at, query, key);
    return {weight * factor,
            weight * (dot(dy, v, job.head_size) * factor - shifts[row]) * job.scale};
}

static __global__ void find_query_gradients(Attention job, AttentionGradients gradients,
                                            const float *shifts)
{
    __shared__ Tile q, dy, k, v;
    __shared__ Pairs derivatives;
    Place at = place_in(job);
    uint32_t query = at.first + at.own;
    if (at.first >= at.reach.queries)
        return;
    load(q, job, at, job.q, at.reach.query + at.first, at.reach.queries - at.first);
    load(dy, job, at, gradients.y, at.reach.query + at.first, at.reach.queries - at.first);
    float sums[COLUMNS] = {}, relative_sums[COLUMNS] = {};
    for (uint32_t first = 0; first < at.reach.keys; first += TILE) {
        load(k, job, at, job.k, at.reach.key + first, at.reach.keys - first);
        load(v, job, at, job.v, at.reach.key + first, at.reach.keys - first);
        __syncthreads(); // the queries' keys are in
        for (unsigned other = at.lane; other < TILE; other += CREW)
            derivatives[at.own][other] = pair_of(job, at, shifts, query, first + other, q[at.own],
                                                 dy[at.own], k[other], v[other])
                                             .derivative;
        __syncthreads(); // the queries' slopes are in
        add_rows(at, derivatives, k, sums);
        for (unsigned other = 0; job.r && other < TILE && sees(job, at, query, first + other);
             other++)
#pragma unroll
            for (unsigned c = 0; c < COLUMNS; c++)
                if (at.lane + c * CREW < job.head_size)
                    relative_sums[c] +=
                        derivatives[at.own][other] *
                        job.r[r_start(job, at, query, first + other) + at.lane + c * CREW];
        __syncthreads(); // the keys have been read
    }
    if (query < at.reach.queries)
        store(job, at, gradients.q, at.reach.query + query, sums, 1);
    if (query < at.reach.queries && job.r)
        store(job, at, gradients.relative_q, at.reach.query + query, relative_sums, 1);
}

static __global__ void find_key_gradients(Attention job, AttentionGradients gradients,
                                          const float *shifts)
{
    __shared__ Tile q, dy, k, v;
    __shared__ Pairs weights, derivatives;
    Place at = place_in(job);
    uint32_t key = at.first + at.own;
    if (at.first >= at.reach.keys)
        return;
    load(k, job, at, job.k, at.reach.key + at.first, at.reach.keys - at.first);
    load(v, job, at, job.v, at.reach.key + at.first, at.reach.keys - at.first);
    float key_sums[COLUMNS] = {}, value_sums[COLUMNS] = {};
    for (uint32_t first = 0; first < at.reach.queries; first += TILE) {
        load(q, job, at, job.q, at.reach.query + first, at.reach.queries - first);
        load(dy, job, at, gradients.y, at.reach.query + first, at.reach.queries - first);
        __syncthreads(); // the keys' queries are in
        for (unsigned other = at.lane; other < TILE; other += CREW) {
            Pair pair = pair_of(job, at, shifts, first + other, key, q[other], dy[other], k[at.own],
                                v[at.own]);
            weights[at.own][other] = pair.weight;
            derivatives[at.own][other] = pair.derivative;
        }
        __syncthreads(); // the keys' pairs are in
        add_rows(at, derivatives, q, key_sums);
        add_rows(at, weights, dy, value_sums);
        __syncthreads(); // the queries have been read
    }
    if (key >= at.reach.keys)
        return;
    store(job, at, gradients.k, at.reach.key + key, key_sums, 1);
    store(job, at, gradients.v, at.reach.key + key, value_sums, 1);
}

/* A warp takes one row of r and one head, and each lane some of the pairs at that distance. */
static __global__ void find_r_gradients(Attention job, AttentionGradients gradients,
                                        const float *shifts)
{
    FOR_EACH_WARP (item, job.r_rows * job.heads) {
        size_t row = item / job.heads;
        Place at = {{},
                    (uint32_t)(item % job.heads),
                    0,
                    threadIdx.x % WARP,
                    0,
                    job.heads * job.head_size,
                    item % job.heads * job.head_size,
                    arithmetic_dropout_seed(&job.dropout)};
        float sums[WIDEST_HEAD] = {};
        for (size_t sequence = 0; sequence < job.sequences; sequence++) {
            at.reach = job.spans[sequence];
            for (uint32_t query = at.lane; query < at.reach.queries; query += WARP) {
                uint32_t key =
                    (uint32_t)(row + query + at.reach.keys - at.reach.queries - job.origin);
                size_t mine = query_start(at, query),
                       theirs = ((size_t)at.reach.key + key) * at.width + at.column;
                if (!sees(job, at, query, key))
                    continue;
                float derivative = pair_of(job, at, shifts, query, key, job.q + mine,
                                           gradients.y + mine, job.k + theirs, job.v + theirs)
                                       .derivative;
#pragma unroll
                for (unsigned c = 0; c < WIDEST_HEAD; c++)
                    sums[c] += c < job.head_size ? derivative * job.relative_q[mine + c] : 0;
            }
        }
#pragma unroll
        for (unsigned c = 0; c < WIDEST_HEAD; c++) {
            float sum = c < job.head_size ? warp_sum(sums[c], 1) : 0;
            if (c < job.head_size && !at.lane)
                gradients.r[row * at.width + at.column + c] = sum;
        }
    }
}

/* CUDA refuses a grid with a side of zero. A tile with no rows does nothing. */
static dim3 tiles_of(const Attention *job, size_t rows)
{
    return dim3((unsigned)job->sequences, rows ? (unsigned)((rows + TILE - 1) / TILE) : 1,
                (unsigned)job->heads);
}

void launch_attention_forward(cudaStream_t stream, const Attention *job)
{
    if (job->sequences)
        LAUNCH(attend, tiles_of(job, job->most_queries), BLOCK, stream, *job);
}

void launch_attention_backward(cudaStream_t stream, const Attention *job,
                               const AttentionGradients *gradients, float *shifts)
{
    if (job->sequences) {
        dim3 by_queries = tiles_of(job, job->most_queries);
        LAUNCH(find_shifts, by_queries, BLOCK, stream, *job, gradients->y, shifts);
        LAUNCH(find_query_gradients, by_queries, BLOCK, stream, *job, *gradients, shifts);
        LAUNCH(find_key_gradients, tiles_of(job, job->most_keys), BLOCK, stream, *job, *gradients,
               shifts);
    }
    if (job->r)
        LAUNCH(find_r_gradients, blocks_for(job->r_rows * job->heads * WARP), BLOCK, stream, *job,
               *gradients, shifts);
}
