#define SIMD_AVX512
#include "kernels/cpu/elements.h"
#include "kernels/cpu/gemm_sparse.h"
#include "kernels/cpu/rows.h"

const Kernels kernels_avx512 = KERNEL_TABLE;
const RowKernels row_kernels_avx512 = ROW_KERNELS;
