/* OpenBLAS, loaded when it is first wanted and kept to one thread, since the pool shares out
 * work. */
#pragma once

#include "kernels/cpu/kernels.h"

/* Warns once if it is missing, or has taken this CPU for an older one. */
bool blas_is_available(void);

/* Any size, but no bias and no activation. */
void blas_multiply(const Gemm *product);
