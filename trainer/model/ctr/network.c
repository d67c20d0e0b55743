/* The table of networks, and the layers that they are built of. */
#include "trainer/model/ctr/network.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define DECLARE(name) extern const Network network_##name;
#define ADDRESS(name) &network_##name,
ALL_NETWORKS(DECLARE)
static const Network *const TABLE[] = {ALL_NETWORKS(ADDRESS)};

const Network *network_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(TABLE); i++)
        if (string_equals(name, TABLE[i]->name))
            return TABLE[i];
    return NULL;
}

void towers_forward(Pass *pass, bool learning, Tensor *logits[MOST_LABELS])
{
    const CtrModel *ctr = ctr_model(pass->model);
    pass_open(pass, learning);
    for (pass->output = 0; pass->output < pass->model->outputs; pass->output++) {
        logits[pass->output] = ctr->network->forward(&ctr->towers[pass->output], pass);
        pass->learns_moments = false;
    }
}

Width width_of_input(const Model *model)
{
    return (Width){model->spec.deep_columns + model->spec.numbers, AXIS_INPUT};
}

Width width_of_numbers(const Model *model)
{
    return (Width){model->spec.numbers, AXIS_NUMBERS};
}

static Parameter *add_parameter(Model *model, const Tower *tower, const char *layer, Width rows,
                                Width columns, bool is_bias, Error *error)
{
    char name[sizeof model->parameters->name], prefix[16] = "";
    if (tower != ctr_model(model)->towers)
        snprintf(prefix, sizeof prefix, "label.%u.", (uint8_t)(tower - ctr_model(model)->towers));
    snprintf(name, sizeof name, "%s%s.%s", prefix, layer, is_bias ? "bias" : "weight");
    Parameter *parameter =
        model_add_parameter(model, name, rows.size, columns.size, is_bias, error);
    if (parameter)
        parameter->axes[0] = rows.axis, parameter->axes[1] = columns.axis;
    return parameter;
}

bool tower_add_layer(Model *model, const Tower *tower, Layer *layer, const char *name, Width inputs,
                     Width outputs, WeightInit init, Error *error)
{
    layer->weight = add_parameter(model, tower, name, outputs, inputs, false, error);
    if (!layer->weight)
        return false;
    ctr_model(model)->inits[layer->weight - model->parameters] = init;
    layer->bias = add_parameter(model, tower, name, (Width){.size = 1}, outputs, true, error);
    return layer->bias;
}

static void fill_weights(Model *model, size_t index)
{
    const Parameter *parameter = &model->parameters[index];
    WeightInit init = ctr_model(model)->inits[index];
    uint64_t stream = random_at(model->options.seed, index);
    size_t count = parameter->rows * parameter->columns;
    float *weights = memory_resize(NULL, count, sizeof *weights),
          radius = init.radius < 0 ? 1 / sqrtf((float)parameter->columns) : init.radius;
    for (size_t i = 0; i < count; i++)
        weights[i] = init.center + radius * (2 * random_unit(random_at(stream, i)) - 1);
    model->device->upload(model->device, parameter->value, init.listed ? init.listed : weights,
                          count * sizeof *weights);
    free(weights);
}

void towers_fill(Model *model)
{
    for (size_t i = 0; i < model->parameter_count; i++)
        if (!model->parameters[i].is_bias)
            fill_weights(model, i);
}

bool tower_add_hidden(Model *model, Tower *tower, Width *width, WeightInit init, Error *error)
{
    const Counts *hidden = &model->config->model.hidden;
    if (!width->size)
        return error_usage(error, "the deep part has no input; set model.type = linear");
    size_t first = tower->gate.weight ? 1 : 0;
    for (; first + tower->depth < hidden->count; tower->depth++) {
        char name[16];
        Width outputs = {.size = hidden->items[first + tower->depth]};
        snprintf(name, sizeof name, "deep.%u", (uint8_t)tower->depth);
        if (!tower_add_layer(model, tower, &tower->deep[tower->depth], name, *width, outputs, init,
                             error))
            return false;
        *width = outputs;
    }
    return true;
}

bool tower_add_perceptron(Model *model, Tower *tower, Width width, Error *error)
{
    if (!tower_add_hidden(model, tower, &width, INIT_FAN_IN, error))
        return false;
    bool built = tower_add_layer(model, tower, &tower->head, "head", width, (Width){.size = 1},
                                 INIT_FAN_IN, error);
    tower->output_bias = tower->head.bias;
    return built;
}

bool tower_add_linear(Model *model, Tower *tower, Error *error)
{
    bool built = tower_add_layer(model, tower, &tower->wide, "wide", width_of_numbers(model),
                                 (Width){.size = 1}, INIT_ZERO, error);
    tower->output_bias = tower->wide.bias;
    return built;
}
