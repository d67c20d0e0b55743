/* The tape's operations for scoring a batch whose rows have a part in common. They have no backward
 * pass. */
#include "trainer/model/autograd/tape.h"

void tape_add_first_row(Tape *tape, Tensor *x)
{
    if (tape_is_healthy(tape))
        tape->device->copy_columns(tape->device,
                                   &(Columns){x->rows - 1, x->columns, 0, x->columns, x->data,
                                              x->data + x->columns, .accumulate = true});
}

static size_t count_columns(const VaryingColumns *varying)
{
    size_t columns = 0;
    for (size_t i = 0; i < varying->count; i++)
        columns += varying->ranges[i].count;
    return columns;
}

/* The varying columns of x, side by side. */
static Tensor *select_columns(Tape *tape, const Tensor *x, const VaryingColumns *varying)
{
    Tensor *y = tape_tensor(tape, x->rows, count_columns(varying), NULL, false);
    for (size_t i = 0, column = 0; i < varying->count && tape_is_healthy(tape); i++) {
        ColumnRange range = varying->ranges[i];
        tape->device->copy_columns(tape->device,
                                   &(Columns){x->rows, range.count, x->columns, y->columns,
                                              x->data + range.first, .to = y->data + column});
        column += range.count;
    }
    return y;
}

/* The first row, with zeros in the varying columns. */
static Tensor *select_common_part(Tape *tape, const Tensor *x)
{
    Device *device = tape->device;
    Tensor *y = tape_tensor(tape, 1, x->columns, NULL, false);
    if (!tape_is_healthy(tape))
        return y;
    device->copy_columns(device,
                         &(Columns){1, x->columns, x->columns, x->columns, x->data, .to = y->data});
    for (size_t i = 0; i < x->varying->count; i++)
        device->clear(device, x->varying->ranges[i].count, y->data + x->varying->ranges[i].first);
    return y;
}

/* The split copies columns, and makes a second pass over the weights. It must save more. */
bool tape_should_split_linear(const Tape *tape, const Tensor *x, const Tensor *weight)
{
    enum { FEWEST_ROWS = 32, FEWEST_OUTPUTS = 16 };
    if (!x->varying || !tape->device->is_host)
        return false;
    return x->rows >= FEWEST_ROWS && weight->rows >= FEWEST_OUTPUTS &&
           8 * count_columns(x->varying) <= 7 * x->columns;
}

Tensor *tape_split_linear(Tape *tape, Tensor *x, Tensor *weight, Tensor *bias,
                          Activation activation)
{
    Tensor *common = tape_linear(tape, select_common_part(tape, x), weight, bias, ACTIVATION_NONE);
    return tape_linear(tape, select_columns(tape, x, x->varying),
                       select_columns(tape, weight, x->varying), common, activation);
}
