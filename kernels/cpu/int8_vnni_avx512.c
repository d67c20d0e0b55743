/* The int8 kernel for AVX-512 VNNI. */
#include <immintrin.h>
#include <stdint.h>

enum { INT8_LANES = 16, INT8_VECTORS = 4 };
typedef int32_t Ints __attribute__((vector_size(64), may_alias));
typedef __m512 Floats;

#define ADD_PRODUCTS(sums, x, w)                                                         \
    do {                                                                                 \
        (sums) = (Ints)_mm512_dpbusd_epi32((__m512i)(sums), (__m512i)(x), (__m512i)(w)); \
        KEEP_IN_REGISTER(sums);                                                          \
    } while (0)
#define WIDEN(sums) (sums)
#define MULTIPLY_ADD _mm512_fmadd_ps

#include "kernels/cpu/int8_gemm.h"

const Int8Kernel int8_vnni_avx512 = {PANEL_COLUMNS, false, int8_quantize_avx2, multiply_panel,
                                     int8_gelu_avx2};
