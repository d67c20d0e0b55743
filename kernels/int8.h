/* A linear layer's weights in 8 bits, for scoring on the CPU. See Linear.int8_weight. */
#pragma once

#include "kernels/device.h"

typedef struct Int8Weights Int8Weights;

/* Quantizes `weight`, which is [outputs][inputs], and packs it for this CPU's kernel. Any CPU device
 * of the same instruction set can use the result. Release it with Device.release. */
Int8Weights *cpu_int8_pack(Device *cpu, const float *weight, size_t inputs, size_t outputs,
                           Error *error);
