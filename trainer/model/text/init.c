#include "trainer/model/text/init.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/text.h"

#include <math.h>
#include <stdlib.h>

typedef struct Draw {
    float center, deviation;
    bool is_uniform;
} Draw;

static Draw draw_for(const ModelConfig *shape, Address address, const Parameter *parameter)
{
    Member member = address.member;
    float inputs = (float)parameter->columns, xavier = sqrtf(2 / (inputs + (float)parameter->rows));
    float head_size = inputs / (float)shape->heads, by_inputs = 1 / sqrtf(3 * inputs);
    if (parameter->is_bias)
        return (Draw){
            address.is_bias ? 0.0F : 1.0F,
            member == MEMBER_CONTENT_BIAS || member == MEMBER_POSITION_BIAS ? shape->spread : 0,
            false};
    if (shape->family != FAMILY_TRANSLATOR)
        return (Draw){0, shape->spread, false};
    if (member == MEMBER_INNER || member == MEMBER_OUTER || member == MEMBER_POSITIONS)
        return (Draw){0, member == MEMBER_POSITIONS ? xavier : by_inputs, true};
    if (member == MEMBER_WORDS)
        return (Draw){0, shape->is_original ? 1 : 1 / sqrtf(inputs), false};
    if (member >= MEMBER_QUERY && member <= MEMBER_VALUE)
        xavier = shape->is_original ? sqrtf(2 / (inputs * head_size + inputs)) : xavier / sqrtf(2);
    return (Draw){0, xavier, !shape->is_original};
}

/* The sum of four uniform draws stands in for a normal one. It is the same with every C library. */
static float sample(Draw draw, uint64_t bits)
{
    float sum =
        (float)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48)) *
        0x1p-16F;
    return draw.center +
           draw.deviation * sqrtf(3) * (draw.is_uniform ? 2 * random_unit(bits) - 1 : sum - 2);
}

static float sinusoid(size_t place, size_t column, size_t width)
{
    double angle = (double)place / pow(10000, (double)(column - column % 2) / (double)width);
    return (float)(column % 2 ? cos(angle) : sin(angle));
}

void text_model_initialise(const Model *model, const Parameter *parameter)
{
    size_t index = (size_t)(parameter - model->parameters), width = parameter->columns,
           count = parameter->rows * width;
    Draw draw = draw_for(&text_model(model)->shape, text_model(model)->addresses[index], parameter);
    uint64_t stream = random_at(model->options.seed, index);
    float *values = memory_resize(NULL, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = parameter->is_constant ? sinusoid(i / width, i % width, width)
                                           : sample(draw, random_at(stream, i));
    model->device->upload(model->device, parameter->value, values, count * sizeof *values);
    free(values);
}
