#include "kernels/cpu/cpu.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

typedef struct FlushedJob {
    PoolTile *run;
    void *job;
} FlushedJob;

/* Restores the thread's floating-point mode afterwards, because the thread may next parse numbers,
 * or belong to a program that embeds libpipeline. */
static void run_flushed(void *argument, size_t tile, int thread)
{
    const FlushedJob *flushed = argument;
#ifdef __x86_64__
    enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40 };
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
    flushed->run(flushed->job, tile, thread);
    _mm_setcsr(mode);
#else
    flushed->run(flushed->job, tile, thread);
#endif
}

void cpu_run(const Cpu *cpu, size_t tiles, PoolTile *run, void *job)
{
    thread_pool_run(cpu->pool, tiles, run_flushed, &(FlushedJob){run, job});
}

void *cpu_scratch(Cpu *cpu, size_t floats)
{
    if (floats > cpu->scratch_floats || !cpu->scratch) {
        free(cpu->scratch);
        cpu->scratch = memory_allocate(cpu->scratch_floats = floats + floats / 4, sizeof(float));
    }
    return cpu->scratch;
}

/* An operation whose items are independent, so that any tiling gives the same bits. */
typedef struct RangeJob {
    enum { BAGS_FORWARD, BAGS_BACKWARD, COPY_COLUMNS, UPDATE, ROWS_GATHER, ROWS_UPDATE } operation;
    const void *arguments;
    const UpdateValues *update;
    const float *given;
    float *result, *state;
    const Kernels *kernels;
    size_t items, tiles, most_tiles; /* `most_tiles` is 0 if there is no limit */
} RangeJob;

static void run_range(void *argument, size_t tile, int thread)
{
    (void)thread;
    const RangeJob *job = argument;
    const Kernels *kernels = job->kernels;
    size_t first = job->items * tile / job->tiles, end = job->items * (tile + 1) / job->tiles;
    switch (job->operation) {
    case BAGS_FORWARD: kernels->bags_forward(job->arguments, first, end); break;
    case BAGS_BACKWARD:
        kernels->bags_backward(job->arguments, job->given, job->result, first, end);
        break;
    case COPY_COLUMNS: kernels->copy_columns(job->arguments, first, end); break;
    case UPDATE:
        kernels->update(job->update, job->items, job->result, job->state, job->given, first, end);
        break;
    case ROWS_GATHER: kernels->rows_gather(job->arguments, job->result, first, end); break;
    case ROWS_UPDATE:
        kernels->rows_update(job->update, job->arguments, job->given, first, end);
        break;
    }
}

static void run_in_ranges(Device *device, RangeJob job, size_t items, size_t floats)
{
    const Cpu *cpu = (Cpu *)device;
    job.kernels = cpu->kernels;
    job.items = items;
    job.tiles = MINIMUM(MAXIMUM(thread_pool_tiles(cpu->pool, floats, TILE_FLOATS), 1), items);
    job.tiles = job.most_tiles ? MINIMUM(job.tiles, job.most_tiles) : job.tiles;
    cpu_run(cpu, job.tiles, run_range, &job);
}

static void bags_forward(Device *device, const Bags *bags)
{
    run_in_ranges(device, (RangeJob){.operation = BAGS_FORWARD, .arguments = bags}, bags->rows,
                  bags->ids * bags->stride);
}

/* Each tile computes some of the vectors but reads all the ids, so several tiles help only if the
 * vectors are wide. */
static void bags_backward(Device *device, const Bags *bags, const float *y_gradients,
                          float *vector_gradients)
{
    size_t tiles = MINIMUM((size_t)thread_pool_size(((Cpu *)device)->pool), bags->stride / 16);
    run_in_ranges(device,
                  (RangeJob){.operation = BAGS_BACKWARD,
                             .arguments = bags,
                             .given = y_gradients,
                             .result = vector_gradients,
                             .most_tiles = MAXIMUM(tiles, 1)},
                  bags->distinct, bags->ids * bags->stride);
}

static void copy_columns(Device *device, const Columns *columns)
{
    if (columns->columns)
        run_in_ranges(device, (RangeJob){.operation = COPY_COLUMNS, .arguments = columns},
                      columns->rows, columns->rows * columns->columns);
}

static void update(Device *device, const Update *update, size_t count, float *weights, float *state,
                   const float *gradients)
{
    UpdateValues values = arithmetic_read_update(update);
    if (!values.is_skipped)
        run_in_ranges(device,
                      (RangeJob){.operation = UPDATE,
                                 .update = &values,
                                 .given = gradients,
                                 .result = weights,
                                 .state = state},
                      count, count);
}

static void rows_gather(Device *device, const Rows *rows, float *compact)
{
    run_in_ranges(device,
                  (RangeJob){.operation = ROWS_GATHER, .arguments = rows, .result = compact},
                  rows->count, rows->count * rows->width);
}

static void rows_update(Device *device, const Update *update, const Rows *rows,
                        const float *gradients)
{
    UpdateValues values = arithmetic_read_update(update);
    if (!values.is_skipped)
        run_in_ranges(
            device,
            (RangeJob){
                .operation = ROWS_UPDATE, .arguments = rows, .update = &values, .given = gradients},
            rows->count, rows->count * rows->width);
}

static void rows_scatter(Device *device, const Rows *rows, const float *compact)
{
    (void)device;
    for (size_t i = 0; i < rows->count; i++)
        if (rows->numbers[i] != NO_ROW)
            memcpy(rows->table + rows->numbers[i] * rows->row_floats + rows->offset,
                   compact + i * rows->stride, rows->width * sizeof(float));
}

void cpu_squash(const Device *cpu, size_t count, const float *x, float *y)
{
    ((const Cpu *)cpu)->kernels->signed_log1p(count, x, y);
}

static void standardize(Device *device, const Standardize *standardize)
{
    ((Cpu *)device)->kernels->standardize(standardize);
}

static void logistic_loss(Device *device, const Logistic *job)
{
    (void)device;
    MetricAccumulator *accumulator = job->accumulator;
    float scale = arithmetic_logistic_scale(job);
    for (size_t i = 0; i < job->rows; i++) {
        LogisticResult result = arithmetic_logistic(job->logits[i], job->labels[i], job->weights[i],
                                                    scale, job->negative_rate);
        if (job->gradients)
            job->gradients[i] = result.gradient;
        if (!accumulator)
            continue;
        accumulator->weight += result.weight;
        accumulator->loss += result.loss;
        accumulator->correct += result.correct;
        accumulator->predicted += result.predicted;
        accumulator->actual += result.actual;
        accumulator->bins[0][result.bin] += result.units[0];
        accumulator->bins[1][result.bin] += result.units[1];
    }
}

static void close_cpu(Device *device)
{
    free(((Cpu *)device)->panels);
    free(((Cpu *)device)->scratch);
    free(device);
}

static bool is_healthy(Device *device, Error *error)
{
    (void)device, (void)error;
    return true;
}

static size_t memory_available(Device *device)
{
    (void)device;
    return machine_memory();
}

static void *allocate(Device *device, size_t bytes, Error *error)
{
    (void)device;
    void *memory;
    bool is_huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, is_huge ? HUGE_PAGE : CACHE_LINE, MAXIMUM(bytes, 1)) != 0)
        return error_set(error, "out of memory, asking for %zu bytes", bytes), NULL;
    if (is_huge)
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memset(memory, 0, bytes);
}

static void release(Device *device, void *memory)
{
    (void)device;
    free(memory);
}

static const void *stage(Device *device, const void *pinned, size_t bytes)
{
    (void)device, (void)bytes;
    return pinned;
}

static void copy(Device *device, void *to, const void *from, size_t bytes)
{
    (void)device;
    if (bytes)
        memcpy(to, from, bytes);
}

Device *cpu_open(Isa isa, ThreadPool *pool)
{
    Cpu *cpu = memory_allocate(1, sizeof *cpu);
    int threads = thread_pool_size(pool);
    cpu->device = (Device){.is_host = true,
                           .close = close_cpu,
                           .is_healthy = is_healthy,
                           .memory_available = memory_available,
                           .allocate = allocate,
                           .release = release,
                           .allocate_pinned = allocate,
                           .release_pinned = release,
                           .stage = stage,
                           .upload = copy,
                           .download = copy,
                           .linear_forward = cpu_linear_forward,
                           .linear_backward = cpu_linear_backward,
                           .bags_forward = bags_forward,
                           .bags_backward = bags_backward,
                           .interaction_forward = cpu_interaction_forward,
                           .interaction_backward = cpu_interaction_backward,
                           .copy_columns = copy_columns,
                           .standardize = standardize,
                           .logistic_loss = logistic_loss,
                           .gather_forward = cpu_gather_forward,
                           .gather_backward = cpu_gather_backward,
                           .norm_forward = cpu_norm_forward,
                           .norm_backward = cpu_norm_backward,
                           .attention_forward = cpu_attention_forward,
                           .attention_backward = cpu_attention_backward,
                           .softmax_loss = cpu_softmax_loss,
                           .clear = cpu_clear,
                           .sum_squares = cpu_sum_squares,

                           .update = update,
                           .rows_gather = rows_gather,
                           .rows_scatter = rows_scatter,
                           .rows_update = rows_update};
    snprintf(cpu->device.description, sizeof cpu->device.description, "cpu (%s, %d thread%s)",
             machine_isa_name(isa), threads, threads == 1 ? "" : "s");
    cpu->pool = pool;
    cpu->panels = memory_allocate((size_t)threads * THREAD_SCRATCH_FLOATS, sizeof(float));
    cpu->kernels = &kernels_portable;
    cpu->rows = &row_kernels_portable;
#ifdef __x86_64__
    if (isa != ISA_PORTABLE) {
        cpu->kernels = isa == ISA_AVX512 ? &kernels_avx512 : &kernels_avx2;
        cpu->rows = isa == ISA_AVX512 ? &row_kernels_avx512 : &row_kernels_avx2;
    }
#endif
    return &cpu->device;
}
