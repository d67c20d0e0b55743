#include "kernels/cpu/elements.h"
#include "kernels/cpu/gemm_sparse.h"
#include "kernels/cpu/rows.h"

const Kernels kernels_portable = KERNEL_TABLE;
const RowKernels row_kernels_portable = ROW_KERNELS;
