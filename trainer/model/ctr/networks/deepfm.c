/* DeepFM (Guo et al., 2017): a factorization machine and a tower, on the same embeddings. */
#include "trainer/model/ctr/network.h"

static bool build(Model *model, Tower *tower, Error *error)
{
    return tower_add_perceptron(model, tower, width_of_input(model), error);
}

static Tensor *forward(const Tower *tower, Pass *pass)
{
    Tensor *machine = pass_add(pass, pass_wide_sum(pass), pass_pair_sum(pass));
    return pass_add(pass, machine, pass_perceptron(pass, tower, pass_input(pass)));
}

const Network network_deepfm = {"deepfm",
                                {.wide = true, .embeddings = true, .squares = true},
                                {{0}, {.radius = 0.01F}},
                                build,
                                forward};
