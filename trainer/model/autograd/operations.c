/* The tape's operations, each with its backward pass. */
#include "trainer/model/autograd/tape.h"

#include "kernels/arithmetic.h"

static void linear_backward(Tape *tape, const TapeNode *node)
{
    LinearGradients gradients = {.y = node->y->gradient,
                                 .adds_x = node->x->has_gradient,
                                 .adds_weights =
                                     node->weight->has_gradient || tensor_has_gradient(node->bias)};
    gradients.x = tape_gradient(tape, node->x);
    gradients.weight = tape_gradient(tape, node->weight);
    gradients.bias = tape_gradient(tape, node->bias);
    if (tape_is_healthy(tape))
        tape->device->linear_backward(tape->device, &node->linear, &gradients);
}

static Tensor *linear_of_type(Tape *tape, TensorType type, Tensor *onto, Tensor *x, Tensor *weight,
                              Tensor *bias, Activation activation)
{
    bool is_trained = x->is_trained || weight->is_trained || tensor_is_trained(bias);
    Tensor *y = onto;
    if (!tensor_is_trained(onto))
        y = tape_activation(tape, type, x->rows, weight->rows, tensor_data(onto), is_trained);
    Linear linear = {.rows = x->rows,
                     .inputs = x->columns,
                     .outputs = weight->rows,
                     .activation = activation,
                     .x = x->data,
                     .weight = weight->data,
                     .bias = tensor_data(bias),
                     .y = y->data,
                     .is_x_sparse = x->is_sparse,
                     .is_x_16_bit = tensor_is_16_bit(x),
                     .is_y_16_bit = tensor_is_16_bit(y),
                     .rounded_weight = weight->rounded,
                     .rounded_bias = bias ? bias->rounded : NULL,
                     .accumulates = onto != NULL,
                     .sums_in_blocks = tape->sums_in_blocks};
    y->is_sparse = activation == ACTIVATION_RELU;
    if (y->is_trained && activation > ACTIVATION_RELU)
        linear.derivatives = tape_allocate(tape, tensor_floats(y));
    if (tape_is_healthy(tape) && weight->int8)
        cpu_int8_linear(tape->device, &linear, weight->int8);
    else if (tape_is_healthy(tape))
        tape->device->linear_forward(tape->device, &linear);
    tape_record(tape, (TapeNode){linear_backward, y, x, weight, bias, .linear = linear});
    return y;
}

Tensor *tape_linear(Tape *tape, Tensor *x, Tensor *weight, Tensor *bias, Activation activation)
{
    TAPE_EXPECT(tape, tape_type_for(tape, x), x);
    TAPE_EXPECT(tape, TENSOR_FP32, weight, bias);
    return linear_of_type(tape, x->type, NULL, x, weight, bias, activation);
}

/* The backward pass turns the shared gradient into that before the activation, in place, which is
 * what the operation that made `onto` then needs. */
Tensor *tape_linear_onto(Tape *tape, Tensor *onto, Tensor *x, Tensor *weight, Activation activation)
{
    TAPE_EXPECT(tape, tape_type_for(tape, x), x, onto);
    TAPE_EXPECT(tape, TENSOR_FP32, weight);
    return linear_of_type(tape, x->type, onto, x, weight, NULL, activation);
}

Tensor *tape_logits(Tape *tape, Tensor *x, Tensor *weight, Tensor *bias)
{
    TAPE_EXPECT(tape, tape_type_for(tape, x), x);
    TAPE_EXPECT(tape, TENSOR_FP32, weight, bias);
    return linear_of_type(tape, TENSOR_FP32, NULL, x, weight, bias, ACTIVATION_NONE);
}

/* Vectors in a table put off their first gradient. A second one makes them store it after all. */
static bool put_off_gradient(Tape *tape, const TapeNode *node)
{
    Tensor *x = node->x;
    TableVectors *vectors = x->in_table;
    if (!x->has_gradient) {
        vectors->bags = node->bags;
        vectors->pooled_gradients = node->y->gradient;
        tape_gradient(tape, x);
        return true;
    }
    if (vectors->pooled_gradients)
        tape->device->bags_backward(tape->device, &vectors->bags, vectors->pooled_gradients,
                                    x->gradient);
    vectors->pooled_gradients = NULL;
    return false;
}

static void bags_backward(Tape *tape, const TapeNode *node)
{
    Tensor *x = node->x;
    if (x->in_table && put_off_gradient(tape, node))
        return;
    bool adds = x->has_gradient;
    float *gradient = tape_gradient(tape, x),
          *own = adds ? tape_allocate_scratch(tape, x->rows * x->columns) : gradient;
    if (own)
        tape->device->bags_backward(tape->device, &node->bags, node->y->gradient, own);
    if (own && adds)
        tape->device->copy_columns(tape->device,
                                   &(Columns){x->rows, x->columns, x->columns, x->columns, own,
                                              gradient, .accumulate = true});
}

Tensor *tape_bags(Tape *tape, Bags bags, Tensor *vectors)
{
    TAPE_EXPECT(tape, TENSOR_FP32, vectors);
    Tensor *y = tape_tensor(tape, bags.rows, bags.columns, NULL, vectors->is_trained);
    bags.stride = vectors->columns;
    bags.vectors = vectors->data;
    bags.y = y->data;
    if (vectors->in_table) {
        bags.numbers = vectors->in_table->rows.numbers;
        bags.row_floats = vectors->in_table->rows.row_floats;
    }
    if (tape_is_healthy(tape))
        tape->device->bags_forward(tape->device, &bags);
    tape_record(tape, (TapeNode){bags_backward, y, vectors, .bags = bags});
    return y;
}

static void add_into_backward(Tape *tape, const TapeNode *node)
{
    Tensor *x = node->x, *y = node->y;
    Columns columns = {
        x->rows, x->columns,      y->columns,         x->columns, y->gradient + node->column,
        NULL,    x->has_gradient, tensor_is_16_bit(x)};
    if ((columns.to = tape_gradient(tape, x)))
        tape->device->copy_columns(tape->device, &columns);
}

Tensor *tape_add_into(Tape *tape, Tensor *y, Tensor *x, size_t column)
{
    TAPE_EXPECT(tape, column ? TENSOR_FP32 : tape_type_for(tape, y), y, x);
    if (x->is_trained && !y->is_trained)
        y = tape_activation(tape, y->type, y->rows, y->columns, y->data, true);
    if (tape_is_healthy(tape))
        tape->device->copy_columns(tape->device,
                                   &(Columns){x->rows, x->columns, x->columns, y->columns, x->data,
                                              y->data + column, true, tensor_is_16_bit(x)});
    tape_record(tape, (TapeNode){add_into_backward, y, x, .column = column});
    return y;
}

Tensor *tape_concatenate(Tape *tape, Tensor *const *parts, size_t count)
{
    size_t columns = 0;
    bool is_trained = false;
    for (size_t i = 0; i < count; i++) {
        TAPE_EXPECT(tape, TENSOR_FP32, parts[i]);
        columns += parts[i]->columns;
        is_trained |= parts[i]->is_trained;
    }
    Tensor *y = tape_tensor(tape, parts[0]->rows, columns, NULL, is_trained);
    for (size_t i = 0, column = 0; i < count && tape_is_healthy(tape);
         column += parts[i++]->columns) {
        Tensor *x = parts[i];
        tape->device->copy_columns(
            tape->device,
            &(Columns){x->rows, x->columns, x->columns, columns, x->data, .to = y->data + column});
        tape_record(tape, (TapeNode){add_into_backward, y, x, .column = column});
    }
    return y;
}

static void columns_backward(Tape *tape, const TapeNode *node)
{
    Tensor *x = node->x;
    if (!x->has_gradient)
        tape->device->clear(tape->device, x->rows * x->columns, tape_gradient(tape, x));
    tape->device->copy_columns(tape->device,
                               &(Columns){x->rows, node->y->columns, node->y->columns, x->columns,
                                          node->y->gradient, x->gradient + node->column,
                                          .accumulate = true});
}

Tensor *tape_columns(Tape *tape, Tensor *x, size_t column, size_t count)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x);
    Tensor *y = tape_tensor(tape, x->rows, count, NULL, x->is_trained);
    if (tape_is_healthy(tape))
        tape->device->copy_columns(tape->device, &(Columns){x->rows, count, x->columns, count,
                                                            x->data + column, .to = y->data});
    tape_record(tape, (TapeNode){columns_backward, y, x, .column = column});
    return y;
}

static void weighted_sum_backward(Tape *tape, const TapeNode *node)
{
    WeightedSumGradients gradients = {.y = node->y->gradient, .adds_x = node->x->has_gradient};
    gradients.x = tape_gradient(tape, node->x);
    gradients.scores = tape_gradient(tape, node->weight);
    if (tape_is_healthy(tape))
        tape->device->weighted_sum_backward(tape->device, &node->weighted_sum, &gradients);
}

Tensor *tape_weighted_sum(Tape *tape, WeightedSum sum, Tensor *x, Tensor *scores)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x, scores);
    Tensor *y = tape_tensor(tape, sum.rows, sum.width, NULL, x->is_trained || scores->is_trained);
    sum.items = scores->rows * scores->columns;
    sum.x = x->data;
    sum.scores = scores->data;
    sum.y = y->data;
    if (tape_is_healthy(tape))
        tape->device->weighted_sum_forward(tape->device, &sum);
    tape_record(tape, (TapeNode){weighted_sum_backward, y, x, scores, .weighted_sum = sum});
    return y;
}

static void interaction_backward(Tape *tape, const TapeNode *node)
{
    Interaction of = node->interaction;
    Tensor *sides[] = {node->x, node->weight};
    for (size_t i = 0; i < 2; i++, of.other = of.x) {
        bool adds = tensor_has_gradient(sides[i]);
        if (tensor_is_trained(sides[i]))
            tape->device->interaction_backward(tape->device, &of, node->y->gradient,
                                               tape_gradient(tape, sides[i]), adds);
    }
}

static Tensor *interact(Tape *tape, InteractionKind kind, Tensor *x, Tensor *other, size_t width,
                        size_t columns)
{
    Tensor *y =
        tape_tensor(tape, x->rows, columns, NULL, x->is_trained || tensor_is_trained(other));
    Interaction of = {kind,   x->rows, x->columns / width, width, x->data, tensor_data(other),
                      y->data};
    if (tape_is_healthy(tape))
        tape->device->interaction_forward(tape->device, &of);
    tape_record(tape, (TapeNode){interaction_backward, y, x, other, .interaction = of});
    return y;
}

Tensor *tape_product(Tape *tape, Tensor *x, Tensor *other)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x, other);
    return interact(tape, INTERACTION_PRODUCT, x, other, x->columns, x->columns);
}

Tensor *tape_half_squares(Tape *tape, Tensor *x)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x);
    return interact(tape, INTERACTION_SQUARE, x, NULL, x->columns, 1);
}

Tensor *tape_pairs(Tape *tape, Tensor *x, size_t width)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x);
    return interact(tape, INTERACTION_PAIRS, x, NULL, width, interaction_pairs(x->columns / width));
}

static void exchange_backward(Tape *tape, const TapeNode *node)
{
    node->exchange->move(node->exchange, node->y->gradient, tape_gradient(tape, node->x),
                         node->x->columns, true);
}

Tensor *tape_exchange(Tape *tape, Tensor *x, size_t rows, const Exchange *exchange)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x);
    Tensor *y = tape_tensor(tape, rows, x->columns, NULL, x->is_trained);
    if (tape_is_healthy(tape))
        exchange->move(exchange, x->data, y->data, x->columns, false);
    tape_record(tape, (TapeNode){exchange_backward, y, x, .exchange = exchange});
    return y;
}

Tensor *tape_standardize(Tape *tape, const Tensor *x, double *moments, bool learn)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x);
    Tensor *y = tape_tensor(tape, x->rows, x->columns, NULL, false);
    if (tape_is_healthy(tape))
        tape->device->standardize(
            tape->device, &(Standardize){x->rows, x->columns, learn, x->data, moments, y->data});
    return y;
}

void tape_logistic_loss(Tape *tape, Tensor *logits, Logistic loss)
{
    TAPE_EXPECT(tape, TENSOR_FP32, logits);
    if (!tape_is_healthy(tape))
        return;
    loss.step = tape->step;
    loss.rows = logits->rows * logits->columns;
    loss.logits = logits->data;
    loss.gradients = tape_gradient(tape, logits);
    tape->device->logistic_loss(tape->device, &loss);
}

void tape_regression_loss(Tape *tape, Tensor *outputs, Regression loss)
{
    TAPE_EXPECT(tape, TENSOR_FP32, outputs);
    if (!tape_is_healthy(tape))
        return;
    loss.step = tape->step;
    loss.rows = outputs->rows * outputs->columns;
    loss.outputs = outputs->data;
    loss.gradients = tape_gradient(tape, outputs);
    tape->device->regression_loss(tape->device, &loss);
}
