#include "trainer/loop/muon.h"

#include "pipeline/base/memory.h"

#include <math.h>

/* A Newton-Schulz iteration maps each singular value s to LINEAR s + CUBIC s^3 + QUINTIC s^5. */
static const float LINEAR = 3.4445F, CUBIC = -4.7750F, QUINTIC = 2.0315F;
enum { ITERATIONS = 5 };

/* The root mean square of a typical step of Adam, in learning rates (Liu et al., 2025). Muon's step
 * is scaled to it, so that both take the same rate and weight decay. */
static const float ADAM_STEP = 0.2F;

/* Two matrices of the parameter's shape, and three square ones of its shorter side. */
typedef struct Scratch {
    float *x, *next, *gram, *scaled_gram, *polynomial;
} Scratch;

static size_t slot_floats(const Parameter *parameter)
{
    return round_up(parameter->rows * parameter->columns, CACHE_LINE / sizeof(float));
}

size_t muon_scratch_floats(const Model *model)
{
    size_t most = 0;
    for (size_t i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].is_hidden && parameter_is_learned(&model->parameters[i]))
            most = MAXIMUM(most, slot_floats(&model->parameters[i]));
    return most * (sizeof(Scratch) / sizeof(float *));
}

/* y = scale x + residual. The scale is not 0, and the residual may be NULL. */
static void scale_and_add(Device *device, size_t rows, size_t columns, float scale, const float *x,
                          const float *residual, float *y)
{
    device->norm_forward(device, &(Norm){rows, columns, x, residual, {.scale = scale}, .y = y});
}

/* With G the Gram matrix of x's shorter side, next = LINEAR x + (CUBIC G + QUINTIC G G) x. The
 * backward pass of a linear layer gives the two products that its forward pass does not. */
static void iterate(Device *device, size_t rows, size_t columns, const Scratch *at)
{
    bool is_wide = rows < columns;
    size_t side = MINIMUM(rows, columns);
    if (is_wide)
        device->linear_forward(
            device, &(Linear){rows, columns, side, .x = at->x, .weight = at->x, .y = at->gram});
    else
        device->linear_backward(device, &(Linear){rows, side, side, .x = at->x},
                                &(LinearGradients){at->x, .weight = at->gram});

    scale_and_add(device, side, side, QUINTIC, at->gram, NULL, at->scaled_gram);
    scale_and_add(device, side, side, CUBIC, at->gram, NULL, at->polynomial);
    device->linear_forward(device,
                           &(Linear){side, side, side, .x = at->scaled_gram, .weight = at->gram,
                                     .y = at->polynomial, .accumulates = true});

    scale_and_add(device, rows, columns, LINEAR, at->x, NULL, at->next);
    device->linear_backward(
        device,
        &(Linear){rows, columns, side, .x = at->x, .weight = is_wide ? at->x : at->polynomial},
        &(LinearGradients){is_wide ? at->polynomial : at->x, .x = at->next, .adds_x = true});
}

/* Updates the moments, and leaves a multiple of the Nesterov momentum in `next`. That momentum is
 * (1 + beta1) times the new first moment, minus beta1 times the old one. */
static void update_momentum(Device *device, Update adam, const Parameter *parameter,
                            const float *gradients, float *next)
{
    size_t rows = parameter->rows, columns = parameter->columns;
    float share = adam.beta1 / (1 + adam.beta1);
    if (share > 0)
        scale_and_add(device, rows, columns, -share, parameter->state, NULL, next);
    else
        device->clear(device, rows * columns, next);
    adam.rate_factor = 0;
    device->update(device, &adam, rows * columns, parameter->value, parameter->state, gradients);
    scale_and_add(device, rows, columns, 1, next, parameter->state, next);
}

void muon_update(Device *device, const Update *adam, const Parameter *parameter,
                 const float *gradients, float *scratch)
{
    size_t rows = parameter->rows, columns = parameter->columns, slot = slot_floats(parameter);
    Scratch at = {scratch, scratch + slot, scratch + 2 * slot, scratch + 3 * slot,
                  scratch + 4 * slot};
    update_momentum(device, *adam, parameter, gradients, at.next);
    device->unit_rows_forward(device, &(UnitRows){1, rows * columns, at.next, at.x});
    for (int i = 0; i < ITERATIONS; i++) {
        iterate(device, rows, columns, &at);
        float *result = at.next;
        at.next = at.x;
        at.x = result;
    }
    float scale = ADAM_STEP * sqrtf((float)MAXIMUM(rows, columns));
    Update step = {RULE_SGD, adam->rates, .rate_factor = adam->rate_factor * scale,
                   .decay = adam->decay / scale, .loss_scale = adam->loss_scale};
    device->update(device, &step, rows * columns, parameter->value, NULL, at.x);
}
