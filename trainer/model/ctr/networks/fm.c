/* A factorization machine (Rendle, 2010): the linear model, and a term for each pair of ids. */
#include "trainer/model/ctr/network.h"

static Tensor *forward(const Tower *tower, Pass *pass)
{
    Tensor *numbers = pass_layer(pass, tower->wide, pass_numbers(pass), ACTIVATION_NONE);
    Tensor *linear = pass_add(pass, pass_wide_sum(pass), numbers);
    return pass_add(pass, linear, pass_pair_sum(pass));
}

/* The pairwise term has no weights besides the embeddings, so it would be the same for every label.
 */
static bool build(Model *model, Tower *tower, Error *error)
{
    if (tower != ctr_model(model)->towers)
        return error_usage(error, "model.type = fm takes one label; deepfm takes several");
    return tower_add_linear(model, tower, error);
}

const Network network_fm = {"fm",
                            {.wide = true, .embeddings = true, .squares = true},
                            {{0}, {.radius = 0.01F}},
                            build,
                            forward};
