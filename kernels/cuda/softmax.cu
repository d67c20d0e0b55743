/* The softmax loss, and the best classes of each row. A warp takes a row. */
#include "kernels/cuda/numbers.cuh"

/* Where one row's logits lie. Only rows with no gaps are read in packs. */
struct LogitRow {
    size_t start, step, classes;
};

static __device__ __forceinline__ LogitRow logit_row(const Softmax &softmax, size_t row)
{
    if (!softmax.offsets)
        return {row * softmax.classes, 1, softmax.classes};
    const uint32_t *offsets = softmax.offsets + row / softmax.ways;
    return {offsets[0] * softmax.ways + row % softmax.ways, softmax.ways, offsets[1] - offsets[0]};
}

template <int N>
static __device__ __forceinline__ LogitStats find_stats(Numbers logits, LogitRow at)
{
    LogitStats found = {-INFINITY, 0, 0};
    FOR_EACH_LANE (i, at.classes) {
        Pack<N> values = logits.load<N>(at.start + i * at.step);
        FOR_EACH_OF_PACK (j) {
            found.largest = fmaxf(found.largest, values.at[j]);
            found.sum += values.at[j];
        }
    }
    found.largest = warp_largest(found.largest, WARP);
    FOR_EACH_LANE (i, at.classes) {
        Pack<N> values = logits.load<N>(at.start + i * at.step);
        FOR_EACH_OF_PACK (j)
            found.total += expf(values.at[j] - found.largest);
    }
    found.sum = warp_sum(found.sum, 1);
    found.total = warp_sum(found.total, 1);
    return found;
}

template <int N>
static __device__ __forceinline__ SoftmaxResult softmax_row(const Softmax &softmax, NumberType type,
                                                            size_t row)
{
    const Numbers logits = {softmax.logits, type}, gradients = {softmax.gradients, type};
    LogitRow at = logit_row(softmax, row);
    if (!at.classes)
        return {};
    size_t label = softmax.labels ? softmax.labels[row] : 0;
    float chosen = logits[at.start + label * at.step];
    LogitStats found = find_stats<N>(logits, at);
    SoftmaxResult result = arithmetic_softmax(&softmax, row, at.classes, found, chosen);
    FOR_EACH_LANE (i, softmax.gradients ? at.classes : 0) {
        Pack<N> values = logits.load<N>(at.start + i * at.step);
        FOR_EACH_OF_PACK (j)
            values.at[j] = expf(values.at[j] - found.largest) * result.scale + result.shift +
                           (i + j == label ? result.label_shift : 0);
        gradients.store(at.start + i * at.step, values);
    }
    return result;
}

template <int N>
static __global__ void softmax_rows(Softmax softmax, NumberType type, SoftmaxResult *results)
{
    FOR_EACH_WARP (row, softmax.rows) {
        SoftmaxResult result = softmax_row<N>(softmax, type, row);
        if (threadIdx.x % WARP == 0)
            results[row] = result;
        if (threadIdx.x % WARP == 0 && softmax.log_sums)
            softmax.log_sums[row] = result.log_sum;
    }
}

static __global__ void accumulate_rows(size_t rows, const SoftmaxResult *results,
                                       MetricAccumulator *accumulator)
{
    __shared__ double shared[BLOCK / WARP];
    double weight = 0, loss = 0, correct = 0;
    FOR_EACH_THREAD (row, rows)
        weight += results[row].weight, loss += results[row].loss, correct += results[row].correct;
    weight = block_sum(weight, shared);
    loss = block_sum(loss, shared);
    correct = block_sum(correct, shared);
    if (!threadIdx.x)
        accumulator->weight += weight, accumulator->loss += loss, accumulator->correct += correct;
}

size_t softmax_partials(const Softmax *softmax)
{
    return softmax->rows * sizeof(SoftmaxResult) / sizeof(float);
}

void launch_softmax_loss(Launcher *launcher, const Softmax *softmax, float *partials)
{
    if (!softmax->rows)
        return;
    bool packs =
        !softmax->offsets && can_pack(softmax->classes, softmax->logits, softmax->gradients);
    LAUNCH_PACKED(packs ? PACK : 1, softmax_rows, blocks_for(softmax->rows * WARP), BLOCK, launcher,
                  *softmax, number_type(launcher, softmax->is_16_bit), (SoftmaxResult *)partials);
    if (softmax->accumulator)
        LAUNCH(accumulate_rows, 1, BLOCK, launcher, softmax->rows, (SoftmaxResult *)partials,
               softmax->accumulator);
}

static __device__ __forceinline__ bool precedes(ScoredClass one, ScoredClass other)
{
    return one.score > other.score || (one.score == other.score && one.index < other.index);
}

/* Each pass over the row finds the best class that comes after the one before. */
static __global__ void find_top_k(TopK job)
{
    FOR_EACH_WARP (row, job.rows) {
        const float *logits = job.logits + row * job.classes;
        float base = job.priors[row] - job.log_sums[row];
        ScoredClass last = {};
        for (size_t rank = 0; rank < job.k; rank++) {
            ScoredClass best = {-INFINITY, 0};
            for (size_t i = job.first + threadIdx.x % WARP; i < job.ends[row]; i += WARP) {
                ScoredClass own = {base + logits[i], (uint32_t)i};
                if ((!rank || precedes(last, own)) && precedes(own, best))
                    best = own;
            }
            for (int distance = WARP / 2; distance; distance /= 2) {
                ScoredClass other = {__shfl_xor_sync(ALL_LANES, best.score, distance),
                                     __shfl_xor_sync(ALL_LANES, best.index, distance)};
                best = precedes(other, best) ? other : best;
            }
            if (threadIdx.x % WARP == 0)
                job.candidates[row * job.k + rank] = best;
            last = best;
        }
    }
}

void launch_top_k(Launcher *launcher, const TopK *top_k)
{
    if (top_k->rows)
        LAUNCH(find_top_k, blocks_for(top_k->rows * WARP), BLOCK, launcher, *top_k);
}
