#include "trainer/model/embedding/quantize.h"

#include "pipeline/base/half.h"

#include <math.h>

enum { LARGEST_LEVEL = 127, PREFETCHED_ROWS = 16 };

size_t quantized_bytes(RowPrecision precision, size_t width)
{
    if (precision == ROW_PRECISION_INT8)
        return width ? SCALE_BYTES + width : 0;
    return width * (precision == ROW_PRECISION_FP16 ? sizeof(uint16_t) : sizeof(float));
}

/* The scale is rounded up, so that no weight needs a level beyond the largest. */
static uint16_t quantize_to_bytes(size_t width, const float *weights, int8_t *levels)
{
    float largest = 0;
    for (size_t i = 0; i < width; i++)
        largest = fabsf(weights[i]) > largest ? fabsf(weights[i]) : largest;
    uint16_t half = half_from_float(largest / LARGEST_LEVEL);
    if (half_to_float(half) * LARGEST_LEVEL < largest)
        half++;
    float scale = half ? half_to_float(half) : 1;
    for (size_t i = 0; i < width; i++)
        levels[i] = (int8_t)rintf(weights[i] / scale);
    return half;
}

bool quantize(RowPrecision precision, size_t width, size_t count, const float *weights,
              void *values, uint16_t *scales)
{
    int is_too_large = 0;
    for (size_t i = 0; i < count * width; i++)
        is_too_large |= !(fabsf(weights[i]) <= HALF_LARGEST);
    if (is_too_large)
        return false;
    if (precision == ROW_PRECISION_FP16) {
        for (size_t i = 0; i < count * width; i++)
            ((uint16_t *)values)[i] = half_from_float(weights[i]);
        return true;
    }
    for (size_t i = 0; i < count; i++)
        scales[i] = quantize_to_bytes(width, weights + i * width, (int8_t *)values + i * width);
    return true;
}

static inline float half_at(const char *bytes)
{
    uint16_t half;
    memcpy(&half, bytes, sizeof half);
    return half_to_float(half);
}

static inline void decode(RowPrecision precision, size_t width, const char *restrict vector,
                          float *restrict weights)
{
    if (precision == ROW_PRECISION_FP16) {
        for (size_t i = 0; i < width; i++)
            weights[i] = half_at(vector + i * sizeof(uint16_t));
        return;
    }
    float scale = half_at(vector);
    for (size_t i = 0; i < width; i++)
        weights[i] = (float)(int8_t)vector[SCALE_BYTES + i] * scale;
}

void dequantize(RowPrecision precision, size_t width, const char *vector, float *weights)
{
    decode(precision, width, vector, weights);
}

void dequantize_rows(RowPrecision precision, size_t width, const Table *table, size_t offset,
                     const uint32_t *rows, size_t count, float *weights)
{
    size_t last = offset + quantized_bytes(precision, width) - 1;
    for (size_t i = 0; i < count; i++, weights += width) {
        if (i + PREFETCHED_ROWS < count && rows[i + PREFETCHED_ROWS] != NO_ROW)
            __builtin_prefetch(table_row(table, rows[i + PREFETCHED_ROWS]) + last);
        if (rows[i] == NO_ROW)
            memset(weights, 0, width * sizeof *weights);
        else
            decode(precision, width, table_row(table, rows[i]) + offset, weights);
    }
}
