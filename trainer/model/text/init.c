#include "trainer/model/text/init.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/lora_files.h"
#include "trainer/model/text/text.h"

#include <math.h>
#include <stdlib.h>

typedef struct Distribution {
    float center, deviation;
    bool is_uniform;
} Distribution;

static Distribution distribution_for(const ModelConfig *shape, ParameterId id,
                                     const Parameter *parameter)
{
    ParameterKind kind = id.kind;
    float inputs = (float)parameter->columns, xavier = sqrtf(2 / (inputs + (float)parameter->rows));
    float head_size = inputs / (float)shape->heads, by_inputs = 1 / sqrtf(3 * inputs);
    if (parameter->is_adapter) /* as in PEFT, B starts at zero */
        return (Distribution){0, lora_layer_length(parameter->name, LORA_A) ? by_inputs : 0, true};
    if (kind == PARAMETER_CONTENT_BIAS || kind == PARAMETER_POSITION_BIAS)
        return (Distribution){0, shape->initializer_range, false};
    if (parameter->is_bias) /* any vector: a bias, or a norm's gain */
        return (Distribution){id.is_bias ? 0.0F : 1.0F, 0, false};
    if (shape->family != FAMILY_TRANSLATOR)
        return (Distribution){0, shape->initializer_range, false};
    if (kind == PARAMETER_INNER || kind == PARAMETER_OUTER || kind == PARAMETER_POSITIONS)
        return (Distribution){0, kind == PARAMETER_POSITIONS ? xavier : by_inputs, true};
    if (kind == PARAMETER_WORDS)
        return (Distribution){0, shape->is_original ? 1 : 1 / sqrtf(inputs), false};
    if (kind >= PARAMETER_QUERY && kind <= PARAMETER_VALUE)
        xavier = shape->is_original ? sqrtf(2 / (inputs * head_size + inputs)) : xavier / sqrtf(2);
    return (Distribution){0, xavier, !shape->is_original};
}

/* The sum of four uniform numbers approximates a normal one, and gives the same bits with every C
 * library. */
static float sample(Distribution distribution, uint64_t bits)
{
    float sum =
        (float)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48)) *
        0x1p-16F;
    return distribution.center +
           distribution.deviation * sqrtf(3) *
               (distribution.is_uniform ? 2 * random_unit(bits) - 1 : sum - 2);
}

static float sinusoid(size_t position, size_t column, size_t width)
{
    double angle = (double)position / pow(10000, (double)(column - column % 2) / (double)width);
    return (float)(column % 2 ? cos(angle) : sin(angle));
}

/* The angle is rounded to fp32 at the same steps as in transformers. At late positions that
 * rounding is far larger than the other errors of a pass. */
static void fill_angles(float theta, size_t positions, size_t head_size, float *values)
{
    for (size_t pair = 0; pair < head_size / 2; pair++) {
        float frequency = 1 / (float)pow(theta, (double)((float)(2 * pair) / (float)head_size));
        for (size_t position = 0; position < positions; position++) {
            double angle = (float)position * frequency;
            values[position * head_size + pair] = (float)cos(angle);
            values[position * head_size + head_size / 2 + pair] = (float)sin(angle);
        }
    }
}

void text_model_initialise(const Model *model, const Parameter *parameter)
{
    size_t index = (size_t)(parameter - model->parameters), width = parameter->columns,
           count = parameter->rows * width;
    const ModelConfig *shape = &text_model(model)->shape;
    ParameterId id = text_model(model)->parameter_ids[index];
    Distribution distribution = distribution_for(shape, id, parameter);
    uint64_t stream = random_at(model->options.seed, index);
    float *values = memory_resize(NULL, count, sizeof *values);
    if (id.kind == PARAMETER_GLOBAL_ANGLES || id.kind == PARAMETER_LOCAL_ANGLES)
        fill_angles(shape->thetas[id.kind == PARAMETER_LOCAL_ANGLES], parameter->rows, width,
                    values);
    else
        for (size_t i = 0; i < count; i++)
            values[i] = parameter->is_constant ? sinusoid(i / width, i % width, width)
                                               : sample(distribution, random_at(stream, i));
    model->device->upload(model->device, parameter->value, values, count * sizeof *values);
    free(values);
}
