#ifdef __x86_64__
#include "tests/unit/int8_emulation.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <string.h>

/* Any of the vectors, read as lanes of one type. */
typedef union Lanes {
    uint8_t u8[64];
    int8_t i8[64];
    int16_t i16[32];
    int32_t i32[16];
    float floats[16];
} Lanes;

static Lanes lanes_of(const void *vector, size_t bytes)
{
    Lanes lanes = {0};
    memcpy(&lanes, vector, bytes);
    return lanes;
}

void *emulate_dpbusd(size_t bytes, void *result, const void *sums, const void *x, const void *w)
{
    Lanes out = lanes_of(sums, bytes), a = lanes_of(x, bytes), b = lanes_of(w, bytes);
    for (size_t i = 0; i < bytes; i++)
        out.i32[i / 4] += a.u8[i] * b.i8[i];
    return memcpy(result, &out, bytes);
}

void *emulate_maddubs(size_t bytes, void *result, const void *x, const void *w)
{
    Lanes out = {0}, a = lanes_of(x, bytes), b = lanes_of(w, bytes);
    for (size_t i = 0; i < bytes; i += 2) {
        int sum = a.u8[i] * b.i8[i] + a.u8[i + 1] * b.i8[i + 1];
        out.i16[i / 2] = (int16_t)MAXIMUM(MINIMUM(sum, INT16_MAX), INT16_MIN);
    }
    return memcpy(result, &out, bytes);
}

void *emulate_add_16(size_t bytes, void *result, const void *a, const void *b)
{
    Lanes out = lanes_of(a, bytes), other = lanes_of(b, bytes);
    for (size_t i = 0; i < bytes / 2; i++)
        out.i16[i] = (int16_t)(uint16_t)(out.i16[i] + other.i16[i]);
    return memcpy(result, &out, bytes);
}

void *emulate_madd_16(size_t bytes, void *result, const void *a, const void *b)
{
    Lanes out = {0}, one = lanes_of(a, bytes), other = lanes_of(b, bytes);
    for (size_t i = 0; i < bytes / 2; i++)
        out.i32[i / 2] += one.i16[i] * other.i16[i];
    return memcpy(result, &out, bytes);
}

void *emulate_splat_16(size_t bytes, void *result, int16_t value)
{
    Lanes out = {0};
    for (size_t i = 0; i < bytes / 2; i++)
        out.i16[i] = value;
    return memcpy(result, &out, bytes);
}

void *emulate_fmadd(size_t bytes, void *result, const void *a, const void *b, const void *c)
{
    Lanes out = lanes_of(c, bytes), one = lanes_of(a, bytes), other = lanes_of(b, bytes);
    for (size_t i = 0; i < bytes / 4; i++)
        out.floats[i] = fmaf(one.floats[i], other.floats[i], out.floats[i]);
    return memcpy(result, &out, bytes);
}
#endif
