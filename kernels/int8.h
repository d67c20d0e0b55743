/* A linear layer's weights in 8 bits, for scoring on the CPU. */
#pragma once

#include "kernels/device.h"

typedef struct Int8Weights Int8Weights;

/* Quantizes `weight`, which is [outputs][inputs], and packs it for this CPU's kernel. Any CPU
 * device of the same instruction set can use the result. Release it with Device.release. */
Int8Weights *cpu_int8_pack(Device *cpu, const float *weight, size_t inputs, size_t outputs,
                           Error *error);

/* Device.linear_forward, with these weights in place of Linear.weight. It quantizes x itself, and
 * computes no derivatives. A row's result depends neither on other rows nor on the threads. */
void cpu_int8_linear(Device *cpu, const Linear *linear, const Int8Weights *weights);

/* The rows of a batch that occupies every thread, and whose activations still fit in the cache. */
size_t cpu_int8_best_rows(const Device *cpu);
