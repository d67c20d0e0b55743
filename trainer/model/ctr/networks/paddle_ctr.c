/* From PaddlePaddle's fleet example: the tower's output and the wide sum go side by side into a
 * softmax over two classes. That is the logistic function of their difference. */
#include "trainer/model/ctr/network.h"

#include <math.h>

static bool build(Model *model, Tower *tower, Error *error)
{
    static const float DIFFERENCE[] = {-1, 1};
    Width width = width_of_input(model), two = {.size = 2};
    if (model->spec.numbers)
        return error_usage(error, "model.type = paddle_ctr takes only categories");
    if (!tower_add_hidden(model, tower, &width, (WeightInit){.center = 0.01F}, error))
        return false;
    WeightInit xavier = {.radius = sqrtf(6 / ((float)width.size + 3))};
    if (!tower_add_layer(model, tower, &tower->head, "head", (Width){.size = width.size + 1}, two,
                         xavier, error))
        return false;
    if (!tower_add_layer(model, tower, &tower->difference, "difference", two, (Width){.size = 1},
                         (WeightInit){.listed = DIFFERENCE}, error))
        return false;
    tower->difference.weight->is_constant = tower->difference.bias->is_constant = true;
    return true;
}

static Tensor *forward(const Tower *tower, Pass *pass)
{
    Tensor *deep = pass_hidden(pass, tower, pass_input(pass));
    Tensor *classes = pass_layer(
        pass, tower->head, pass_concatenate(pass, deep, pass_wide_sum(pass)), ACTIVATION_NONE);
    return pass_layer(pass, tower->difference, classes, ACTIVATION_NONE);
}

const Network network_paddle_ctr = {"paddle_ctr",
                                    {.wide = true, .embeddings = true},
                                    {{.center = 0.01F}, {.center = 0.01F}},
                                    build,
                                    forward};
