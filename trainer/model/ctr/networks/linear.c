/* A weight for each id and each number, and a bias. */
#include "trainer/model/ctr/network.h"

static Tensor *forward(const Tower *tower, Pass *pass)
{
    Tensor *numbers = pass_layer(pass, tower->wide, pass_numbers(pass), ACTIVATION_NONE);
    return pass_add(pass, pass_wide_sum(pass), numbers);
}

const Network network_linear = {"linear", {.wide = true}, {{0}, {0}}, tower_add_linear, forward};
