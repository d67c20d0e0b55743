/* The int8 kernel for AVX-VNNI. */
#include <immintrin.h>
#include <stdint.h>

enum { INT8_LANES = 8, INT8_VECTORS = 2 };
typedef int32_t Ints __attribute__((vector_size(32), may_alias));
typedef __m256 Floats;

#define ADD_PRODUCTS(sums, x, w)                                                             \
    do {                                                                                     \
        (sums) = (Ints)_mm256_dpbusd_avx_epi32((__m256i)(sums), (__m256i)(x), (__m256i)(w)); \
        KEEP_IN_REGISTER(sums);                                                              \
    } while (0)
#define WIDEN(sums) (sums)
#define MULTIPLY_ADD _mm256_fmadd_ps

#include "kernels/cpu/int8_gemm.h"

const Int8Kernel int8_vnni_avx2 = {PANEL_COLUMNS, false, int8_quantize_avx2, multiply_panel,
                                   int8_gelu_avx2};
