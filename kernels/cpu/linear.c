/* Divides a linear layer's GEMMs into tiles. Tiles are numbered by rows first, so that each thread
 * keeps the same examples in its cache from layer to layer. */
#include "kernels/cpu/blas.h"
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

enum { BAND_ROWS = 128, BLAS_TILE = 256, BLAS_FROM_WIDTH = 32, SHARED_FROM_TERMS = 1 << 18 };
enum { LARGE_FROM_TERMS = 1 << 25, BLOCK_COLUMNS = 384, TRANSPOSED_FROM_COLUMNS = 64 };
enum { FEWEST_BAND_ROWS = 32, BIAS_COLUMNS = 256, SUMMED_BLOCK = 32 };

/* A smaller GEMM gains too little from leaving out zeros to repay finding them. */
enum { SPARSE_FROM_COLUMNS = 64, SPARSE_FROM_DEPTH = 32 };

typedef struct Tiling {
    Gemm gemm;
    bool by_blas;
    float *derivatives;
    size_t bands, band_rows, panels;
    size_t units, unit; /* the columns are counted in units of a vector, or of a BLAS tile */
} Tiling;

typedef struct LinearTiles {
    Cpu *cpu;
    Tiling tilings[2];
    size_t counts[2], bias_tiles;
    bool shared;
    const Linear *linear;
    const LinearGradients *gradients;
} LinearTiles;

/* Returns the number of tiles. A large or sparse GEMM gets large tiles, which need less packing,
 * and is split further only to occupy its share of the threads: `concurrent` GEMMs run at once. Our
 * kernel's result does not depend on the tiling. */
static size_t plan(Cpu *cpu, Tiling *tiling, Gemm gemm, bool by_blas, size_t concurrent)
{
    gemm.is_sparse &= gemm.columns >= SPARSE_FROM_COLUMNS && gemm.depth >= SPARSE_FROM_DEPTH;
    *tiling = (Tiling){.gemm = gemm, .by_blas = by_blas && gemm.depth};
    if (!gemm.c || !gemm.rows)
        return 0;
    cpu->operations += 2 * (double)(gemm.rows * gemm.columns * gemm.depth);
    bool is_large = gemm.is_sparse || gemm.rows * gemm.columns * gemm.depth >= LARGE_FROM_TERMS;
    size_t threads = (size_t)thread_pool_size(cpu->pool);
    if (is_large)
        threads = divide_up(threads, concurrent);
    size_t most_rows = is_large ? BLOCK_ROWS : BAND_ROWS;
    size_t bands = divide_up(gemm.rows, tiling->by_blas ? BLAS_TILE : most_rows);
    tiling->unit = tiling->by_blas ? BLAS_TILE : cpu->kernels->lanes;
    tiling->units = divide_up(gemm.columns, tiling->unit);
    tiling->panels = divide_up(tiling->units, tiling->by_blas ? 1 : PANEL_VECTORS);
    if (is_large && !tiling->by_blas)
        tiling->panels = MINIMUM(tiling->panels, MAXIMUM(divide_up(gemm.columns, BLOCK_COLUMNS),
                                                         divide_up(threads, bands)));
    if (!tiling->by_blas && tiling->panels)
        bands = MAXIMUM(bands,
                        MINIMUM(divide_up(threads, tiling->panels), gemm.rows / FEWEST_BAND_ROWS));
    tiling->band_rows = round_up(divide_up(gemm.rows, bands), 8);
    tiling->bands = divide_up(gemm.rows, tiling->band_rows);
    return tiling->bands * tiling->panels;
}

static void multiply_panels(const Cpu *cpu, Gemm gemm, float *panel)
{
    size_t lanes = cpu->kernels->lanes, left = gemm.columns;
    for (size_t panels = divide_up(left, PANEL_VECTORS * lanes); panels; panels--) {
        left -= gemm.columns = MINIMUM(left, divide_up(divide_up(left, lanes), panels) * lanes);
        cpu->kernels->multiply(&gemm, panel);
        gemm.b.data += gemm.columns * gemm.b.across;
        gemm.c += gemm.columns;
        gemm.bias = gemm.bias ? gemm.bias + gemm.columns : NULL;
    }
}

static void multiply_sparse_blocks(const Cpu *cpu, Gemm gemm, float *panel)
{
    for (size_t left = gemm.rows; left;) {
        left -= gemm.rows = MINIMUM(left, BLOCK_ROWS);
        cpu->kernels->multiply_sparse(&gemm, panel);
        gemm.a.data += gemm.rows * gemm.a.down;
        gemm.c += gemm.rows * gemm.c_stride;
    }
}

/* A column-major a is first transposed, if its rows will be read often enough to repay that. A
 * sparse one always is, and so has at most BLOCK_ROWS rows. */
void cpu_multiply(const Cpu *cpu, Gemm gemm, int thread)
{
    float *panel = cpu->panels + (size_t)thread * THREAD_SCRATCH_FLOATS,
          *block = panel + PANEL_FLOATS;
    size_t left = gemm.depth,
           most = divide_up(left, divide_up(left + !left, cpu->kernels->panel_depth));
    if (gemm.is_sparse)
        most = cpu->kernels->panel_depth;
    else if (gemm.sums_in_blocks)
        most = SUMMED_BLOCK;
    bool repays_transposing = gemm.is_sparse || gemm.columns >= TRANSPOSED_FROM_COLUMNS;
    bool transposes = gemm.a.across > 1 && repays_transposing && gemm.rows <= BLOCK_ROWS;
    do {
        Gemm part = gemm;
        left -= part.depth = MINIMUM(left, most);
        part.activation = left ? ACTIVATION_NONE : gemm.activation;
        if (transposes) {
            size_t stride = round_up(part.depth, WIDEST_VECTOR) | WIDEST_VECTOR;
            cpu->kernels->transpose_a(&part, block, stride);
            part.a = (Matrix){block, stride, 1};
        }
        if (gemm.is_sparse)
            multiply_sparse_blocks(cpu, part, panel);
        else
            multiply_panels(cpu, part, panel);
        gemm.a.data += part.depth * gemm.a.across;
        gemm.b.data += part.depth * gemm.b.down;
        gemm.accumulate = true;
    } while (left);
}

void cpu_activate(const Cpu *cpu, Activation activation, size_t count, float *y, float *derivatives)
{
    if (activation == ACTIVATION_GELU)
        cpu->rows->gelu(count, y, derivatives);
    for (size_t i = 0; activation == ACTIVATION_TANH && i < count; i++) {
        y[i] = tanhf(y[i]);
        if (derivatives)
            derivatives[i] = 1 - y[i] * y[i];
    }
}

/* Computes the tiling's GEMM for these rows and columns. Either end may lie past the matrix. */
static void run_part(const Cpu *cpu, const Tiling *tiling, size_t row, size_t end_row,
                     size_t column, size_t end_column, int thread)
{
    Gemm part = tiling->gemm;
    part.rows = MINIMUM(end_row, part.rows) - row;
    part.columns = MINIMUM(end_column, part.columns) - column;
    part.a.data += row * part.a.down;
    part.b.data += column * part.b.across;
    part.c += row * part.c_stride + column;
    part.bias = part.bias ? part.bias + column : NULL;
    if (tiling->by_blas)
        blas_multiply(&part);
    else
        cpu_multiply(cpu, part, thread);
    for (size_t i = 0; part.activation > ACTIVATION_RELU && i < part.rows; i++)
        cpu_activate(cpu, part.activation, part.columns, part.c + i * part.c_stride,
                     tiling->derivatives ? tiling->derivatives + (row + i) * part.c_stride + column
                                         : NULL);
}

static void run_tile(const Cpu *cpu, const Tiling *tiling, size_t tile, int thread)
{
    size_t row = tile / tiling->panels * tiling->band_rows, panel = tile % tiling->panels;
    run_part(cpu, tiling, row, row + tiling->band_rows,
             tiling->units * panel / tiling->panels * tiling->unit,
             tiling->units * (panel + 1) / tiling->panels * tiling->unit, thread);
}

/* Interleaves the tiles of the two GEMMs evenly. The GEMM with fewer and larger tiles starts, so
 * that each thread ends with small tiles that another can steal. */
static void run_gemm_tile(const LinearTiles *job, size_t tile, int thread)
{
    size_t fine = job->counts[0] < job->counts[1], total = job->counts[0] + job->counts[1];
    size_t fine_before = tile * job->counts[fine] / total;
    if ((tile + 1) * job->counts[fine] / total > fine_before)
        run_tile(job->cpu, &job->tilings[fine], fine_before, thread);
    else
        run_tile(job->cpu, &job->tilings[!fine], tile - fine_before, thread);
}

static void sum_for_bias(const Cpu *cpu, const Linear *linear, const LinearGradients *gradients,
                         size_t tile)
{
    size_t stride = linear->outputs, first = tile * BIAS_COLUMNS,
           width = MINIMUM(BIAS_COLUMNS, stride - first);
    float *bias = gradients->bias + first, terms[BIAS_COLUMNS];
    float *sums = gradients->adds_weights ? terms : bias;
    cpu->kernels->sum_rows(linear->rows, width, stride, gradients->y + first, sums);
    if (sums != bias)
        cpu->rows->add_multiple(width, 1, sums, bias);
}

static size_t all_tiles(const LinearTiles *job)
{
    return job->counts[0] + job->counts[1] + job->bias_tiles;
}

/* The small tiles of the bias's gradient come last, where they even out the threads' loads. */
static void run_gemm_tiles(void *argument, size_t tile, int thread)
{
    const LinearTiles *job = argument;
    size_t gemm_tiles = job->counts[0] + job->counts[1];
    for (size_t at = tile; at < (job->shared ? tile + 1 : all_tiles(job)); at++)
        if (at < gemm_tiles)
            run_gemm_tile(job, at, thread);
        else
            sum_for_bias(job->cpu, job->linear, job->gradients, at - gemm_tiles);
}

static bool is_worth_sharing(const Linear *linear)
{
    return linear->rows * linear->inputs * MAXIMUM(linear->outputs, 8) >= SHARED_FROM_TERMS;
}

/* A multiply-add of a GEMM takes about this fraction of what other kernels take for a float. */
enum { TERMS_PER_FLOAT = 32 };

static void run_forward_rows(const Cpu *cpu, const void *tiling, size_t first, size_t end,
                             int thread)
{
    run_part(cpu, tiling, first, end, 0, SIZE_MAX, thread);
}

static void queue_forward(Cpu *cpu, const Linear *linear, const Tiling *tiling)
{
    size_t inputs = linear->inputs, outputs = linear->outputs;
    queue_submit(cpu->queue, &(Operation){CALLS(run_forward_rows, *tiling), .items = linear->rows,
                                          .work = linear->rows * inputs * outputs / TERMS_PER_FLOAT,
                                          .accesses = {READS_ROWS(linear->x, inputs),
                                                       READS(linear->weight, outputs * inputs),
                                                       READS(linear->bias, outputs),
                                                       WRITES_ROWS(linear->y, outputs),
                                                       WRITES_ROWS(linear->derivatives, outputs)}});
}

/* The forward pass never uses BLAS, whose result for a row may depend on the row's position in the
 * batch. */
void cpu_linear_forward(Device *device, const Linear *linear)
{
    LinearTiles job = {.cpu = (Cpu *)device, .shared = is_worth_sharing(linear)};
    Gemm y = {linear->rows,
              linear->outputs,
              linear->inputs,
              {linear->x, linear->inputs, 1},
              {linear->weight, 1, linear->inputs},
              linear->y,
              linear->outputs,
              linear->accumulates,
              linear->bias,
              linear->activation,
              linear->is_x_sparse,
              linear->sums_in_blocks};
    job.counts[0] = plan(job.cpu, &job.tilings[0], y, false, 1);
    job.tilings[0].derivatives = linear->derivatives;
    if (queue_is_open(job.cpu->queue))
        queue_forward(job.cpu, linear, &job.tilings[0]);
    else
        queue_run(job.cpu->queue, job.shared ? job.counts[0] : 1, run_gemm_tiles, &job);
}

/* Turns the gradients of these rows of y into those before the activation. */
static void activation_backward(const Cpu *cpu, const Linear *linear, float *gradients,
                                size_t first, size_t end)
{
    size_t start = first * linear->outputs, count = (end - first) * linear->outputs;
    if (linear->derivatives)
        cpu->rows->multiply_by(count, linear->derivatives + start, gradients + start);
    else if (linear->activation)
        cpu->kernels->relu_backward(count, linear->y + start, gradients + start);
}

static void run_activation_backward(void *argument, size_t tile, int thread)
{
    (void)thread;
    const LinearTiles *job = argument;
    activation_backward(job->cpu, job->linear, job->gradients->y, tile * BAND_ROWS,
                        MINIMUM((tile + 1) * BAND_ROWS, job->linear->rows));
}

/* One of the two GEMMs of a backward pass, for the queue. */
typedef struct BackwardCall {
    Linear linear;
    LinearGradients gradients;
    Tiling tiling;
    size_t tiles;
} BackwardCall;

static void run_input_gradient(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                               int thread)
{
    const BackwardCall *call = arguments;
    activation_backward(cpu, &call->linear, call->gradients.y, first, end);
    if (call->tiles)
        run_part(cpu, &call->tiling, first, end, 0, SIZE_MAX, thread);
}

/* The items are the tiles of the GEMM, and then those of the bias. */
static void run_weight_gradient(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                                int thread)
{
    const BackwardCall *call = arguments;
    for (size_t tile = first; tile < end; tile++)
        if (tile < call->tiles)
            run_tile(cpu, &call->tiling, tile, thread);
        else
            sum_for_bias(cpu, &call->linear, &call->gradients, tile - call->tiles);
}

static void queue_backward(const LinearTiles *job)
{
    const Linear *linear = job->linear;
    const LinearGradients *gradients = job->gradients;
    size_t rows = linear->rows, inputs = linear->inputs, outputs = linear->outputs;
    size_t work = rows * inputs * outputs / TERMS_PER_FLOAT;
    BackwardCall call = {*linear, *gradients, job->tilings[0], job->counts[0]};
    queue_submit(job->cpu->queue,
                 &(Operation){CALLS(run_input_gradient, call), .items = rows, .work = work,
                              .accesses = {READS_ROWS(linear->y, outputs),
                                           READS_ROWS(linear->derivatives, outputs),
                                           READS(linear->weight, outputs * inputs),
                                           WRITES_ROWS(gradients->y, outputs),
                                           WRITES_ROWS(gradients->x, inputs)}});
    call.tiling = job->tilings[1];
    call.tiles = job->counts[1];
    queue_submit(job->cpu->queue,
                 &(Operation){CALLS(run_weight_gradient, call),
                              .items = call.tiles + job->bias_tiles, .work = work,
                              .accesses = {READS(linear->x, rows * inputs),
                                           READS(gradients->y, rows * outputs),
                                           WRITES(gradients->weight, outputs * inputs),
                                           WRITES(gradients->bias, outputs)}});
}

void cpu_linear_backward(Device *device, const Linear *linear, const LinearGradients *gradients)
{
    LinearTiles job = {.cpu = (Cpu *)device,
                       .shared = is_worth_sharing(linear),
                       .linear = linear,
                       .gradients = gradients};
    size_t rows = linear->rows, inputs = linear->inputs, outputs = linear->outputs;
    job.bias_tiles = gradients->bias ? divide_up(outputs, BIAS_COLUMNS) : 0;

    /* The portable kernel's vectors are narrow, and BLAS knows the CPU better. */
    bool by_blas = job.cpu->kernels == &kernels_portable &&
                   MINIMUM(inputs, outputs) >= BLAS_FROM_WIDTH && blas_is_available();
    bool is_sparse = linear->activation == ACTIVATION_RELU;
    Gemm x = {rows,
              inputs,
              outputs,
              {gradients->y, outputs, 1},
              {linear->weight, inputs, 1},
              gradients->x,
              inputs,
              gradients->adds_x,
              NULL,
              ACTIVATION_NONE,
              .is_sparse = is_sparse};
    Gemm weight = {outputs,
                   inputs,
                   rows,
                   {gradients->y, 1, outputs},
                   {linear->x, inputs, 1},
                   gradients->weight,
                   inputs,
                   gradients->adds_weights,
                   NULL,
                   ACTIVATION_NONE,
                   .is_sparse = is_sparse};
    size_t concurrent = x.c && weight.c ? 2 : 1;
    job.counts[0] = plan(job.cpu, &job.tilings[0], x, by_blas, concurrent);
    job.counts[1] = plan(job.cpu, &job.tilings[1], weight, by_blas, concurrent);
    if (queue_is_open(job.cpu->queue)) {
        queue_backward(&job);
        return;
    }
    if (linear->activation)
        queue_run(job.cpu->queue, divide_up(rows, BAND_ROWS), run_activation_backward, &job);
    queue_run(job.cpu->queue, job.shared ? all_tiles(&job) : 1, run_gemm_tiles, &job);
}

double cpu_operations(const Device *cpu)
{
    return ((const Cpu *)cpu)->operations;
}
