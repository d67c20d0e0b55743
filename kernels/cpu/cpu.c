#include "kernels/cpu/cpu.h"

#include "pipeline/base/memory.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *cpu_scratch(Cpu *cpu, size_t floats)
{
    if (floats > cpu->scratch_floats || !cpu->scratch) {
        free(cpu->scratch);
        cpu->scratch = memory_allocate(cpu->scratch_floats = floats + floats / 4, sizeof(float));
    }
    return cpu->scratch;
}

void cpu_signed_log1p(const Device *cpu, size_t count, const float *x, float *y)
{
    ((const Cpu *)cpu)->kernels->signed_log1p(count, x, y);
}

/* The portable kernels leave weight gradients to BLAS, whose bits depend on its tiles. */
void cpu_begin_step(Device *device, size_t rows, size_t weights)
{
    Cpu *cpu = (Cpu *)device;
    if (cpu->kernels != &kernels_portable)
        queue_begin(cpu->queue, rows, weights);
}

void cpu_end_step(Device *device)
{
    queue_end(((Cpu *)device)->queue);
}

static void close_cpu(Device *device)
{
    free(((Cpu *)device)->panels);
    free(((Cpu *)device)->scratch);
    free(((Cpu *)device)->queue);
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

static void release_pinned(Device *device, void *memory)
{
    (void)device;
    free(memory);
}

/* The heap keeps a freed block resident while any block above it is in use. An arena that replaces
 * its slabs with a larger one would then hold both. */
static void release(Device *device, void *memory)
{
    queue_flush(((Cpu *)device)->queue);
    size_t size = malloc_usable_size(memory);
    if (size >= HUGE_PAGE / 2)
        pages_discard(memory, size);
    free(memory);
}

static const void *stage(Device *device, const void *pinned, size_t bytes)
{
    (void)device, (void)bytes;
    return pinned;
}

static void copy(Device *device, void *to, const void *from, size_t bytes)
{
    queue_flush(((Cpu *)device)->queue);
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
                           .release_pinned = release_pinned,
                           .stage = stage,
                           .upload = copy,
                           .download = copy,
                           .linear_forward = cpu_linear_forward,
                           .linear_backward = cpu_linear_backward,
                           .bags_forward = cpu_bags_forward,
                           .bags_backward = cpu_bags_backward,
                           .interaction_forward = cpu_interaction_forward,
                           .interaction_backward = cpu_interaction_backward,
                           .weighted_sum_forward = cpu_weighted_sum_forward,
                           .weighted_sum_backward = cpu_weighted_sum_backward,
                           .copy_columns = cpu_copy_columns,
                           .standardize = cpu_standardize,
                           .logistic_loss = cpu_logistic_loss,
                           .regression_loss = cpu_regression_loss,
                           .gather_forward = cpu_gather_forward,
                           .gather_backward = cpu_gather_backward,
                           .norm_forward = cpu_norm_forward,
                           .norm_backward = cpu_norm_backward,
                           .attention_forward = cpu_attention_forward,
                           .attention_backward = cpu_attention_backward,
                           .rotary = cpu_rotary,
                           .gate_forward = cpu_gate_forward,
                           .gate_backward = cpu_gate_backward,
                           .softmax_loss = cpu_softmax_loss,
                           .top_k = cpu_top_k,
                           .pooling_forward = cpu_pooling_forward,
                           .pooling_backward = cpu_pooling_backward,
                           .unit_rows_forward = cpu_unit_rows_forward,
                           .unit_rows_backward = cpu_unit_rows_backward,
                           .pair_loss = cpu_pair_loss,
                           .clear = cpu_clear,
                           .sum_squares = cpu_sum_squares,
                           .update = cpu_update,
                           .rows_gather = cpu_rows_gather,
                           .rows_scatter = cpu_rows_scatter,
                           .rows_update = cpu_rows_update};
    snprintf(cpu->device.description, sizeof cpu->device.description, "cpu (%s, %d thread%s)",
             machine_isa_name(isa), threads, threads == 1 ? "" : "s");
    cpu->pool = pool;
    cpu->queue = queue_create(cpu, pool);
    cpu->panels = memory_allocate((size_t)threads * THREAD_SCRATCH_FLOATS, sizeof(float));
    cpu->int8 = int8_kernel_for(isa);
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
