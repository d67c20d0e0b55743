/* The two tensor-core instructions that attention uses. All lanes of a warp call them together. The
 * emulator defines its own. With g = lane / 4 and t = lane % 4, a lane holds these elements:
 *
 *   of a 16 x 16 operand, word i   row g + 8 (i % 2), columns 2t and 2t + 1, plus 8 (i / 2)
 *   of a 16 x 8 result, float i    row g + 8 (i / 2), column 2t + i % 2 */
#pragma once

#include <stdint.h>

#ifndef EMULATES_TENSOR_CORES

/* ldmatrix: loads four 8 x 8 matrices of 16-bit numbers from shared memory. Lane 8m + r names row r
 * of matrix m. Word m gets row g, columns 2t and 2t + 1, of that matrix or of its transpose. */
template <bool IS_TRANSPOSED>
static __device__ __forceinline__ void load_matrices(const uint16_t *row, uint32_t (&words)[4])
{
    uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
    if constexpr (IS_TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(address)
                     : "memory");
}

#define MMA(type)                                                                  \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))

/* mma: sums += a b, where b is 16 x 8. `b_low` is column g of b's rows 2t and 2t + 1, and `b_high`
 * is the same eight rows further down. */
template <bool IS_BFLOAT>
static __device__ __forceinline__ void multiply_add(const uint32_t (&a)[4], uint32_t b_low,
                                                    uint32_t b_high, float (&sums)[4])
{
    if constexpr (IS_BFLOAT)
        MMA("bf16");
    else
        MMA("f16");
}

#endif
