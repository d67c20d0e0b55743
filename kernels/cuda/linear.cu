/* The parts of a linear layer other than its GEMMs: bias, activation, and rounding to 16 bits. */
#include "kernels/cuda/common.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum { BAND_ROWS = 256, ROW_LANES = 32 };

/* NaN is passed on, so that it reaches the loss. */
static __device__ __forceinline__ float finish(const Linear &linear, float y, size_t at,
                                               size_t column)
{
    y = (linear.inputs ? y : 0) + (linear.bias ? linear.bias[column] : 0);
    if (linear.activation <= ACTIVATION_RELU)
        return linear.activation == ACTIVATION_RELU && y < 0 ? 0 : y;
    bool is_gelu = linear.activation == ACTIVATION_GELU;
    float value = is_gelu ? 0.5F + 0.5F * erff(y * 0.70710678F) : tanhf(y);
    if (linear.derivatives)
        linear.derivatives[at] =
            is_gelu ? value + y * 0.39894228F * expf(-0.5F * y * y) : 1 - value * value;
    return is_gelu ? y * value : value;
}

static __global__ void finish_by_ones(Linear linear)
{
    FOR_EACH_THREAD (i, linear.rows * linear.outputs)
        linear.y[i] = finish(linear, linear.y[i], i, i % linear.outputs);
}

static __global__ void finish_by_fours(Linear linear)
{
    float4 *fours = (float4 *)linear.y;
    FOR_EACH_THREAD (i, linear.rows * linear.outputs / 4) {
        float4 y = fours[i];
        size_t column = 4 * i % linear.outputs;
        fours[i] = make_float4(
            finish(linear, y.x, 4 * i, column), finish(linear, y.y, 4 * i + 1, column + 1),
            finish(linear, y.z, 4 * i + 2, column + 2), finish(linear, y.w, 4 * i + 3, column + 3));
    }
}

void launch_finish_linear(cudaStream_t stream, const Linear *linear)
{
    size_t count = linear->rows * linear->outputs;
    if (!count || (linear->inputs && !linear->bias && linear->activation == ACTIVATION_NONE))
        return;
    if (linear->outputs % 4 == 0 && is_float4_aligned(linear->y))
        LAUNCH(finish_by_fours, blocks_for(count / 4), BLOCK, stream, *linear);
    else
        LAUNCH(finish_by_ones, blocks_for(count), BLOCK, stream, *linear);
}

/* A block takes 32 columns of a band of rows. It zeroes the values where `gate` is not positive,
 * multiplies them by `derivatives`, and writes the columns' sums to the band's row of `sums`. Each
 * of those three may be NULL. */
static __global__ void gate_and_sum(float *values, const float *gate, const float *derivatives,
                                    size_t rows, size_t columns, size_t band_rows, float *sums,
                                    bool adds)
{
    __shared__ float partial[ROW_LANES][WARP];
    size_t column = (size_t)blockIdx.x * WARP + threadIdx.x, first = blockIdx.y * band_rows;
    size_t end = first + band_rows < rows ? first + band_rows : rows;
    float sum = 0;
    for (size_t row = first + threadIdx.y; column < columns && row < end; row += ROW_LANES) {
        size_t at = row * columns + column;
        float value = values[at];
        if (gate && !(gate[at] > 0))
            values[at] = value = 0;
        if (derivatives)
            values[at] = value *= derivatives[at];
        sum += value;
    }
    partial[threadIdx.y][threadIdx.x] = sum;
    __syncthreads(); // every row lane has its sum
    if (!sums || threadIdx.y || column >= columns)
        return;
    for (unsigned lane = 1; lane < ROW_LANES; lane++)
        sum += partial[lane][threadIdx.x];
    sums[blockIdx.y * columns + column] = adds ? sums[column] + sum : sum;
}

static size_t count_bands(const Linear *linear)
{
    return linear->rows ? (linear->rows + BAND_ROWS - 1) / BAND_ROWS : 1;
}

size_t linear_partials(const Linear *linear)
{
    return count_bands(linear) * linear->outputs;
}

void launch_begin_linear_backward(cudaStream_t stream, const Linear *linear,
                                  const LinearGradients *gradients, float *partials)
{
    const float *gate = linear->activation == ACTIVATION_RELU ? linear->y : NULL;
    size_t bands = count_bands(linear), columns = linear->outputs;
    unsigned across = (unsigned)((columns + WARP - 1) / WARP);
    if (!columns || (!linear->activation && !gradients->bias))
        return;
    float *sums = gradients->bias && bands > 1 ? partials : gradients->bias;
    LAUNCH(gate_and_sum, dim3(across, (unsigned)bands), dim3(WARP, ROW_LANES), stream, gradients->y,
           gate, linear->derivatives, linear->rows, columns, BAND_ROWS, sums,
           gradients->adds_weights && bands == 1);
    if (sums != gradients->bias)
        LAUNCH(gate_and_sum, across, dim3(WARP, ROW_LANES), stream, partials, nullptr, nullptr,
               bands, columns, bands, gradients->bias, gradients->adds_weights);
}

static __device__ __forceinline__ uint32_t rounded(float value, bool to_bfloat)
{
    return to_bfloat ? __bfloat16_as_ushort(__float2bfloat16(value))
                     : __half_as_ushort(__float2half(value));
}

/* blockIdx.y selects the matrix. A warp converts one row, and each lane a pair of columns. */
static __global__ void round_to_16_bits(Rounding rounding)
{
    auto matrix = blockIdx.y == 0   ? rounding.matrices[0]
                  : blockIdx.y == 1 ? rounding.matrices[1]
                                    : rounding.matrices[2];
    FOR_EACH_WARP (row, matrix.rows) {
        const float *__restrict__ from = matrix.from + row * matrix.columns;
        uint32_t *__restrict__ to = (uint32_t *)(matrix.to + row * matrix.stride);
#pragma unroll 4
        for (uint32_t pair = threadIdx.x % WARP; pair < matrix.stride / 2; pair += WARP) {
            float low = 2 * pair < matrix.columns ? from[2 * pair] : 0;
            float high = 2 * pair + 1 < matrix.columns ? from[2 * pair + 1] : 0;
            to[pair] = rounded(low, rounding.to_bfloat) | rounded(high, rounding.to_bfloat) << 16;
        }
    }
}

void launch_round_to_16_bits(cudaStream_t stream, const Rounding *rounding)
{
    size_t most = 0;
    for (size_t i = 0; i < rounding->count; i++)
        most = rounding->matrices[i].rows > most ? rounding->matrices[i].rows : most;
    if (most)
        LAUNCH(round_to_16_bits, dim3(blocks_for(most * WARP), (unsigned)rounding->count), BLOCK,
               stream, *rounding);
}
