/* A GEMM as cuBLAS and cuBLASLt take it. They are column-major, and see each row-major matrix as
 * its transpose. So for c = a b they are asked for c' = b' a'. */
#pragma once

#include "kernels/cuda/gpu.h"

/* Row-major. */
typedef struct Operand {
    const void *data;
    size_t rows, columns, stride;
    bool is_16_bit;
} Operand;

static inline cudaDataType_t operand_type(const Gpu *gpu, Operand operand)
{
    if (!operand.is_16_bit)
        return CUDA_R_32F;
    return gpu->device.precision == PRECISION_BF16 ? CUDA_R_16BF : CUDA_R_16F;
}

static inline size_t operand_row_bytes(Operand operand)
{
    return operand.stride * (operand.is_16_bit ? sizeof(uint16_t) : sizeof(float));
}

static inline cublasComputeType_t compute_type(const Gpu *gpu)
{
    return gpu->device.precision == PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                   : CUBLAS_COMPUTE_32F;
}

/* y = x weight' + bias, and then a ReLU if `has_relu`, as one GEMM with an epilogue. The bias has
 * y's type. Returns false, and launches nothing, if cuBLASLt has no kernel for that. */
bool multiply_with_epilogue(Gpu *gpu, Operand x, Operand weight, Operand y, const void *bias,
                            bool has_relu);
