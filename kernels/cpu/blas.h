/* OpenBLAS, loaded on first use. It is limited to one thread, because the thread pool divides the
 * work. */
#pragma once

#include "kernels/cpu/kernels.h"

/* Warns once if OpenBLAS is missing, or has mistaken this CPU for an older one. */
bool blas_is_available(void);

/* Takes a GEMM of any size, without a bias or an activation. */
void blas_multiply(const Gemm *gemm);
