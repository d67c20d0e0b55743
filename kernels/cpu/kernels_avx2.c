#define SIMD_AVX2
#include "kernels/cpu/elements.h"
#include "kernels/cpu/gemm_sparse.h"
#include "kernels/cpu/rows.h"

const Kernels kernels_avx2 = KERNEL_TABLE;
const RowKernels row_kernels_avx2 = ROW_KERNELS;
