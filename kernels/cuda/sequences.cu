/* The text models' operations other than attention. A warp takes a row. */
#include "kernels/cuda/common.cuh"

enum { NORM_BAND = 32 };

#define FOR_EACH_LANE(i, count) for (size_t i = threadIdx.x % WARP; (i) < (count); (i) += WARP)

static __global__ void gather_forward(Gather gather)
{
    FOR_EACH_THREAD (i, gather.count * gather.width) {
        size_t number = gather.numbers[i / gather.width];
        float value = number == NO_ROW
                          ? 0
                          : gather.scale * gather.table[number * gather.width + i % gather.width];
        gather.y[i] = gather.accumulate ? gather.y[i] + value : value;
    }
}

void launch_gather_forward(cudaStream_t stream, const Gather *gather)
{
    if (gather->count && gather->width)
        LAUNCH(gather_forward, blocks_for(gather->count * gather->width), BLOCK, stream, *gather);
}

/* The thread at the first use of each row number sums all of that row's uses. */
static __global__ void gather_backward(Gather gather, const float *y_gradients,
                                       float *table_gradients)
{
    FOR_EACH_THREAD (i, gather.count * gather.width) {
        size_t first = i / gather.width, column = i % gather.width, end = first + 1;
        size_t number = gather.numbers[gather.order ? gather.order[first] : first];
        if (number == NO_ROW ||
            (gather.order && first && gather.numbers[gather.order[first - 1]] == number))
            continue;
        for (size_t step = gather.order ? gather.count : 0; step; step /= 2)
            while (end + step <= gather.count &&
                   gather.numbers[gather.order[end + step - 1]] == number)
                end += step;
        float sum = 0;
#pragma unroll 8
        for (size_t use = first; use < end; use++)
            sum += y_gradients[(gather.order ? gather.order[use] : use) * gather.width + column];
        table_gradients[number * gather.width + column] += gather.scale * sum;
    }
}

void launch_gather_backward(cudaStream_t stream, const Gather *gather, const float *y_gradients,
                            float *table_gradients)
{
    if (gather->count && gather->width)
        LAUNCH(gather_backward, blocks_for(gather->count * gather->width), BLOCK, stream, *gather,
               y_gradients, table_gradients);
}

static __global__ void add_and_norm(Norm norm)
{
    FOR_EACH_WARP (row, norm.rows) {
        size_t start = row * norm.width;
        uint32_t stream = arithmetic_stream(&norm.dropout, row, 0);
        float *y = norm.y + start, sum = 0, squares = 0;
        FOR_EACH_LANE(i, norm.width)
        sum += y[i] =
            norm.x[start + i] * arithmetic_dropout_factor(&norm.dropout, stream, (uint32_t)i) +
            (norm.residual ? norm.residual[start + i] : 0);
        if (!norm.gain)
            continue;
        float mean = warp_sum(sum, 1) / (float)norm.width;
        FOR_EACH_LANE(i, norm.width)
        squares += (y[i] - mean) * (y[i] - mean);
        float inverse = 1 / sqrtf(warp_sum(squares, 1) / (float)norm.width + norm.epsilon);
        if (norm.normed && threadIdx.x % WARP == 0)
            norm.inverses[row] = inverse;
        FOR_EACH_LANE(i, norm.width)
        {
            float normed = (y[i] - mean) * inverse;
            if (norm.normed)
                norm.normed[start + i] = normed;
            y[i] = normed * norm.gain[i] + norm.bias[i];
        }
    }
}

void launch_norm_forward(cudaStream_t stream, const Norm *norm)
{
    if (norm->rows)
        LAUNCH(add_and_norm, blocks_for(norm->rows * WARP), BLOCK, stream, *norm);
}

static __device__ __forceinline__ void put(float *to, size_t at, float value, bool adds)
{
    if (to)
        to[at] = adds ? to[at] + value : value;
}

static __global__ void norm_rows_backward(Norm norm, NormGradients gradients)
{
    FOR_EACH_WARP (row, norm.rows) {
        size_t start = row * norm.width;
        uint32_t stream = arithmetic_stream(&norm.dropout, row, 0);
        float sum = 0, products = 0;
        FOR_EACH_LANE(i, norm.gain ? norm.width : 0)
        {
            float value = gradients.y[start + i] * norm.gain[i];
            sum += value;
            products += value * norm.normed[start + i];
        }
        float mean = warp_sum(sum, 1) / (float)norm.width,
              derivative = warp_sum(products, 1) / (float)norm.width;
        FOR_EACH_LANE(i, norm.width)
        {
            float value = gradients.y[start + i];
            if (norm.gain)
                value = (value * norm.gain[i] - mean - norm.normed[start + i] * derivative) *
                        norm.inverses[row];
            put(gradients.residual, start + i, value, gradients.adds_residual);
            put(gradients.x, start + i,
                value * arithmetic_dropout_factor(&norm.dropout, stream, (uint32_t)i),
                gradients.adds_x);
        }
    }
}

static __global__ void sum_norm_bands(Norm norm, const float *y_gradients, size_t bands,
                                      float *partials)
{
    FOR_EACH_THREAD (i, bands * norm.width) {
        size_t first = i / norm.width * NORM_BAND;
        float gain = 0, bias = 0;
        for (size_t row = first; row < first + NORM_BAND && row < norm.rows; row++) {
            size_t at = row * norm.width + i % norm.width;
            gain += y_gradients[at] * norm.normed[at];
            bias += y_gradients[at];
        }
        partials[2 * i] = gain;
        partials[2 * i + 1] = bias;
    }
}

static __global__ void sum_norm_weights(size_t width, size_t bands, const float *partials,
                                        NormGradients gradients)
{
    FOR_EACH_THREAD (i, 2 * width) {
        float sum = 0;
#pragma unroll 8
        for (size_t band = 0; band < bands; band++)
            sum += partials[2 * band * width + i];
        put(i % 2 ? gradients.bias : gradients.gain, i / 2, sum, gradients.adds_weights);
    }
}

size_t norm_partials(const Norm *norm)
{
    return 2 * ((norm->rows + NORM_BAND - 1) / NORM_BAND) * norm->width;
}

void launch_norm_backward(cudaStream_t stream, const Norm *norm, const NormGradients *gradients,
                          float *partials)
{
    size_t bands = (norm->rows + NORM_BAND - 1) / NORM_BAND;
    if (norm->rows)
        LAUNCH(norm_rows_backward, blocks_for(norm->rows * WARP), BLOCK, stream, *norm, *gradients);
    if (!gradients->gain && !gradients->bias)
        return;
    if (bands)
        LAUNCH(sum_norm_bands, blocks_for(bands * norm->width), BLOCK, stream, *norm, gradients->y,
               bands, partials);
    LAUNCH(sum_norm_weights, blocks_for(2 * norm->width), BLOCK, stream, norm->width, bands,
           partials, *gradients);
}

static __global__ void softmax_rows(Softmax softmax, SoftmaxResult *results)
{
    FOR_EACH_WARP (row, softmax.rows) {
        size_t step = softmax.offsets ? softmax.ways : 1, classes = softmax.classes,
               start = row * classes;
        if (softmax.offsets) {
            const uint32_t *offsets = softmax.offsets + row / step;
            classes = offsets[1] - offsets[0], start = offsets[0] * step + row % step;
        }
        const float *logits = softmax.logits + start;
        size_t label = softmax.labels ? softmax.labels[row] : 0;
        float chosen = logits[label * step];
        LogitStats found = {-INFINITY, 0, 0};
        FOR_EACH_LANE(i, classes)
        {
            found.largest = fmaxf(found.largest, logits[i * step]);
            found.sum += logits[i * step];
        }
        for (int distance = WARP / 2; distance; distance /= 2)
            found.largest =
                fmaxf(found.largest, __shfl_xor_sync(ALL_LANES, found.largest, distance));
        FOR_EACH_LANE(i, classes)
        found.total += expf(logits[i * step] - found.largest);
        found.sum = warp_sum(found.sum, 1);
        found.total = warp_sum(found.total, 1);
        SoftmaxResult result = arithmetic_softmax(&softmax, row, classes, found, chosen);
        FOR_EACH_LANE(i, softmax.gradients ? classes : 0)
        softmax.gradients[start + i * step] =
            expf(logits[i * step] - found.largest) * result.scale + result.shift +
            (i == label ? result.label_shift : 0);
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

void launch_softmax_loss(cudaStream_t stream, const Softmax *softmax, float *partials)
{
    if (softmax->rows)
        LAUNCH(softmax_rows, blocks_for(softmax->rows * WARP), BLOCK, stream, *softmax,
               (SoftmaxResult *)partials);
    if (softmax->rows && softmax->accumulator)
        LAUNCH(accumulate_rows, 1, BLOCK, stream, softmax->rows, (SoftmaxResult *)partials,
               softmax->accumulator);
}

static __global__ void sum_squares(size_t count, const float *x, double *partials)
{
    __shared__ double shared[BLOCK / WARP];
    double sum = 0;
    FOR_EACH_THREAD (i, count)
        sum += x[i] * x[i];
    sum = block_sum(sum, shared);
    if (!threadIdx.x)
        partials[blockIdx.x] = sum;
}

static __global__ void sum_partials(size_t count, const double *partials, double *total)
{
    __shared__ double shared[BLOCK / WARP];
    double sum = 0;
    FOR_EACH_THREAD (i, count)
        sum += partials[i];
    sum = block_sum(sum, shared);
    if (!threadIdx.x)
        *total = sum;
}

void launch_sum_squares(cudaStream_t stream, size_t count, const float *x, double *sum,
                        double *partials)
{
    unsigned blocks = blocks_for(count / 16 + 1);
    blocks = blocks < SQUARES_PARTIALS ? blocks : (unsigned)SQUARES_PARTIALS;
    LAUNCH(sum_squares, blocks, BLOCK, stream, count, x, partials);
    LAUNCH(sum_partials, 1, BLOCK, stream, (size_t)blocks, partials, sum);
}
