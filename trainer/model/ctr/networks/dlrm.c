/* DLRM (Naumov et al., 2019): two layers make a vector of the numbers. The tower gets that, and the
 * dot product of each pair among it and the fields' embeddings. */
#include "trainer/model/ctr/network.h"

#include "kernels/arithmetic.h"

static bool build(Model *model, Tower *tower, Error *error)
{
    const FeatureSpec *spec = &model->spec;
    Width inner = {.size = 4 * spec->widest}, vector = {.size = spec->widest};
    if (!tower_add_layer(model, tower, &tower->bottom[0], "bottom.0", width_of_numbers(model),
                         inner, INIT_FAN_IN, error))
        return false;
    if (!tower_add_layer(model, tower, &tower->bottom[1], "bottom.1", inner, vector, INIT_FAN_IN,
                         error))
        return false;
    size_t pairs = interaction_pairs(spec->deep_columns / spec->widest + 1);
    return tower_add_perceptron(model, tower, (Width){pairs + spec->widest, AXIS_PAIRS}, error);
}

static Tensor *forward(const Tower *tower, Pass *pass)
{
    const FeatureSpec *spec = &pass->model->spec;
    Tensor *inner = pass_layer(pass, tower->bottom[0], pass_numbers(pass), ACTIVATION_RELU);
    Tensor *vector = pass_layer(pass, tower->bottom[1], inner, ACTIVATION_RELU);
    Tensor *vectors = tape_add_into(&pass->tape, pass_embedding_bags(pass, spec->widest), vector,
                                    spec->deep_columns);
    Tensor *top = pass_concatenate(pass, tape_pairs(&pass->tape, vectors, spec->widest), vector);
    return pass_add(pass, pass_perceptron(pass, tower, top), pass_wide_sum(pass));
}

const Network network_dlrm = {
    "dlrm", {.embeddings = true, .equal_widths = true}, {{0}, {.radius = 0.05F}}, build, forward};
