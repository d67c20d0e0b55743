/* Wide & Deep (Cheng et al., 2016): a weight for each id, beside a tower over embeddings and
 * numbers. */
#include "trainer/model/ctr/network.h"

static bool build(Model *model, Tower *tower, Error *error)
{
    return tower_add_perceptron(model, tower, width_of_input(model), error);
}

static Tensor *forward(const Tower *tower, Pass *pass)
{
    Tensor *deep = pass_perceptron(pass, tower, pass_input_for_layers(pass));
    return pass_add(pass, pass_wide_sum(pass), deep);
}

const Network network_wide_deep = {
    "wide_deep", {.wide = true, .embeddings = true}, {{0}, {.radius = 0.01F}}, build, forward};
