/* SIMD parsers for the common kinds of cell in delimited text. Each function gives the same bits as
 * the scalar code, and leaves unusual cells to it. Text is padded like Bytes. */
#pragma once

#include "pipeline/base/machine.h"
#include "readers/formats/row.h"

/* How far past their results the functions may write, in elements. */
enum { BULK_SPARE = 16 };

typedef struct Bulk {
    /* Cuts the line at each separator, with `stops` as scratch. Returns how many cells that makes,
     * or 0 if the line has the byte `refused`. */
    size_t (*split)(Slice line, char separator, char refused, uint32_t *stops, Slice *cells);

    /* These two stop at the first unusual cell, and return how many cells they parsed. */
    size_t (*numbers)(const Slice *cells, size_t count, float *numbers);
    size_t (*ids)(const Slice *cells, size_t count, const uint64_t *seeds, uint16_t first_field,
                  Row *row);
} Bulk;

extern const Bulk bulk_avx2, bulk_avx512;

/* NULL if this CPU has no instruction set for which there is a faster version. */
static inline const Bulk *bulk_find(void)
{
#ifdef __x86_64__
    Isa isa = machine_isa();
    if (isa == ISA_AVX512)
        return &bulk_avx512;
    if (isa == ISA_AVX2)
        return &bulk_avx2;
#endif
    return NULL;
}
