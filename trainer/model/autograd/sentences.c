/* The tape's operations for sentence embeddings, each with its backward pass. */
#include "trainer/model/autograd/tape.h"

static void pooling_backward(Tape *tape, const TapeNode *node)
{
    bool is_first = !node->x->has_gradient;
    float *gradient = tape_gradient(tape, node->x);
    if (gradient && is_first)
        tape->device->clear(tape->device, tensor_floats(node->x), gradient);
    if (gradient)
        tape->device->pooling_backward(tape->device, &node->pooling, node->y->gradient, gradient);
}

Tensor *tape_pooling(Tape *tape, TokenPooling pooling, Tensor *x)
{
    TAPE_EXPECT(tape, tape_type_for(tape, x), x);
    Tensor *y = tape_tensor(tape, pooling.sequences, x->columns, NULL, x->is_trained);
    pooling.width = x->columns;
    pooling.x = x->data;
    pooling.y = y->data;
    pooling.is_x_16_bit = tensor_is_16_bit(x);
    if (tape_is_healthy(tape))
        tape->device->pooling_forward(tape->device, &pooling);
    tape_record(tape, (TapeNode){pooling_backward, y, x, .pooling = pooling});
    return y;
}

static void unit_rows_backward(Tape *tape, const TapeNode *node)
{
    const Tensor *x = node->x;
    float *gradient = tape_gradient(tape, node->x);
    if (gradient)
        tape->device->unit_rows_backward(tape->device,
                                         &(UnitRows){x->rows, x->columns, x->data, node->y->data},
                                         node->y->gradient, gradient);
}

Tensor *tape_unit_rows(Tape *tape, Tensor *x)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x);
    Tensor *y = tape_tensor(tape, x->rows, x->columns, NULL, x->is_trained);
    if (tape_is_healthy(tape))
        tape->device->unit_rows_forward(tape->device,
                                        &(UnitRows){x->rows, x->columns, x->data, y->data});
    tape_record(tape, (TapeNode){unit_rows_backward, y, .x = x});
    return y;
}

void tape_pair_loss(Tape *tape, Tensor *x, PairLoss loss)
{
    TAPE_EXPECT(tape, TENSOR_FP32, x);
    loss.step = tape->step;
    loss.pairs = x->rows / 2;
    loss.width = x->columns;
    loss.x = x->data;
    loss.gradients = tape_gradient(tape, x);
    if (tape_is_healthy(tape))
        tape->device->pair_loss(tape->device, &loss);
    tape_backward(tape);
}
