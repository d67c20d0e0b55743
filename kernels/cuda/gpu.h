/* The CUDA device, on the host's side. Work is queued on the compute stream. The copy stream brings
 * the next batch into one of two slots meanwhile, and events keep the two in step. */
#pragma once

#include "kernels/cuda/launch.h"

#include <cublas_v2.h>

/* Device memory that grows on demand. Growing discards its content. */
typedef struct Buffer {
    void *memory;
    size_t size;
} Buffer;

typedef struct Slot {
    Buffer buffer;
    cudaEvent_t filled; /* on the copy stream, after its batch has arrived */
    cudaEvent_t used;   /* on the compute stream, after the last work that reads it */
} Slot;

typedef struct Gpu {
    Device device;
    Error failure; /* the first failure */
    cudaStream_t compute, copy;
    Slot slots[2];
    bool staged; /* which slot was filled last */

    cublasHandle_t blas;
    cudaDataType_t operand_type;
    cublasComputeType_t compute_type;
    Buffer rounded, partials;
} Gpu;

/* Records a failure. Returns true if the device has not failed. */
bool gpu_check(Gpu *gpu, cudaError_t result, const char *doing);

/* NULL after a failure. */
void *gpu_reserve(Gpu *gpu, Buffer *buffer, size_t bytes);

void gpu_linear_forward(Device *device, const Linear *linear);
void gpu_linear_backward(Device *device, const Linear *linear, const LinearGradients *gradients);
