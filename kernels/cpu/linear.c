/* Tiles a layer's products. Tiles are numbered by rows first, so that each thread keeps the same
 * examples, in its own cache, from layer to layer. */
#include "kernels/cpu/blas.h"
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

enum { BAND_ROWS = 128, BLAS_TILE = 256, BLAS_FROM_WIDTH = 32, SHARED_FROM_TERMS = 1 << 18 };
enum { LARGE_FROM_TERMS = 1 << 25, BLOCK_COLUMNS = 384, GATHERED_FROM_COLUMNS = 64 };
enum { FEWEST_BAND_ROWS = 32, BIAS_COLUMNS = 256 };

typedef struct Tiling {
    Gemm product;
    bool by_blas;
    float *derivatives;
    size_t bands, band_rows, panels;
    size_t units, unit; /* the columns, in whole vectors or tiles of BLAS */
} Tiling;

typedef struct LinearTiles {
    Cpu *cpu;
    Tiling tilings[2];
    size_t counts[2], bias_tiles;
    bool shared;
    const Linear *linear;
    const LinearGradients *gradients;
} LinearTiles;

static size_t pieces(size_t size, size_t piece)
{
    return (size + piece - 1) / piece;
}

/* A large product has large tiles, which pack less, and many threads get more and smaller ones. The
 * result of our kernel is the same with any. */
static size_t plan(Cpu *cpu, Tiling *tiling, Gemm product, bool by_blas)
{
    *tiling = (Tiling){.product = product, .by_blas = by_blas && product.depth};
    if (!product.c || !product.rows)
        return 0;
    cpu->operations += 2 * (double)(product.rows * product.columns * product.depth);
    bool is_large = product.rows * product.columns * product.depth >= LARGE_FROM_TERMS;
    size_t threads = (size_t)thread_pool_size(cpu->pool);
    size_t bands = pieces(product.rows, tiling->by_blas ? BLAS_TILE
                                        : is_large      ? BLOCK_ROWS
                                                        : BAND_ROWS);
    tiling->unit = tiling->by_blas ? BLAS_TILE : cpu->kernels->lanes;
    tiling->units = pieces(product.columns, tiling->unit);
    tiling->panels = pieces(tiling->units, tiling->by_blas ? 1 : PANEL_VECTORS);
    if (is_large && !tiling->by_blas)
        tiling->panels = MINIMUM(tiling->panels, MAXIMUM(pieces(product.columns, BLOCK_COLUMNS),
                                                         pieces(threads, bands)));
    if (!tiling->by_blas && tiling->panels)
        bands = MAXIMUM(bands,
                        MINIMUM(pieces(threads, tiling->panels), product.rows / FEWEST_BAND_ROWS));
    tiling->band_rows = round_up(pieces(product.rows, bands), 8);
    tiling->bands = pieces(product.rows, tiling->band_rows);
    return tiling->bands * tiling->panels;
}

static void multiply_panels(const Cpu *cpu, Gemm product, float *panel)
{
    size_t lanes = cpu->kernels->lanes, left = product.columns;
    for (size_t panels = pieces(left, PANEL_VECTORS * lanes); panels; panels--) {
        left -= product.columns = MINIMUM(left, pieces(pieces(left, lanes), panels) * lanes);
        cpu->kernels->multiply(&product, panel);
        product.b.data += product.columns * product.b.across;
        product.c += product.columns;
        product.bias = product.bias ? product.bias + product.columns : NULL;
    }
}

/* Where a is stored by columns, its rows are gathered first if they are to be read often enough. */
void cpu_multiply(const Cpu *cpu, Gemm product, int thread)
{
    float *panel = cpu->panels + (size_t)thread * OWN_FLOATS, *block = panel + PANEL_FLOATS;
    size_t left = product.depth,
           most = pieces(left, pieces(left + !left, cpu->kernels->panel_depth));
    bool gathers = product.a.across > 1 && product.columns >= GATHERED_FROM_COLUMNS &&
                   product.rows <= BLOCK_ROWS;
    do {
        Gemm part = product;
        left -= part.depth = MINIMUM(left, most);
        part.activation = left ? ACTIVATION_NONE : product.activation;
        if (gathers) {
            size_t stride = round_up(part.depth, WIDEST_VECTOR) | WIDEST_VECTOR;
            cpu->kernels->gather(&part, block, stride);
            part.a = (Matrix){block, stride, 1};
        }
        multiply_panels(cpu, part, panel);
        product.a.data += part.depth * product.a.across;
        product.b.data += part.depth * product.b.down;
        product.accumulate = true;
    } while (left);
}

/* The activations that the product's kernel leaves out, while the tile is still in the cache. */
static void curve(const Cpu *cpu, Activation activation, size_t count, float *y, float *derivatives)
{
    if (activation == ACTIVATION_GELU)
        cpu->rows->gelu(count, y, derivatives);
    for (size_t i = 0; activation == ACTIVATION_TANH && i < count; i++) {
        y[i] = tanhf(y[i]);
        if (derivatives)
            derivatives[i] = 1 - y[i] * y[i];
    }
}

static void run_tile(const Cpu *cpu, const Tiling *tiling, size_t tile, int thread)
{
    size_t row = tile / tiling->panels * tiling->band_rows, panel = tile % tiling->panels;
    size_t column = tiling->units * panel / tiling->panels * tiling->unit;
    size_t end = tiling->units * (panel + 1) / tiling->panels * tiling->unit;
    Gemm part = tiling->product;
    part.rows = MINIMUM(tiling->band_rows, part.rows - row);
    part.columns = MINIMUM(end, part.columns) - column;
    part.a.data += row * part.a.down;
    part.b.data += column * part.b.across;
    part.c += row * part.c_stride + column;
    part.bias = part.bias ? part.bias + column : NULL;
    if (tiling->by_blas)
        blas_multiply(&part);
    else
        cpu_multiply(cpu, part, thread);
    for (size_t i = 0; part.activation > ACTIVATION_RELU && i < part.rows; i++)
        curve(cpu, part.activation, part.columns, part.c + i * part.c_stride,
              tiling->derivatives ? tiling->derivatives + (row + i) * part.c_stride + column
                                  : NULL);
}

/* Deals the two products' tiles out evenly, each in its own order. */
static void run_either(const LinearTiles *job, size_t tile, int thread)
{
    size_t total = job->counts[0] + job->counts[1], before = tile * job->counts[0] / total;
    bool is_first = (tile + 1) * job->counts[0] / total > before;
    run_tile(job->cpu, &job->tilings[!is_first], is_first ? before : tile - before, thread);
}

static void sum_for_bias(const LinearTiles *job, size_t tile)
{
    size_t stride = job->linear->outputs, first = tile * BIAS_COLUMNS,
           width = MINIMUM(BIAS_COLUMNS, stride - first);
    float *bias = job->gradients->bias + first, terms[BIAS_COLUMNS];
    float *sums = job->gradients->adds_weights ? terms : bias;
    job->cpu->kernels->sum_rows(job->linear->rows, width, stride, job->gradients->y + first, sums);
    if (sums != bias)
        job->cpu->rows->add_multiple(width, 1, sums, bias);
}

static size_t all_tiles(const LinearTiles *job)
{
    return job->counts[0] + job->counts[1] + job->bias_tiles;
}

/* The bias's gradient comes last, where its small tiles fill the gaps. */
static void run_products(void *argument, size_t tile, int thread)
{
    const LinearTiles *job = argument;
    size_t products = job->counts[0] + job->counts[1];
    for (size_t at = tile; at < (job->shared ? tile + 1 : all_tiles(job)); at++)
        if (at < products)
            run_either(job, at, thread);
        else
            sum_for_bias(job, at - products);
}

static bool is_worth_sharing(const Linear *linear)
{
    return linear->rows * linear->inputs * MAXIMUM(linear->outputs, 8) >= SHARED_FROM_TERMS;
}

/* Never by BLAS, whose sum for a row may depend on where the row is in the batch. */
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
              false,
              linear->bias,
              linear->activation};
    job.counts[0] = plan(job.cpu, &job.tilings[0], y, false);
    job.tilings[0].derivatives = linear->derivatives;
    cpu_run(job.cpu, job.shared ? job.counts[0] : 1, run_products, &job);
}

static void run_activation_backward(void *argument, size_t tile, int thread)
{
    (void)thread;
    const LinearTiles *job = argument;
    size_t row = tile * BAND_ROWS, width = job->linear->outputs;
    size_t count = MINIMUM(BAND_ROWS, job->linear->rows - row) * width;
    float *gradients = job->gradients->y + row * width;
    if (job->linear->derivatives)
        job->cpu->rows->multiply_by(count, job->linear->derivatives + row * width, gradients);
    else
        job->cpu->kernels->relu_backward(count, job->linear->y + row * width, gradients);
}

void cpu_linear_backward(Device *device, const Linear *linear, const LinearGradients *gradients)
{
    LinearTiles job = {.cpu = (Cpu *)device,
                       .shared = is_worth_sharing(linear),
                       .linear = linear,
                       .gradients = gradients};
    size_t rows = linear->rows, inputs = linear->inputs, outputs = linear->outputs;
    job.bias_tiles = gradients->bias ? pieces(outputs, BIAS_COLUMNS) : 0;
    if (linear->activation)
        cpu_run(job.cpu, pieces(rows, BAND_ROWS), run_activation_backward, &job);

    /* The portable kernel's vectors are narrow, and BLAS knows the CPU better. */
    bool by_blas = job.cpu->kernels == &kernels_portable &&
                   MINIMUM(inputs, outputs) >= BLAS_FROM_WIDTH && blas_is_available();
    Gemm x = {rows,
              inputs,
              outputs,
              {gradients->y, outputs, 1},
              {linear->weight, inputs, 1},
              gradients->x,
              inputs,
              gradients->adds_x,
              NULL,
              ACTIVATION_NONE};
    Gemm weight = {outputs,
                   inputs,
                   rows,
                   {gradients->y, 1, outputs},
                   {linear->x, inputs, 1},
                   gradients->weight,
                   inputs,
                   gradients->adds_weights,
                   NULL,
                   ACTIVATION_NONE};
    job.counts[0] = plan(job.cpu, &job.tilings[0], x, by_blas);
    job.counts[1] = plan(job.cpu, &job.tilings[1], weight, by_blas);
    cpu_run(job.cpu, job.shared ? all_tiles(&job) : 1, run_products, &job);
}

double cpu_operations(const Device *cpu)
{
    return ((const Cpu *)cpu)->operations;
}
