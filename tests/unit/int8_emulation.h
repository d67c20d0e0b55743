/* Plain C in place of the intrinsics of the int8 kernels that a CPU may lack. A file includes this
 * and then a kernel's own source. Each function does what its instruction does, with its saturation
 * or its wrapping. It leaves the result in its first operand, and returns that. */
#pragma once

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

typedef union Lanes {
    __m256i ints_256;
    __m512i ints_512;
    __m256 floats_256;
    __m512 floats_512;
    uint8_t u8[64];
    int8_t i8[64];
    int16_t i16[32];
    int32_t i32[16];
    float floats[16];
} Lanes;

Lanes *emulate_dpbusd(size_t bytes, Lanes *sums, const Lanes *x, const Lanes *w);
Lanes *emulate_fmadd(size_t bytes, Lanes *a, const Lanes *b, const Lanes *c);
Lanes *emulate_maddubs(Lanes *x, const Lanes *w);
Lanes *emulate_add_16(Lanes *a, const Lanes *b);
Lanes *emulate_madd_16(Lanes *a, const Lanes *b);
Lanes *emulate_splat_16(Lanes *result, int16_t value);

#define AS_LANES(member, vector) (&(Lanes){.member = (vector)})
#define OF_TWO(function, a, b) (function(AS_LANES(ints_512, a), AS_LANES(ints_512, b))->ints_512)
#define OF_THREE(function, bytes, member, a, b, c) \
    (function(bytes, AS_LANES(member, a), AS_LANES(member, b), AS_LANES(member, c))->member)

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define _mm256_dpbusd_avx_epi32(sums, x, w) OF_THREE(emulate_dpbusd, 32, ints_256, sums, x, w)
#define _mm512_dpbusd_epi32(sums, x, w) OF_THREE(emulate_dpbusd, 64, ints_512, sums, x, w)
#define _mm256_fmadd_ps(a, b, c) OF_THREE(emulate_fmadd, 32, floats_256, a, b, c)
#define _mm512_fmadd_ps(a, b, c) OF_THREE(emulate_fmadd, 64, floats_512, a, b, c)
#define _mm512_maddubs_epi16(x, w) OF_TWO(emulate_maddubs, x, w)
#define _mm512_add_epi16(a, b) OF_TWO(emulate_add_16, a, b)
#define _mm512_madd_epi16(a, b) OF_TWO(emulate_madd_16, a, b)
#define _mm512_set1_epi16(value) (emulate_splat_16(&(Lanes){.i16[0] = 0}, value)->ints_512)
/* NOLINTEND(bugprone-reserved-identifier) */

#define KEEP_IN_REGISTER(sums) (void)0
