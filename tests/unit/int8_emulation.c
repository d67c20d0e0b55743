#ifdef __x86_64__
#include "tests/unit/int8_emulation.h"

#include "pipeline/base/memory.h"

#include <math.h>

Lanes *emulate_dpbusd(size_t bytes, Lanes *sums, const Lanes *x, const Lanes *w)
{
    for (size_t i = 0; i < bytes; i++)
        sums->i32[i / 4] += x->u8[i] * w->i8[i];
    return sums;
}

Lanes *emulate_fmadd(size_t bytes, Lanes *a, const Lanes *b, const Lanes *c)
{
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        a->floats[i] = fmaf(a->floats[i], b->floats[i], c->floats[i]);
    return a;
}

Lanes *emulate_maddubs(Lanes *x, const Lanes *w)
{
    for (size_t i = 0; i < COUNT_OF(x->i16); i++) {
        int sum = x->u8[2 * i] * w->i8[2 * i] + x->u8[2 * i + 1] * w->i8[2 * i + 1];
        x->i16[i] = (int16_t)MAXIMUM(MINIMUM(sum, INT16_MAX), INT16_MIN);
    }
    return x;
}

Lanes *emulate_add_16(Lanes *a, const Lanes *b)
{
    for (size_t i = 0; i < COUNT_OF(a->i16); i++)
        a->i16[i] = (int16_t)(uint16_t)(a->i16[i] + b->i16[i]);
    return a;
}

Lanes *emulate_madd_16(Lanes *a, const Lanes *b)
{
    for (size_t i = 0; i < COUNT_OF(a->i32); i++)
        a->i32[i] = a->i16[2 * i] * b->i16[2 * i] + a->i16[2 * i + 1] * b->i16[2 * i + 1];
    return a;
}

Lanes *emulate_splat_16(Lanes *result, int16_t value)
{
    for (size_t i = 0; i < COUNT_OF(result->i16); i++)
        result->i16[i] = value;
    return result;
}
#endif
