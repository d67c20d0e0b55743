/* Dropout, the residual sum and layer norm. A warp takes a row. */
#include "kernels/cuda/numbers.cuh"

enum { NORM_BAND = 32 };

struct TypedNorm : Norm {
    NumberType type;
};

/* residual + dropout(x). It is computed again in each pass over the row, so that it is never
 * rounded to 16 bits. */
template <int N>
static __device__ __forceinline__ Pack<N> norm_input(const TypedNorm &norm, size_t start,
                                                     size_t column, uint32_t stream)
{
    Pack<N> values = Numbers{norm.x, norm.type}.load<N>(start + column), residual = {};
    if (norm.residual)
        residual = Numbers{norm.residual, norm.type}.load<N>(start + column);
    FOR_EACH_OF_PACK (j)
        values.at[j] =
            values.at[j] * arithmetic_dropout_factor(&norm.dropout, stream, (uint32_t)column + j) +
            residual.at[j];
    return values;
}

template <int N> static __global__ void add_and_norm(TypedNorm norm)
{
    const Numbers y = {norm.y, norm.type}, normed = {norm.normed, norm.type};
    FOR_EACH_WARP (row, norm.rows) {
        size_t start = row * norm.width;
        uint32_t stream = arithmetic_stream(&norm.dropout, row, 0);
        float sum = 0, squares = 0;
        FOR_EACH_LANE (i, norm.width) {
            Pack<N> values = norm_input<N>(norm, start, i, stream);
            FOR_EACH_OF_PACK (j)
                sum += values.at[j];
            if (!norm.gain)
                y.store(start + i, values);
        }
        if (!norm.gain)
            continue;
        float mean = warp_sum(sum, 1) / (float)norm.width;
        FOR_EACH_LANE (i, norm.width) {
            Pack<N> values = norm_input<N>(norm, start, i, stream);
            FOR_EACH_OF_PACK (j)
                squares += (values.at[j] - mean) * (values.at[j] - mean);
        }
        float inverse = 1 / sqrtf(warp_sum(squares, 1) / (float)norm.width + norm.epsilon);
        if (norm.normed && threadIdx.x % WARP == 0)
            norm.inverses[row] = inverse;
        FOR_EACH_LANE (i, norm.width) {
            Pack<N> values = norm_input<N>(norm, start, i, stream);
            Pack<N> gain = floats_at(norm.gain).load<N>(i), bias = {};
            if (norm.bias)
                bias = floats_at(norm.bias).load<N>(i);
            FOR_EACH_OF_PACK (j)
                values.at[j] = (values.at[j] - mean) * inverse;
            normed.put(start + i, values, false);
            FOR_EACH_OF_PACK (j)
                values.at[j] = values.at[j] * gain.at[j] + bias.at[j];
            y.store(start + i, values);
        }
    }
}

static bool can_pack_norm(const Norm *norm)
{
    return can_pack(norm->width, norm->x, norm->residual, norm->gain, norm->bias, norm->y,
                    norm->normed);
}

void launch_norm_forward(Launcher *launcher, const Norm *norm)
{
    TypedNorm typed = {*norm, number_type(launcher, norm->is_16_bit)};
    if (norm->rows)
        LAUNCH_PACKED(can_pack_norm(norm) ? PACK : 1, add_and_norm, blocks_for(norm->rows * WARP),
                      BLOCK, launcher, typed);
}

template <int N> static __global__ void norm_rows_backward(TypedNorm norm, NormGradients gradients)
{
    const Numbers dy = {gradients.y, norm.type}, normed = {norm.normed, norm.type};
    FOR_EACH_WARP (row, norm.rows) {
        size_t start = row * norm.width;
        uint32_t stream = arithmetic_stream(&norm.dropout, row, 0);
        float sum = 0, products = 0;
        FOR_EACH_LANE (i, norm.gain ? norm.width : 0) {
            Pack<N> values = dy.load<N>(start + i), z = normed.load<N>(start + i),
                    gain = floats_at(norm.gain).load<N>(i);
            FOR_EACH_OF_PACK (j) {
                sum += values.at[j] * gain.at[j];
                products += values.at[j] * gain.at[j] * z.at[j];
            }
        }
        float mean = warp_sum(sum, 1) / (float)norm.width,
              derivative = warp_sum(products, 1) / (float)norm.width;
        FOR_EACH_LANE (i, norm.width) {
            Pack<N> values = dy.load<N>(start + i);
            if (norm.gain) {
                Pack<N> z = normed.load<N>(start + i), gain = floats_at(norm.gain).load<N>(i);
                FOR_EACH_OF_PACK (j)
                    values.at[j] = (values.at[j] * gain.at[j] - mean - z.at[j] * derivative) *
                                   norm.inverses[row];
            }
            Numbers{gradients.residual, norm.type}.put(start + i, values, gradients.adds_residual);
            FOR_EACH_OF_PACK (j)
                values.at[j] *= arithmetic_dropout_factor(&norm.dropout, stream, (uint32_t)i + j);
            Numbers{gradients.x, norm.type}.put(start + i, values, gradients.adds_x);
        }
    }
}

/* Each band of rows gets two rows of `partials`: its sums for the gain, and those for the bias. */
template <int N>
static __global__ void sum_norm_bands(TypedNorm norm, const float *y_gradients, size_t bands,
                                      float *partials)
{
    const Numbers dy = {y_gradients, norm.type}, normed = {norm.normed, norm.type};
    FOR_EACH_THREAD (i, bands * norm.width / N) {
        size_t band = i * N / norm.width, column = i * N % norm.width;
        Pack<N> gain = {}, bias = {};
        for (size_t row = band * NORM_BAND; row < (band + 1) * NORM_BAND && row < norm.rows;
             row++) {
            Pack<N> values = dy.load<N>(row * norm.width + column),
                    z = normed.load<N>(row * norm.width + column);
            FOR_EACH_OF_PACK (j) {
                gain.at[j] += values.at[j] * z.at[j];
                bias.at[j] += values.at[j];
            }
        }
        floats_at(partials).store(2 * band * norm.width + column, gain);
        floats_at(partials).store((2 * band + 1) * norm.width + column, bias);
    }
}

/* A warp sums one weight's bands. */
static __global__ void sum_norm_weights(size_t width, size_t bands, const float *partials,
                                        NormGradients gradients)
{
    FOR_EACH_WARP (i, 2 * width) {
        float sum = 0;
        for (size_t band = threadIdx.x % WARP; band < bands; band += WARP)
            sum += partials[2 * band * width + i];
        sum = warp_sum(sum, 1);
        if (threadIdx.x % WARP == 0)
            floats_at(i < width ? gradients.gain : gradients.bias)
                .put(i % width, Pack<1>{{sum}}, gradients.adds_weights);
    }
}

size_t norm_partials(const Norm *norm)
{
    return 2 * ((norm->rows + NORM_BAND - 1) / NORM_BAND) * norm->width;
}

void launch_norm_backward(Launcher *launcher, const Norm *norm, const NormGradients *gradients,
                          float *partials)
{
    TypedNorm typed = {*norm, number_type(launcher, norm->is_16_bit)};
    bool packs = can_pack_norm(norm) &&
                 can_pack(norm->width, gradients->y, gradients->x, gradients->residual);
    size_t pack = packs ? PACK : 1, bands = (norm->rows + NORM_BAND - 1) / NORM_BAND;
    if (norm->rows)
        LAUNCH_PACKED(pack, norm_rows_backward, blocks_for(norm->rows * WARP), BLOCK, launcher,
                      typed, *gradients);
    if (!gradients->gain && !gradients->bias)
        return;
    if (bands)
        LAUNCH_PACKED(pack, sum_norm_bands, blocks_for(bands * norm->width / pack), BLOCK, launcher,
                      typed, gradients->y, bands, partials);
    LAUNCH(sum_norm_weights, blocks_for(2 * norm->width * WARP), BLOCK, launcher, norm->width,
           bands, partials, *gradients);
}
