/* Quantizes a layer's weights, and lays them out in panels. int8_kernels.h has the format. */
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* Four successive weights. */
typedef float Four __attribute__((vector_size(16)));
typedef int32_t FourInts __attribute__((vector_size(16)));

enum { OUTPUTS_PER_TILE = 64 };

typedef struct Packing {
    Int8Weights *packed;
    const float *weight;
    size_t inputs, outputs;
} Packing;

const Int8Kernel *int8_kernel_for(Isa isa)
{
#ifdef __x86_64__
    if (isa == ISA_AVX512)
        return __builtin_cpu_supports("avx512vnni") ? &int8_vnni_avx512 : &int8_avx512;
    if (isa == ISA_AVX2) {
        unsigned features = 0, unused;
        __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
        return features & bit_AVXVNNI ? &int8_vnni_avx2 : &int8_avx2;
    }
#endif
    (void)isa;
    return &int8_portable;
}

/* Returns the block's weights. A partial block is copied to `padded`, with zeros after it. */
static const float *block_of(const float *weights, size_t inputs, size_t block,
                             float padded[INT8_BLOCK])
{
    size_t first = block * INT8_BLOCK;
    if (first + INT8_BLOCK <= inputs)
        return weights + first;
    memset(padded, 0, INT8_BLOCK * sizeof *padded);
    return memcpy(padded, weights + first, (inputs - first) * sizeof *padded);
}

/* The sizes of floats are in the same order as their bits. */
static FourInts keep_larger_sizes(FourInts sizes, Four values)
{
    FourInts size = (FourInts)values & INT32_MAX, is_larger = size > sizes;
    return (size & is_larger) | (sizes & ~is_larger);
}

static float scale_of_output(const float *weights, size_t inputs, size_t blocks)
{
    FourInts sizes = {0}, pair_sizes = {0};
    float most_squares = 0, padded[INT8_BLOCK];
    for (size_t block = 0; block < blocks; block++) {
        const float *from = block_of(weights, inputs, block, padded);
        Four squares = {0};
        for (size_t at = 0; at < INT8_BLOCK; at += 4) {
            Four four;
            memcpy(&four, from + at, sizeof four);
            squares += four * four;
            sizes = keep_larger_sizes(sizes, four);
            pair_sizes =
                keep_larger_sizes(pair_sizes, four + (Four){four[1], four[0], four[3], four[2]});
        }
        most_squares = int8_larger(most_squares,
                                   int8_larger(squares[0] + squares[1], squares[2] + squares[3]));
    }
    Four largest = (Four)keep_larger_sizes(sizes, (Four)pair_sizes);
    return int8_scale(MAXIMUM(MAXIMUM(largest[0], largest[1]), MAXIMUM(largest[2], largest[3])),
                      most_squares);
}

/* `to` is the output's place in the block's first line. */
static void pack_block(const Int8Kernel *kernel, const float *from, float inverse, int8_t *to)
{
    size_t line_bytes = 4 * kernel->panel_columns;
    FourInts sums = {0};
    for (size_t step = 0; step < INT8_STEPS; step++) {
        Four four;
        memcpy(&four, from + 4 * step, sizeof four);
        FourInts rounded = (FourInts)(four * inverse + INT8_ROUNDER) & UINT8_MAX;
        rounded = (rounded ^ INT8_ZERO) - INT8_ZERO;
        sums += rounded;
        for (size_t i = 0; i < 4; i++)
            to[(step + 1) * line_bytes + i] = (int8_t)rounded[i];
    }
    sums *= -INT8_ZERO;
    uint16_t halves[] = {(uint16_t)(sums[0] + sums[1]), (uint16_t)(sums[2] + sums[3])};
    int32_t whole = sums[0] + sums[1] + sums[2] + sums[3];
    if (kernel->has_16_bit_sums)
        memcpy(to, halves, sizeof halves);
    else
        memcpy(to, &whole, sizeof whole);
}

static void pack_outputs(void *argument, size_t tile, int thread)
{
    (void)thread;
    const Packing *job = argument;
    const Int8Weights *packed = job->packed;
    size_t columns = packed->kernel->panel_columns;
    size_t end = MINIMUM((tile + 1) * OUTPUTS_PER_TILE, job->outputs);
    for (size_t output = tile * OUTPUTS_PER_TILE; output < end; output++) {
        const float *weights = job->weight + output * job->inputs;
        float padded[INT8_BLOCK];
        packed->scales[output] = scale_of_output(weights, job->inputs, packed->blocks);
        int8_t *to = packed->panels + output / columns * packed->panel_bytes + output % columns * 4;
        for (size_t block = 0; block < packed->blocks; block++)
            pack_block(packed->kernel, block_of(weights, job->inputs, block, padded),
                       1 / packed->scales[output], to + block * (INT8_STEPS + 1) * 4 * columns);
    }
}

Int8Weights *cpu_int8_pack(Device *device, const float *weight, size_t inputs, size_t outputs,
                           Error *error)
{
    Cpu *cpu = (Cpu *)device;
    size_t columns = cpu->int8->panel_columns, panels = divide_up(outputs, columns);
    size_t blocks = divide_up(inputs, INT8_BLOCK);
    size_t panel_bytes = blocks * (INT8_STEPS + 1) * 4 * columns;
    size_t scales_at = round_up(sizeof(Int8Weights), CACHE_LINE);
    size_t panels_at = scales_at + round_up(panels * columns * sizeof(float), CACHE_LINE);
    char *memory = device->allocate(device, panels_at + panels * panel_bytes, error);
    if (!memory)
        return NULL;
    Packing job = {(Int8Weights *)memory, weight, inputs, outputs};
    *job.packed = (Int8Weights){cpu->int8, blocks, panel_bytes, (float *)(memory + scales_at),
                                (int8_t *)memory + panels_at};
    queue_run(cpu->queue, divide_up(outputs, OUTPUTS_PER_TILE), pack_outputs, &job);
    return job.packed;
}
