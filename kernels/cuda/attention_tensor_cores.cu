/* Attention on tensor cores, in the manner of FlashAttention-2 (Dao, 2023). A block owns 64 queries
 * or 64 keys of one head, and loops over the tiles of the other side. Each of its four warps owns
 * 16 rows, and keeps their scores in registers. The backward pass has one kernel for the queries
 * and one for the keys, so every gradient has one writer and needs no atomics. */
#include "kernels/cuda/attention.cuh"

#include "kernels/cuda/mma.cuh"

enum { SIDE = 16, WARPS = 4, TILE = WARPS * SIDE, THREADS = WARPS * WARP, WORD_NUMBERS = 8 };
static constexpr float LOG2_E = 1.44269504F;

/* The extra columns keep the eight rows of an ldmatrix in different banks. */
typedef uint16_t Tile[TILE][WIDEST_HEAD + WORD_NUMBERS];

/* What the backward pass needs of a query, besides its rows of q and dy. */
struct QueryFacts {
    uint32_t index, position, dropout_stream;
    Positions keys;
    float scale, log_sum, shift; /* the first two are for scores in powers of two */
};

struct alignas(16) SharedTiles {
    Tile q, dy, k, v;
    QueryFacts queries[TILE];
};

/* Each thread's sums for the bias's gradient. They take the place of the tiles q and dy. */
typedef float BucketSums[THREADS + 1];
static_assert(BIAS_BUCKETS * sizeof(BucketSums) <= 2 * sizeof(Tile), "the sums fit in two tiles");

static __device__ __forceinline__ SharedTiles &shared_tiles()
{
    __shared__ SharedTiles tiles;
    return tiles;
}

/* A 16 x 16 block of 16-bit numbers, and one of floats, as mma.cuh spreads them over a warp. */
struct Fragment {
    uint32_t words[4];
};

struct Sums {
    float halves[2][4];

    /* A lane has two rows, and four columns of each. */
    __device__ __forceinline__ float &at(int row, int column)
    {
        return halves[column / 2][2 * row + column % 2];
    }
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name that it declares
#define FOR_UNROLLED(i, count) _Pragma("unroll") for (int i = 0; (i) < (count); (i)++)

static __device__ __forceinline__ uint32_t warp_start()
{
    return threadIdx.x / WARP * SIDE;
}

/* The place in a 16 x 16 block of a lane's row or column. */
static __device__ __forceinline__ uint32_t row_in_block(int row)
{
    return threadIdx.x % WARP / 4 + 8 * row;
}

static __device__ __forceinline__ uint32_t column_in_block(int column)
{
    return 2 * (threadIdx.x % 4) + column % 2 + 8 * (column / 2);
}

static __device__ __forceinline__ float sum_of_row(float value)
{
    value += __shfl_xor_sync(ALL_LANES, value, 1);
    return value + __shfl_xor_sync(ALL_LANES, value, 2);
}

static __device__ __forceinline__ QueryFacts query_facts(const Attention &job, SequenceSpan span,
                                                         uint32_t query)
{
    if (query >= span.queries)
        return {};
    return {(uint32_t)((span.query + query) * job.heads + blockIdx.z),
            query,
            arithmetic_stream(&job.dropout, span.query + query, blockIdx.z),
            arithmetic_attended_keys(&job, span, query),
            arithmetic_is_padding(span, query) ? 0 : job.scale * LOG2_E,
            0,
            0};
}

/* A score in powers of two, from its dot product. */
static __device__ __forceinline__ float scaled_score(const Attention &job, const QueryFacts &query,
                                                     uint32_t key, float product)
{
    if (key < query.keys.first || key >= query.keys.end)
        return -INFINITY;
    float bias = job.bias ? bias_of(job, blockIdx.z, query.position, key) : 0;
    return product * query.scale + bias * LOG2_E;
}

/* A range with all the keys that any of the queries from `first` to before `end` attends to. */
static __device__ __forceinline__ Positions keys_in_reach(const Attention &job, SequenceSpan span,
                                                          uint32_t first, uint32_t end)
{
    if (first >= span.queries)
        return {0, 0};
    uint32_t keys =
        job.is_causal && end < span.queries ? span.keys - span.queries + end : span.keys;
    return arithmetic_within_window({first, end}, job.window, keys);
}

/* Whether any of the `count` keys from `first` on is in the range. */
static __device__ __forceinline__ bool overlaps(Positions range, uint32_t first, uint32_t count)
{
    return first < range.end && first + count > range.first;
}

/* The operations on one head's rows, which are BLOCKS blocks wide. */
template <int BLOCKS, NumberType TYPE> struct Head {
    static __device__ __forceinline__ size_t start_of(const Attention &job, size_t row)
    {
        return (row * job.heads + blockIdx.z) * BLOCKS * SIDE;
    }

    /* The whole block of threads loads up to TILE rows. The other rows are zeros. */
    static __device__ __forceinline__ void load(const Attention &job, Tile tile, const float *from,
                                                size_t first, size_t rows)
    {
        enum { WORDS = BLOCKS * SIDE / WORD_NUMBERS };
        FOR_UNROLLED (pass, TILE * WORDS / THREADS) {
            unsigned i = pass * THREADS + threadIdx.x, row = i / WORDS, word = i % WORDS;
            const uint4 *words =
                (const uint4 *)((const uint16_t *)from + start_of(job, first + row));
            ((uint4 *)tile[row])[word] = row < rows ? words[word] : make_uint4(0, 0, 0, 0);
        }
    }

    template <bool IS_TRANSPOSED>
    static __device__ __forceinline__ Fragment fragment(const Tile tile, uint32_t row, int block)
    {
        unsigned lane = threadIdx.x % WARP;
        Fragment loaded;
        load_matrices<IS_TRANSPOSED>(&tile[row + lane % SIDE][block * SIDE + lane / SIDE * 8],
                                     loaded.words);
        return loaded;
    }

    static __device__ __forceinline__ void load_own_rows(const Tile tile, Fragment (&own)[BLOCKS])
    {
        FOR_UNROLLED (block, BLOCKS)
            own[block] = fragment<false>(tile, warp_start(), block);
    }

    /* The dot product of each of the warp's rows with each of the tile's 16 rows from `row` on. */
    static __device__ __forceinline__ Sums dots(const Fragment (&own)[BLOCKS], const Tile tile,
                                                uint32_t row)
    {
        Sums sums = {};
        FOR_UNROLLED (block, BLOCKS) {
            Fragment other = fragment<false>(tile, row, block);
            FOR_UNROLLED (half, 2)
                multiply_add<TYPE == NUMBER_BF16>(own[block].words, other.words[half],
                                                  other.words[half + 2], sums.halves[half]);
        }
        return sums;
    }

    /* Adds the tile's 16 rows from `row` on to each of the warp's rows, times these weights. */
    static __device__ __forceinline__ void add_rows(Sums &weights, const Tile tile, uint32_t row,
                                                    Sums (&sums)[BLOCKS])
    {
        Fragment rounded;
        FOR_UNROLLED (i, 4)
            rounded.words[i] = bits_from_pair(weights.at(i % 2, i / 2 * 2),
                                              weights.at(i % 2, i / 2 * 2 + 1), TYPE);
        FOR_UNROLLED (block, BLOCKS) {
            Fragment other = fragment<true>(tile, row, block);
            FOR_UNROLLED (half, 2)
                multiply_add<TYPE == NUMBER_BF16>(rounded.words, other.words[2 * half],
                                                  other.words[2 * half + 1],
                                                  sums[block].halves[half]);
        }
    }

    /* Stores this lane's part of its first or second row. */
    static __device__ __forceinline__ void store(const Attention &job, float *to, size_t to_row,
                                                 Sums (&sums)[BLOCKS], int row, float factor)
    {
        uint16_t *numbers = (uint16_t *)to + start_of(job, to_row);
        FOR_UNROLLED (block, BLOCKS)
            FOR_UNROLLED (half, 2)
                *(uint32_t *)(numbers + block * SIDE + column_in_block(2 * half)) =
                    bits_from_pair(sums[block].at(row, 2 * half) * factor,
                                   sums[block].at(row, 2 * half + 1) * factor, TYPE);
    }
};

/* The softmax of one query so far: its largest score, and this lane's part of the sum. */
struct RunningSoftmax {
    float largest, total;
};

/* Turns a tile's scores into weights, with dropout. Returns the factor for the earlier sums. */
static __device__ __forceinline__ float weigh_keys(const Attention &job, const QueryFacts &query,
                                                   uint32_t first_key, Sums (&scores)[WARPS],
                                                   int row, RunningSoftmax &softmax)
{
    float largest = softmax.largest;
    FOR_UNROLLED (block, WARPS)
        FOR_UNROLLED (column, 4) {
            float &score = scores[block].at(row, column);
            uint32_t key = first_key + block * SIDE + column_in_block(column);
            score = scaled_score(job, query, key, score);
            largest = fmaxf(largest, score);
        }
    largest = warp_largest(largest, 4);
    float factor = exp2f(softmax.largest - largest);
    softmax = {largest, softmax.total * factor};
    FOR_UNROLLED (block, WARPS)
        FOR_UNROLLED (column, 4) {
            float &score = scores[block].at(row, column), weight = exp2f(score - largest);
            uint32_t key = first_key + block * SIDE + column_in_block(column);
            softmax.total += weight;
            score = weight * arithmetic_dropout_factor(&job.dropout, query.dropout_stream, key);
        }
    return factor;
}

template <int BLOCKS, NumberType TYPE> static __global__ void attend_on_tensor_cores(Attention job)
{
    using Rows = Head<BLOCKS, TYPE>;
    SharedTiles &tiles = shared_tiles();
    const SequenceSpan span = job.spans[blockIdx.x];
    const uint32_t first = blockIdx.y * TILE, own = first + warp_start();
    clear_unused_queries(job, {job.y, TYPE});
    if (first >= span.queries)
        return;
    Rows::load(job, tiles.q, job.q, span.query + first, span.queries - first);
    __syncthreads(); // a tile of queries is loaded for the scores
    Fragment q[BLOCKS];
    Rows::load_own_rows(tiles.q, q);
    const QueryFacts queries[2] = {query_facts(job, span, own + row_in_block(0)),
                                   query_facts(job, span, own + row_in_block(1))};
    RunningSoftmax softmax[2] = {{-1e30F, 0}, {-1e30F, 0}};
    Sums y[BLOCKS] = {};
    const Positions reach = keys_in_reach(job, span, own, own + SIDE);
    const Positions all = keys_in_reach(job, span, first, first + TILE);
    for (uint32_t key = all.first; key < all.end; key += TILE) {
        Rows::load(job, tiles.k, job.k, span.key + key, span.keys - key);
        Rows::load(job, tiles.v, job.v, span.key + key, span.keys - key);
        __syncthreads(); // a tile of keys and values is loaded
        if (overlaps(reach, key, TILE)) {
            Sums scores[WARPS] = {};
            FOR_UNROLLED (block, WARPS)
                if (overlaps(reach, key + block * SIDE, SIDE))
                    scores[block] = Rows::dots(q, tiles.k, block * SIDE);
            FOR_UNROLLED (row, 2) {
                float factor = weigh_keys(job, queries[row], key, scores, row, softmax[row]);
                FOR_UNROLLED (i, 4 * BLOCKS)
                    y[i / 4].at(row, i % 4) *= factor;
            }
            FOR_UNROLLED (block, WARPS)
                if (overlaps(reach, key + block * SIDE, SIDE))
                    Rows::add_rows(scores[block], tiles.v, block * SIDE, y);
        }
        __syncthreads(); // a tile of keys and values has been read
    }
    FOR_UNROLLED (row, 2) {
        uint32_t query = own + row_in_block(row);
        float total = sum_of_row(softmax[row].total);
        if (query >= span.queries)
            continue;
        Rows::store(job, job.y, span.query + query, y, row, 1 / total);
        if (threadIdx.x % 4 == 0)
            job.log_sums[queries[row].index] = (softmax[row].largest + log2f(total)) / LOG2_E;
    }
}

/* Takes a pair's score, and the dot product of dy and v. Leaves in their place the weight after
 * dropout, and the gradient of the unscaled score. */
static __device__ __forceinline__ void differentiate(const Attention &job, const QueryFacts &query,
                                                     uint32_t key, float &score, float &gradient)
{
    float weight = exp2f(scaled_score(job, query, key, score) - query.log_sum);
    float factor = arithmetic_dropout_factor(&job.dropout, query.dropout_stream, key);
    score = weight * factor;
    gradient = weight * (gradient * factor - query.shift) * job.scale;
}

/* It also writes the partial results: each query's shift, dy . y, for the keys' kernel, and the
 * tile's sums for the bias. */
template <int BLOCKS, NumberType TYPE>
static __global__ void query_gradients_on_tensor_cores(Attention job, AttentionGradients gradients,
                                                       float *partials)
{
    using Rows = Head<BLOCKS, TYPE>;
    SharedTiles &tiles = shared_tiles();
    const SequenceSpan span = job.spans[blockIdx.x];
    const uint32_t first = blockIdx.y * TILE, own = first + warp_start();
    clear_unused_queries(job, {gradients.q, TYPE});
    if (first >= span.queries)
        return;
    Rows::load(job, tiles.q, job.q, span.query + first, span.queries - first);
    Rows::load(job, tiles.dy, gradients.y, span.query + first, span.queries - first);
    QueryFacts queries[2];
    FOR_UNROLLED (row, 2) {
        uint32_t query = own + row_in_block(row);
        bool exists = query < span.queries;
        size_t start = Rows::start_of(job, span.query + query);
        float shift = 0;
        for (unsigned i = threadIdx.x % 4 * PACK; exists && i < BLOCKS * SIDE; i += 4 * PACK) {
            Pack<PACK> dy = Numbers{gradients.y, TYPE}.load<PACK>(start + i),
                       y = Numbers{job.y, TYPE}.load<PACK>(start + i);
            FOR_UNROLLED (j, PACK)
                shift += dy.at[j] * y.at[j];
        }
        queries[row] = query_facts(job, span, query);
        queries[row].shift = sum_of_row(shift);
        queries[row].log_sum = exists ? job.log_sums[queries[row].index] * LOG2_E : 0;
        if (exists && threadIdx.x % 4 == 0)
            partials[queries[row].index] = queries[row].shift;
    }
    __syncthreads(); // a tile of queries and their dy is loaded
    Fragment q[BLOCKS], dy[BLOCKS];
    Rows::load_own_rows(tiles.q, q);
    Rows::load_own_rows(tiles.dy, dy);
    BucketSums *buckets = (BucketSums *)&tiles;
    if (gradients.bias) {
        __syncthreads(); // the queries and their dy are in registers
        for (uint32_t bucket = 0; bucket < BIAS_BUCKETS; bucket++)
            buckets[bucket][threadIdx.x] = 0;
    }
    Sums dq[BLOCKS] = {};
    const Positions reach = keys_in_reach(job, span, own, own + SIDE);
    const Positions all = keys_in_reach(job, span, first, first + TILE);
    for (uint32_t key = all.first; key < all.end; key += TILE) {
        Rows::load(job, tiles.k, job.k, span.key + key, span.keys - key);
        Rows::load(job, tiles.v, job.v, span.key + key, span.keys - key);
        __syncthreads(); // a tile of keys is loaded for dq
        for (uint32_t at = 0; at < TILE; at += SIDE) {
            if (!overlaps(reach, key + at, SIDE))
                continue;
            Sums scores = Rows::dots(q, tiles.k, at), slopes = Rows::dots(dy, tiles.v, at);
            FOR_UNROLLED (i, 8)
                differentiate(job, queries[i / 4], key + at + column_in_block(i % 4),
                              scores.at(i / 4, i % 4), slopes.at(i / 4, i % 4));
            FOR_UNROLLED (i, 8)
                if (gradients.bias)
                    buckets[arithmetic_bias_bucket(
                        queries[i / 4].position, key + at + column_in_block(i % 4))][threadIdx.x] +=
                        slopes.at(i / 4, i % 4);
            Rows::add_rows(slopes, tiles.k, at, dq);
        }
        __syncthreads(); // a tile of keys has been read for dq
    }
    if (gradients.bias && threadIdx.x < BIAS_BUCKETS) {
        float sum = 0;
        for (uint32_t thread = 0; thread < THREADS; thread++)
            sum += buckets[threadIdx.x][thread];
        bias_partial(job, partials, threadIdx.x) = sum;
    }
    FOR_UNROLLED (row, 2)
        if (own + row_in_block(row) < span.queries)
            Rows::store(job, gradients.q, span.query + own + row_in_block(row), dq, row, 1);
}

/* Here the rows of a block of scores are keys, and its columns are queries. */
template <int BLOCKS, NumberType TYPE>
static __global__ void key_gradients_on_tensor_cores(Attention job, AttentionGradients gradients,
                                                     const float *shifts)
{
    using Rows = Head<BLOCKS, TYPE>;
    SharedTiles &tiles = shared_tiles();
    const SequenceSpan span = job.spans[blockIdx.x];
    const uint32_t first = blockIdx.y * TILE, own = first + warp_start();
    clear_unused_keys(job, {gradients.k, TYPE});
    clear_unused_keys(job, {gradients.v, TYPE});
    if (first >= span.keys)
        return;
    Rows::load(job, tiles.k, job.k, span.key + first, span.keys - first);
    Rows::load(job, tiles.v, job.v, span.key + first, span.keys - first);
    __syncthreads(); // a tile of keys is loaded for dk and dv
    Fragment k[BLOCKS], v[BLOCKS];
    Rows::load_own_rows(tiles.k, k);
    Rows::load_own_rows(tiles.v, v);
    Sums dk[BLOCKS] = {}, dv[BLOCKS] = {};
    const Positions seen_by =
        arithmetic_within_window({first, first + TILE}, job.window, span.queries);
    for (uint32_t query = seen_by.first; query < seen_by.end; query += TILE) {
        if (!overlaps(keys_in_reach(job, span, query, query + TILE), first, TILE))
            continue;
        Rows::load(job, tiles.q, job.q, span.query + query, span.queries - query);
        Rows::load(job, tiles.dy, gradients.y, span.query + query, span.queries - query);
        if (threadIdx.x < TILE) {
            QueryFacts facts = query_facts(job, span, query + threadIdx.x);
            if (query + threadIdx.x < span.queries) {
                facts.log_sum = job.log_sums[facts.index] * LOG2_E;
                facts.shift = shifts[facts.index];
            }
            tiles.queries[threadIdx.x] = facts;
        }
        __syncthreads(); // a tile of queries is loaded for dk and dv
        for (uint32_t at = 0; at < TILE; at += SIDE) {
            if (!overlaps(keys_in_reach(job, span, query + at, query + at + SIDE), own, SIDE))
                continue;
            Sums weights = Rows::dots(k, tiles.q, at), slopes = Rows::dots(v, tiles.dy, at);
            FOR_UNROLLED (i, 8)
                differentiate(job, tiles.queries[at + column_in_block(i % 4)],
                              own + row_in_block(i / 4), weights.at(i / 4, i % 4),
                              slopes.at(i / 4, i % 4));
            Rows::add_rows(weights, tiles.dy, at, dv);
            Rows::add_rows(slopes, tiles.q, at, dk);
        }
        __syncthreads(); // a tile of queries has been read for dk and dv
    }
    FOR_UNROLLED (row, 2) {
        uint32_t key = own + row_in_block(row);
        if (key >= span.keys)
            continue;
        Rows::store(job, gradients.k, span.key + key, dk, row, 1);
        Rows::store(job, gradients.v, span.key + key, dv, row, 1);
    }
}

bool tensor_cores_take(const Attention *job)
{
    size_t size = job->head_size;
    return job->is_16_bit && !job->r && (size == 16 || size == 32 || size == 64);
}

struct AttentionKernels {
    void (*forward)(Attention);
    void (*queries)(Attention, AttentionGradients, float *);
    void (*keys)(Attention, AttentionGradients, const float *);
};

template <int BLOCKS, NumberType TYPE> static AttentionKernels kernels_of()
{
    return {attend_on_tensor_cores<BLOCKS, TYPE>, query_gradients_on_tensor_cores<BLOCKS, TYPE>,
            key_gradients_on_tensor_cores<BLOCKS, TYPE>};
}

template <NumberType TYPE> static AttentionKernels kernels_for_size(size_t head_size)
{
    if (head_size == 16)
        return kernels_of<1, TYPE>();
    return head_size == 32 ? kernels_of<2, TYPE>() : kernels_of<4, TYPE>();
}

static AttentionKernels kernels_for(const Launcher *launcher, const Attention *job)
{
    if (number_type(launcher, true) == NUMBER_BF16)
        return kernels_for_size<NUMBER_BF16>(job->head_size);
    return kernels_for_size<NUMBER_FP16>(job->head_size);
}

void launch_tensor_core_attention_forward(Launcher *launcher, const Attention *job)
{
    if (job->sequences)
        submit_kernel(launcher, "attend_on_tensor_cores",
                      attention_grid(job, job->most_queries, TILE), THREADS,
                      kernels_for(launcher, job).forward, *job);
}

void launch_tensor_core_attention_backward(Launcher *launcher, const Attention *job,
                                           const AttentionGradients *gradients, float *partials)
{
    AttentionKernels kernels = kernels_for(launcher, job);
    if (job->sequences) {
        submit_kernel(launcher, "query_gradients_on_tensor_cores",
                      attention_grid(job, job->most_queries, TILE), THREADS, kernels.queries, *job,
                      *gradients, partials);
        submit_kernel(launcher, "key_gradients_on_tensor_cores",
                      attention_grid(job, job->most_keys, TILE), THREADS, kernels.keys, *job,
                      *gradients, partials);
    }
    launch_sum_bias_partials(launcher, job, gradients, TILE, partials);
}
