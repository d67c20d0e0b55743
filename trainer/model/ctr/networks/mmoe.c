/* Multi-gate mixture-of-experts (Ma et al., 2018), beside a weight for each id. All labels share
 * the experts, and each label has a gate that mixes them for its own tower. The first label's Tower
 * holds the experts, side by side in one layer. */
#include "trainer/model/ctr/network.h"

static bool build(Model *model, Tower *tower, Error *error)
{
    const Counts *hidden = &model->config->model.hidden;
    Width input = width_of_input(model), experts = {.size = model->config->model.experts};
    if (!hidden->count || !input.size)
        return error_usage(error, "model.type = mmoe needs model.hidden, and an input for it");
    Width expert = {.size = hidden->items[0]};
    if (tower == ctr_model(model)->towers &&
        !tower_add_layer(model, tower, &tower->experts, "experts", input,
                         (Width){.size = experts.size * expert.size}, INIT_FAN_IN, error))
        return false;
    return tower_add_layer(model, tower, &tower->gate, "gate", input, experts, INIT_FAN_IN,
                           error) &&
           tower_add_perceptron(model, tower, expert, error);
}

static Tensor *forward(const Tower *tower, Pass *pass)
{
    if (tower->experts.weight) {
        pass->shared[0] = pass_input_for_layers(pass);
        pass->shared[1] = pass_hidden_layer(pass, tower->experts, pass->shared[0]);
    }
    Tensor *input = pass->shared[0], *experts = pass->shared[1];
    Tensor *gate = pass_layer(pass, tower->gate, input, ACTIVATION_NONE);
    WeightedSum mix = {.rows = input->rows, .width = experts->columns / gate->columns};
    Tensor *deep = pass_perceptron(pass, tower, tape_weighted_sum(&pass->tape, mix, experts, gate));
    return pass_add(pass, pass_wide_sum(pass), deep);
}

const Network network_mmoe = {
    "mmoe", {.wide = true, .embeddings = true}, {{0}, {.radius = 0.01F}}, build, forward};
