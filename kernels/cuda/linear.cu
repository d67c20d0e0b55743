/* The parts of a linear layer other than its GEMMs: bias, activation, and rounding to 16 bits. */
#include "kernels/cuda/activation.cuh"

enum { BAND_ROWS = 256, ROW_LANES = 32 };

template <int N> static __global__ void add_bias_and_activate(Linear linear, NumberType type)
{
    const Numbers y = {linear.y, type}, derivatives = {linear.derivatives, type};
    FOR_EACH_THREAD (i, linear.rows * linear.outputs / N) {
        Pack<N> values = {}, bias = {}, slopes;
        if (linear.inputs)
            values = y.load<N>(i * N);
        if (linear.bias)
            bias = floats_at(linear.bias).load<N>(i * N % linear.outputs);
        FOR_EACH_OF_PACK (j) {
            Activated activated = activate(linear.activation, values.at[j] + bias.at[j]);
            values.at[j] = activated.value;
            slopes.at[j] = activated.derivative;
        }
        y.store(i * N, values);
        if (linear.activation > ACTIVATION_RELU)
            derivatives.put(i * N, slopes, false);
    }
}

void launch_finish_linear(Launcher *launcher, const Linear *linear)
{
    size_t count = linear->rows * linear->outputs;
    if (!count || (linear->inputs && !linear->bias && linear->activation == ACTIVATION_NONE))
        return;
    size_t pack =
        can_pack(linear->outputs, linear->y, linear->bias, linear->derivatives) ? PACK : 1;
    LAUNCH_PACKED(pack, add_bias_and_activate, blocks_for(count / pack), BLOCK, launcher, *linear,
                  number_type(launcher, linear->is_y_16_bit));
}

/* The values are zeroed where `gate` is not positive, and multiplied by `derivatives`. Each band of
 * rows then has its columns' sums written to a row of `sums`. Each of those three may be NULL. */
struct ColumnSums {
    Numbers values, gate, derivatives;
    size_t rows, columns, band_rows;
    float *sums;
    bool adds;
};

template <int N> static __device__ __forceinline__ Pack<N> gated(const ColumnSums &job, size_t at)
{
    Pack<N> values = job.values.load<N>(at);
    if (job.gate.memory) {
        Pack<N> gate = job.gate.load<N>(at);
        FOR_EACH_OF_PACK (j)
            values.at[j] = gate.at[j] > 0 ? values.at[j] : 0;
    }
    if (job.derivatives.memory) {
        Pack<N> derivatives = job.derivatives.load<N>(at);
        FOR_EACH_OF_PACK (j)
            values.at[j] *= derivatives.at[j];
    }
    if (job.gate.memory || job.derivatives.memory)
        job.values.store(at, values);
    return values;
}

/* A block takes 32 packs of columns, in one band. */
template <int N> static __global__ void gate_and_sum(ColumnSums job)
{
    __shared__ float partial[ROW_LANES][N][WARP];
    size_t column = ((size_t)blockIdx.x * WARP + threadIdx.x) * N,
           first = blockIdx.y * job.band_rows;
    size_t end = first + job.band_rows < job.rows ? first + job.band_rows : job.rows;
    Pack<N> sums = {};
    for (size_t row = first + threadIdx.y; column < job.columns && row < end; row += ROW_LANES) {
        Pack<N> values = gated<N>(job, row * job.columns + column);
        FOR_EACH_OF_PACK (j)
            sums.at[j] += values.at[j];
    }
    FOR_EACH_OF_PACK (j)
        partial[threadIdx.y][j][threadIdx.x] = sums.at[j];
    __syncthreads(); // every row lane has its sum
    if (threadIdx.y >= N || column >= job.columns)
        return;
    Pack<1> sum = {};
    for (unsigned lane = 0; lane < ROW_LANES; lane++)
        sum.at[0] += partial[lane][threadIdx.y][threadIdx.x];
    floats_at(job.sums).put(blockIdx.y * job.columns + column + threadIdx.y, sum, job.adds);
}

static size_t count_bands(const Linear *linear)
{
    return linear->rows ? (linear->rows + BAND_ROWS - 1) / BAND_ROWS : 1;
}

size_t linear_partials(const Linear *linear)
{
    return count_bands(linear) * linear->outputs;
}

/* A warp's accesses to fp32 values are wide enough without packs, and more blocks run at once. */
static void launch_column_sums(Launcher *launcher, const ColumnSums &job, size_t bands)
{
    bool packs = job.values.type != NUMBER_FP32 &&
                 can_pack(job.columns, job.values.memory, job.gate.memory, job.derivatives.memory);
    size_t pack = packs ? PACK : 1;
    dim3 grid((unsigned)((job.columns / pack + WARP - 1) / WARP), (unsigned)bands);
    LAUNCH_PACKED(pack, gate_and_sum, grid, dim3(WARP, ROW_LANES), launcher, job);
}

void launch_begin_linear_backward(Launcher *launcher, const Linear *linear,
                                  const LinearGradients *gradients, float *partials)
{
    NumberType type = number_type(launcher, linear->is_y_16_bit);
    const float *gate = linear->activation == ACTIVATION_RELU ? linear->y : nullptr;
    size_t bands = count_bands(linear), columns = linear->outputs;
    if (!columns || (!linear->activation && !gradients->bias))
        return;
    float *sums = gradients->bias && bands > 1 ? partials : gradients->bias;
    launch_column_sums(launcher,
                       {{gradients->y, type},
                        {gate, type},
                        {linear->derivatives, type},
                        linear->rows,
                        columns,
                        BAND_ROWS,
                        sums,
                        gradients->adds_weights && bands == 1},
                       bands);
    if (sums != gradients->bias)
        launch_column_sums(launcher,
                           {{partials, NUMBER_FP32},
                            {},
                            {},
                            bands,
                            columns,
                            bands,
                            gradients->bias,
                            gradients->adds_weights},
                           1);
}

/* blockIdx.y selects the matrix. A warp converts one row, and each lane a pair of columns. */
static __global__ void round_to_16_bits(Rounding first, Rounding second, Rounding third,
                                        NumberType type)
{
    const Rounding matrix = blockIdx.y == 0 ? first : blockIdx.y == 1 ? second : third;
    FOR_EACH_WARP (row, matrix.rows) {
        const float *__restrict__ from = matrix.from + row * matrix.columns;
        uint32_t *__restrict__ to = (uint32_t *)(matrix.to + row * matrix.stride);
#pragma unroll 4
        for (uint32_t pair = threadIdx.x % WARP; pair < matrix.stride / 2; pair += WARP) {
            float low = 2 * pair < matrix.columns ? from[2 * pair] : 0;
            float high = 2 * pair + 1 < matrix.columns ? from[2 * pair + 1] : 0;
            to[pair] = bits_from_pair(low, high, type);
        }
    }
}

void launch_round_to_16_bits(Launcher *launcher, const Rounding matrices[MOST_ROUNDED],
                             size_t count)
{
    size_t most = 0;
    for (size_t i = 0; i < count; i++)
        most = matrices[i].rows > most ? matrices[i].rows : most;
    if (most)
        LAUNCH(round_to_16_bits, dim3(blocks_for(most * WARP), (unsigned)count), BLOCK, launcher,
               matrices[0], matrices[1], matrices[2], number_type(launcher, true));
}
