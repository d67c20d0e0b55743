/* The tape's operations for texts, each with its backward pass. */
#include "trainer/model/autograd/tape.h"

#include "pipeline/base/memory.h"

/* How many logits are computed at once: as many as fit in a CPU's cache, or as keep a GPU busy. */
enum { HOST_LOGITS = 1 << 21, DEVICE_LOGITS = 1 << 25, FEWEST_LOGIT_ROWS = 128 };

static void gather_backward(Tape *tape, const TapeNode *node)
{
    Tensor *table = node->x;
    bool is_first = !table->has_gradient;
    float *gradient = tape_gradient(tape, table);
    if (!gradient)
        return;
    if (is_first && table->used_rows)
        used_rows_clear(tape->device, table->used_rows, gradient);
    else if (is_first)
        tape->device->clear(tape->device, tensor_floats(table), gradient);
    if (table->used_rows)
        used_rows_mark_gathered(table->used_rows, &node->gather);
    tape->device->gather_backward(tape->device, &node->gather, node->y->gradient, gradient);
}

static Tensor *gather_of_type(Tape *tape, TensorType type, Tensor *onto, Tensor *table,
                              RowSelection selection, float scale)
{
    Tensor *y = onto;
    if (!onto || (table->is_trained && !onto->is_trained))
        y = tape_activation(tape, type, selection.count, table->columns, tensor_data(onto),
                            table->is_trained);
    Gather gather = {
        selection.count, table->columns, selection.numbers,       selection.order,    scale, onto,
        table->data,     y->data,        tensor_is_16_bit(table), tensor_is_16_bit(y)};
    if (tape_is_healthy(tape))
        tape->device->gather_forward(tape->device, &gather);
    tape_record(tape, (TapeNode){gather_backward, y, table, .gather = gather});
    return y;
}

Tensor *tape_gather(Tape *tape, Tensor *onto, Tensor *table, RowSelection selection, float scale)
{
    TAPE_EXPECT(tape, tape_type_for(tape, table), table);
    TAPE_EXPECT(tape, tape->activation_type, onto);
    return gather_of_type(tape, tape->activation_type, onto, table, selection, scale);
}

Tensor *tape_select_rows(Tape *tape, Tensor *table, RowSelection selection)
{
    TAPE_EXPECT(tape, TENSOR_FP32, table);
    return gather_of_type(tape, TENSOR_FP32, NULL, table, selection, 1);
}

static void norm_backward(Tape *tape, const TapeNode *node)
{
    NormGradients gradients = {.y = node->y->gradient,
                               .adds_x = node->x->has_gradient,
                               .adds_residual = tensor_has_gradient(node->others[0]),
                               .adds_weights = tensor_has_gradient(node->weight) ||
                                               tensor_has_gradient(node->bias)};
    gradients.x = tape_gradient(tape, node->x);
    gradients.residual = tape_gradient(tape, node->others[0]);
    gradients.gain = tape_gradient(tape, node->weight);
    gradients.bias = tape_gradient(tape, node->bias);
    if (tape_is_healthy(tape))
        tape->device->norm_backward(tape->device, &node->norm, &gradients);
}

Tensor *tape_norm(Tape *tape, Tensor *x, Dropout dropout, Tensor *residual, Tensor *gain,
                  Tensor *bias, float epsilon)
{
    TAPE_EXPECT(tape, tape_type_for(tape, x), x, residual);
    TAPE_EXPECT(tape, TENSOR_FP32, gain, bias);
    Tensor *y =
        tape_activation(tape, x->type, x->rows, x->columns, residual && !gain ? x->data : NULL,
                        x->is_trained || tensor_is_trained(residual) || tensor_is_trained(gain) ||
                            tensor_is_trained(bias));
    y->is_sparse = x->is_sparse && !residual && !gain;
    dropout.step = tape->step;
    Norm norm = {x->rows,           x->columns,
                 x->data,           tensor_data(residual),
                 dropout,           tensor_data(gain),
                 tensor_data(bias), epsilon,
                 .y = y->data,      .is_16_bit = tensor_is_16_bit(x)};
    if (y->is_trained && gain) {
        norm.normed = residual ? x->data : tape_allocate(tape, tensor_floats(x));
        norm.inverses = tape_allocate(tape, x->rows);
    }
    if (tape_is_healthy(tape))
        tape->device->norm_forward(tape->device, &norm);
    tape_record(tape, (TapeNode){norm_backward, y, x, gain, bias, {residual}, .norm = norm});
    return y;
}

/* The device writes all of an attention's gradients, even those that are not needed. */
static float *room_for_gradient(Tape *tape, Tensor *tensor)
{
    if (!tensor || tensor->is_trained)
        return tape_gradient(tape, tensor);
    return tape_allocate_scratch(tape, tensor_floats(tensor));
}

static void attention_backward(Tape *tape, const TapeNode *node)
{
    AttentionGradients gradients = {.y = node->y->gradient};
    gradients.q = room_for_gradient(tape, node->x);
    gradients.k = room_for_gradient(tape, node->weight);
    gradients.v = room_for_gradient(tape, node->bias);
    gradients.relative_q = room_for_gradient(tape, node->others[0]);
    gradients.r = room_for_gradient(tape, node->others[1]);
    gradients.adds_bias = tensor_has_gradient(node->others[2]);
    gradients.bias = tape_gradient(tape, node->others[2]);
    if (tape_is_healthy(tape))
        tape->device->attention_backward(tape->device, &node->attention, &gradients);
}

Tensor *tape_attention(Tape *tape, Attention attention, AttentionInputs of)
{
    TAPE_EXPECT(tape, tape_type_for(tape, of.q), of.q, of.k, of.v, of.relative_q, of.r);
    TAPE_EXPECT(tape, TENSOR_FP32, of.bias);
    Tensor *y = tape_activation(tape, of.q->type, of.q->rows, of.q->columns, NULL,
                                of.q->is_trained || of.k->is_trained || of.v->is_trained ||
                                    tensor_is_trained(of.relative_q) || tensor_is_trained(of.r) ||
                                    tensor_is_trained(of.bias));
    attention.dropout.step = tape->step;
    attention.queries = y->rows;
    attention.keys = of.k->rows;
    attention.is_16_bit = tensor_is_16_bit(y);
    attention.q = of.q->data;
    attention.k = of.k->data;
    attention.v = of.v->data;
    attention.relative_q = tensor_data(of.relative_q);
    attention.r = tensor_data(of.r);
    attention.r_rows = of.r ? of.r->rows : 0;
    attention.bias = tensor_data(of.bias);
    attention.y = y->data;
    attention.log_sums = tape_allocate(tape, y->rows * attention.heads);
    if (tape_is_healthy(tape))
        tape->device->attention_forward(tape->device, &attention);
    tape_record(tape, (TapeNode){attention_backward,
                                 y,
                                 of.q,
                                 of.k,
                                 of.v,
                                 {of.relative_q, of.r, of.bias},
                                 .attention = attention});
    return y;
}

/* The attention has written the gradients of all three results. */
static void rotary_backward(Tape *tape, const TapeNode *node)
{
    Rotary rotary = node->rotary;
    rotary.is_backward = true;
    rotary.q = node->y->gradient;
    rotary.k = node->others[0]->gradient;
    rotary.v = node->others[1]->gradient;
    rotary.fused = tape_gradient(tape, node->x);
    if (tape_is_healthy(tape))
        tape->device->rotary(tape->device, &rotary);
}

AttentionInputs tape_rotary(Tape *tape, Tensor *fused, const Tensor *angles,
                            const uint32_t *positions)
{
    TAPE_EXPECT(tape, tape_type_for(tape, fused), fused);
    TAPE_EXPECT(tape, TENSOR_FP32, angles);
    size_t rows = fused->rows, width = fused->columns / 3;
    Tensor *parts[3];
    for (size_t i = 0; i < 3; i++)
        parts[i] = tape_activation(tape, fused->type, rows, width, NULL, fused->is_trained);
    Rotary rotary = {.rows = rows,
                     .heads = width / angles->columns,
                     .head_size = angles->columns,
                     .positions = positions,
                     .angles = angles->data,
                     .fused = fused->data,
                     .q = parts[0]->data,
                     .k = parts[1]->data,
                     .v = parts[2]->data,
                     .is_16_bit = tensor_is_16_bit(fused)};
    if (tape_is_healthy(tape))
        tape->device->rotary(tape->device, &rotary);
    tape_record(tape, (TapeNode){rotary_backward, parts[0], fused, .others = {parts[1], parts[2]},
                                 .rotary = rotary});
    return (AttentionInputs){.q = parts[0], .k = parts[1], .v = parts[2]};
}

static void gate_backward(Tape *tape, const TapeNode *node)
{
    float *gradient = tape_gradient(tape, node->x);
    if (tape_is_healthy(tape))
        tape->device->gate_backward(tape->device, &node->gate, node->y->gradient, gradient);
}

Tensor *tape_gate(Tape *tape, Tensor *x, Activation activation)
{
    TAPE_EXPECT(tape, tape_type_for(tape, x), x);
    Tensor *y = tape_activation(tape, x->type, x->rows, x->columns / 2, NULL, x->is_trained);
    Gate gate = {y->rows, y->columns, activation, x->data, y->data, tensor_is_16_bit(x)};
    if (tape_is_healthy(tape))
        tape->device->gate_forward(tape->device, &gate);
    tape_record(tape, (TapeNode){gate_backward, y, x, .gate = gate});
    return y;
}

void tape_softmax_loss(Tape *tape, Tensor *logits, Softmax loss)
{
    TAPE_EXPECT(tape, TENSOR_FP32, logits);
    loss.step = tape->step;
    loss.classes = logits->columns;
    loss.logits = logits->data;
    loss.gradients = tape_gradient(tape, logits);
    if (loss.gradients && loss.offsets) /* the rows after the last sequence get none otherwise */
        tape->device->clear(tape->device, tensor_floats(logits), loss.gradients);
    if (tape_is_healthy(tape))
        tape->device->softmax_loss(tape->device, &loss);
    tape_backward(tape);
}

static float *row_of(const Tensor *like, float *matrix, size_t row)
{
    size_t bytes = row * like->columns * tensor_type_size(like->type);
    return matrix ? (float *)((char *)matrix + bytes) : NULL;
}

/* The logits have x's type. */
void tape_projected_loss(Tape *tape, Tensor *x, Tensor *weight, Softmax loss)
{
    TAPE_EXPECT(tape, tape_type_for(tape, x), x);
    TAPE_EXPECT(tape, TENSOR_FP32, weight);
    Device *device = tape->device;
    size_t most =
        MAXIMUM((device->is_host ? HOST_LOGITS : DEVICE_LOGITS) / weight->rows, FEWEST_LOGIT_ROWS);
    size_t blocks = MAXIMUM(divide_up(x->rows, most), 1);
    arena_clear(&tape->scratch);
    Tensor block_shape = {.rows = MINIMUM(most, x->rows), .columns = weight->rows, .type = x->type};
    float *logits = tape_allocate_scratch(tape, tensor_floats(&block_shape)),
          *x_gradient = tape_gradient(tape, x);
    loss.step = tape->step;
    loss.classes = weight->rows;
    loss.is_16_bit = tensor_is_16_bit(x);
    loss.logits = logits;
    loss.gradients = x->is_trained || weight->is_trained ? logits : NULL;
    for (size_t block = 0, first = 0; block < blocks && tape_is_healthy(tape);
         block++, first += loss.rows) {
        loss.rows = x->rows * (block + 1) / blocks - first;
        Linear linear = {loss.rows,
                         x->columns,
                         weight->rows,
                         .x = row_of(x, x->data, first),
                         .weight = weight->data,
                         .y = logits,
                         .is_x_16_bit = loss.is_16_bit,
                         .is_y_16_bit = loss.is_16_bit,
                         .rounded_weight = weight->rounded};
        LinearGradients gradients = {logits, row_of(x, x_gradient, first),
                                     .adds_weights = weight->has_gradient};
        gradients.weight = tape_gradient(tape, weight);
        device->linear_forward(device, &linear);
        device->softmax_loss(device, &loss);
        if (loss.gradients)
            device->linear_backward(device, &linear, &gradients);
        loss.labels += loss.rows;
        loss.weights += loss.rows;
    }
    tape_backward(tape);
}
