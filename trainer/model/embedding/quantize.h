/* The 16-bit and 8-bit forms of a row's vector of weights, as publish.precision chooses them.
 *
 *   fp16   each weight as a half
 *   int8   a half, the scale, and then a signed byte for each weight, which is byte * scale
 *
 * A vector's form depends on that vector alone, so a row is the same in a base and in a delta. A
 * quantized vector needs no alignment. docs/formats.md has the rounding rules. */
#pragma once

#include "pipeline/config/choices.h"
#include "trainer/model/embedding/table.h"

enum { SCALE_BYTES = 2 };

/* The size of one vector in that form. */
size_t quantized_bytes(RowPrecision precision, size_t width);

/* Encodes `count` consecutive vectors as fp16 or int8, with the scales of int8 in an array of their
 * own, as a file has them. Returns false if the magnitude of a weight is above HALF_LARGEST. */
bool quantize(RowPrecision precision, size_t width, size_t count, const float *weights,
              void *values, uint16_t *scales);

/* Decodes one vector. */
void dequantize(RowPrecision precision, size_t width, const char *vector, float *weights);

/* Decodes the vector that starts `offset` bytes into each of these rows. NO_ROW gives zeros. */
void dequantize_rows(RowPrecision precision, size_t width, const Table *table, size_t offset,
                     const uint32_t *rows, size_t count, float *weights);
