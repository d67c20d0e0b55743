/* DCN V2 (Wang et al., 2021), in parallel: beside the tower, layers of x' = x0 * (W x + b) + x.
 * With a rank, W is the product of two thin matrices. */
#include "trainer/model/ctr/network.h"

#include <stdio.h>

static bool add_cross(Model *model, Tower *tower, Error *error)
{
    Width input = width_of_input(model), rank = {.size = model->config->model.cross_rank};
    Layer *layers = tower->crosses[tower->cross_count];
    char names[2][24];
    snprintf(names[0], sizeof names[0], "cross.%u.down", (uint8_t)tower->cross_count);
    snprintf(names[1], sizeof names[1], "cross.%u", (uint8_t)tower->cross_count++);
    if (rank.size &&
        !tower_add_layer(model, tower, &layers[0], names[0], input, rank, INIT_FAN_IN, error))
        return false;
    if (rank.size)
        layers[0].bias->is_constant = true;
    return tower_add_layer(model, tower, &layers[1], names[1], rank.size ? rank : input, input,
                           INIT_FAN_IN, error);
}

static bool build(Model *model, Tower *tower, Error *error)
{
    if (!tower_add_perceptron(model, tower, width_of_input(model), error))
        return false;
    while (tower->cross_count < model->config->model.cross_layers)
        if (!add_cross(model, tower, error))
            return false;
    if (!tower_add_layer(model, tower, &tower->wide, "cross.head", width_of_input(model),
                         (Width){.size = 1}, INIT_FAN_IN, error))
        return false;
    tower->wide.bias->is_constant = true;
    return true;
}

static Tensor *forward(const Tower *tower, Pass *pass)
{
    Tensor *x0 = pass_input(pass), *x = x0;

    /* The tower can learn to cancel large products, which would magnify a split layer's rounding.
     */
    x0->varying = NULL;
    Tensor *deep = pass_perceptron(pass, tower, x0);
    for (size_t i = 0; i < tower->cross_count; i++) {
        const Layer *layers = tower->crosses[i];
        Tensor *low_rank = layers[0].weight ? pass_layer(pass, layers[0], x, ACTIVATION_NONE) : x;
        x = pass_add(
            pass,
            tape_product(&pass->tape, pass_layer(pass, layers[1], low_rank, ACTIVATION_NONE), x0),
            x);
    }
    Tensor *both = pass_add(pass, pass_layer(pass, tower->wide, x, ACTIVATION_NONE), deep);
    return pass_add(pass, both, pass_wide_sum(pass));
}

const Network network_dcn2 = {
    "dcn2", {.embeddings = true}, {{0}, {.radius = 0.01F}}, build, forward};
