/* The int8 kernel for AVX-512 without VNNI. */
#include <immintrin.h>
#include <stdint.h>

enum { INT8_LANES = 16, INT8_VECTORS = 4 };
typedef int32_t Ints __attribute__((vector_size(64), may_alias));
typedef __m512 Floats;

#define ADD_PRODUCTS(sums, x, w)                                                           \
    do {                                                                                   \
        (sums) = (Ints)_mm512_add_epi16((__m512i)(sums),                                   \
                                        _mm512_maddubs_epi16((__m512i)(x), (__m512i)(w))); \
        KEEP_IN_REGISTER(sums);                                                            \
    } while (0)
#define WIDEN(sums) (Ints) _mm512_madd_epi16((__m512i)(sums), _mm512_set1_epi16(1))
#define MULTIPLY_ADD _mm512_fmadd_ps

#include "kernels/cpu/int8_gemm.h"

const Int8Kernel int8_avx512 = {PANEL_COLUMNS, true, int8_quantize_avx2, multiply_panel,
                                int8_gelu_avx2};
