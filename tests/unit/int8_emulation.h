/* Plain C in place of the intrinsics of the int8 kernels that a CPU may lack. A file includes this
 * and then a kernel's own source. Each function follows the instruction's description in Intel's
 * manual, with its saturation and its wrapping. */
#pragma once

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

void *emulate_dpbusd(size_t bytes, void *result, const void *sums, const void *x, const void *w);
void *emulate_maddubs(size_t bytes, void *result, const void *x, const void *w);
void *emulate_add_16(size_t bytes, void *result, const void *a, const void *b);
void *emulate_madd_16(size_t bytes, void *result, const void *a, const void *b);
void *emulate_splat_16(size_t bytes, void *result, int16_t value);
void *emulate_fmadd(size_t bytes, void *result, const void *a, const void *b, const void *c);

/* Each function returns its `result`. */
#define EMULATED(Type, function, ...) (*(Type *)function(sizeof(Type), (Type[1]){0}, __VA_ARGS__))
#define ADDRESS(vector) ((__typeof__(vector)[1]){vector})

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32(sums, x, w) EMULATED(__m256i, emulate_dpbusd, ADDRESS(sums), ADDRESS(x), ADDRESS(w))
#define _mm512_dpbusd_epi32(sums, x, w) EMULATED(__m512i, emulate_dpbusd, ADDRESS(sums), ADDRESS(x), ADDRESS(w))
#define _mm256_fmadd_ps(a, b, c) EMULATED(__m256, emulate_fmadd, ADDRESS(a), ADDRESS(b), ADDRESS(c))
#define _mm512_fmadd_ps(a, b, c) EMULATED(__m512, emulate_fmadd, ADDRESS(a), ADDRESS(b), ADDRESS(c))
#define _mm512_maddubs_epi16(x, w) EMULATED(__m512i, emulate_maddubs, ADDRESS(x), ADDRESS(w))
#define _mm512_add_epi16(a, b) EMULATED(__m512i, emulate_add_16, ADDRESS(a), ADDRESS(b))
#define _mm512_madd_epi16(a, b) EMULATED(__m512i, emulate_madd_16, ADDRESS(a), ADDRESS(b))
#define _mm512_set1_epi16(value) EMULATED(__m512i, emulate_splat_16, value)
/* NOLINTEND(bugprone-reserved-identifier) */

#define KEEP_IN_REGISTER(sums) (void)0
