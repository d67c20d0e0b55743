/* The tape's operations for scoring a batch whose rows have a part in common. They have no backward
 * pass. */
#include "trainer/model/autograd/tape.h"

#include "pipeline/base/memory.h"

void tape_add_first_row(Tape *tape, Tensor *x)
{
    if (tape_is_healthy(tape))
        tape->device->copy_columns(tape->device,
                                   &(Columns){x->rows - 1, x->columns, 0, x->columns, x->data,
                                              x->data + x->columns, .accumulate = true});
}

void tape_copy_varying(Tape *tape, Tensor *y, const Tensor *x, size_t first_column,
                       const VaryingColumns *varying)
{
    for (size_t i = 0, end = 0; i < varying->count && tape_is_healthy(tape); i++) {
        ColumnRange range = varying->ranges[i];
        end += range.count;
        if (range.first + range.count <= first_column)
            continue;
        size_t first = MAXIMUM(range.first, first_column),
               count = range.first + range.count - first;
        tape->device->copy_columns(tape->device, &(Columns){x->rows, count, x->columns, y->columns,
                                                            x->data + first - first_column,
                                                            .to = y->data + end - count});
    }
}

static Tensor *select_varying(Tape *tape, const Tensor *x, const VaryingColumns *varying)
{
    Tensor *y = tape_tensor(tape, x->rows, varying->columns, NULL, false);
    tape_copy_varying(tape, y, x, 0, varying);
    return y;
}

Tensor *tape_common_row(Tape *tape, const Tensor *x, const VaryingColumns *varying)
{
    Device *device = tape->device;
    Tensor *y = tape_tensor(tape, 1, x->columns, NULL, false);
    if (!tape_is_healthy(tape))
        return y;
    device->copy_columns(device,
                         &(Columns){1, x->columns, x->columns, x->columns, x->data, .to = y->data});
    for (size_t i = 0; i < varying->count; i++)
        device->clear(device, varying->ranges[i].count, y->data + varying->ranges[i].first);
    return y;
}

/* A split makes two more passes over the weights, and on a GPU a launch for each range. */
bool tape_gains_by_split(const Tape *tape, size_t rows, size_t columns,
                         const VaryingColumns *varying)
{
    enum { FEWEST_ROWS = 32 };
    return tape->device->is_host && rows >= FEWEST_ROWS && 8 * varying->columns <= 7 * columns;
}

Tensor *tape_split_linear(Tape *tape, Tensor *x, Tensor *weight, Tensor *bias,
                          Activation activation)
{
    enum { FEWEST_OUTPUTS = 16 }; /* a narrower layer costs less than copying its input */
    const VaryingColumns *varying = x->varying;
    Tensor *common = x->common;
    if (!common) {
        if (weight->rows < FEWEST_OUTPUTS ||
            !tape_gains_by_split(tape, x->rows, x->columns, varying))
            return tape_linear(tape, x, weight, bias, activation);
        common = tape_common_row(tape, x, varying);
        x = select_varying(tape, x, varying);
    }
    bias = tape_linear(tape, common, weight, bias, ACTIVATION_NONE);
    return tape_linear(tape, x, select_varying(tape, weight, varying), bias, activation);
}
