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
        !tower_add_layer(model, tower, &layers[0], names[0], input, rank, START_BY_INPUTS, error))
        return false;
    if (rank.size)
        layers[0].bias->is_constant = true;
    return tower_add_layer(model, tower, &layers[1], names[1], rank.size ? rank : input, input,
                           START_BY_INPUTS, error);
}

static bool build(Model *model, Tower *tower, Error *error)
{
    bool built = tower_add_perceptron(model, tower, width_of_input(model), error);
    while (built && tower->cross_count < model->config->model.cross_layers)
        built = add_cross(model, tower, error);
    built =
        built && tower_add_layer(model, tower, &tower->wide, "cross.head", width_of_input(model),
                                 (Width){.size = 1}, START_BY_INPUTS, error);
    return built && (tower->wide.bias->is_constant = true);
}

static Tensor *forward(const Tower *tower, Pass *pass)
{
    Tensor *first = pass_input(pass), *x = first;
    Tensor *deep = pass_perceptron(pass, tower, first);
    for (size_t i = 0; i < tower->cross_count; i++) {
        const Layer *layers = tower->crosses[i];
        Tensor *thin = layers[0].weight ? pass_layer(pass, layers[0], x, ACTIVATION_NONE) : x;
        x = pass_add(
            pass,
            tape_product(&pass->tape, pass_layer(pass, layers[1], thin, ACTIVATION_NONE), first),
            x);
    }
    Tensor *both = pass_add(pass, pass_layer(pass, tower->wide, x, ACTIVATION_NONE), deep);
    return pass_add(pass, both, pass_wide_sum(pass));
}

const Network network_dcn2 = {
    "dcn2", {.embeddings = true}, {{0}, {.spread = 0.01F}}, build, forward};
