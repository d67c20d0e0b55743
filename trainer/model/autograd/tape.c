/* The tape's memory and its backward pass. The operations are in operations.c and sequences.c. */
#include "trainer/model/autograd/node.h"

#include "pipeline/base/memory.h"

#include <assert.h>
#include <stdlib.h>

/* More than the deepest network that a config can describe. */
enum { MOST_STEPS = 2048, MOST_TENSORS = 4096 };

void tape_init(Tape *tape, Device *device)
{
    *tape = (Tape){.device = device,
                   .steps = memory_resize(NULL, MOST_STEPS, sizeof(Step)),
                   .tensors = memory_resize(NULL, MOST_TENSORS, sizeof(Tensor))};
}

void tape_free(Tape *tape)
{
    arena_free(&tape->kept, tape->device);
    arena_free(&tape->scratch, tape->device);
    free(tape->steps);
    free(tape->tensors);
}

void tape_begin(Tape *tape, bool is_learning)
{
    tape->is_learning = is_learning;
    tape->step_count = tape->tensor_count = 0;
    arena_renew(&tape->kept, tape->device);
    arena_renew(&tape->scratch, tape->device);
}

static float *take_from(Tape *tape, Arena *arena, size_t floats)
{
    float *memory = arena_take(arena, tape->device, floats, &tape->error);
    if (!memory)
        error_hint(&tape->error, "Lower train.batch_size. For a text job, raise train.accumulate "
                                 "or set train.recompute.");
    return memory;
}

static bool forgets(const Tape *tape)
{
    return tape->recomputes || !tape->is_learning;
}

float *tape_take(Tape *tape, size_t floats)
{
    return take_from(tape, tape->is_in_section && forgets(tape) ? &tape->scratch : &tape->kept,
                     floats);
}

float *tape_borrow(Tape *tape, size_t floats)
{
    return take_from(tape, &tape->scratch, floats);
}

Tensor *tape_tensor(Tape *tape, size_t rows, size_t columns, const float *data, bool is_trained)
{
    assert(tape->tensor_count < MOST_TENSORS);
    Tensor *tensor = &tape->tensors[tape->tensor_count++];
    *tensor = (Tensor){rows, columns, data ? (float *)data : tape_take(tape, rows * columns),
                       .is_trained = is_trained && tape->is_learning};
    if (tensor->is_trained && !tape->is_in_section)
        tensor->gradient = tape_take(tape, rows * columns);
    return tensor;
}

void tape_record(Tape *tape, Step step)
{
    assert(tape->step_count < MOST_STEPS);
    if (step.y->is_trained)
        tape->steps[tape->step_count++] = step;
}

float *tape_gradient(Tape *tape, Tensor *tensor)
{
    if (!is_trained(tensor))
        return NULL;
    if (!tensor->gradient)
        tensor->gradient = tape_borrow(tape, tensor->rows * tensor->columns);
    tensor->has_gradient = true;
    tensor->is_awaited = false;
    return tensor->gradient;
}

static void run_back_to(Tape *tape, size_t first)
{
    while (tape->step_count > first) {
        Step step = tape->steps[--tape->step_count];
        if (step.y->has_gradient && is_working(tape))
            step.backward(tape, &step);
        if (tape->watch && is_working(tape))
            tape->watch(tape->watcher);
    }
}

void tape_backward(Tape *tape)
{
    run_back_to(tape, 0);
}

static Tensor *run_section(Tape *tape, Section section, Tensor *x)
{
    arena_clear(&tape->scratch);
    tape->is_in_section = true;
    Tensor *y = section.run(section.context, section.index, x);
    tape->is_in_section = false;
    return y;
}

static void section_backward(Tape *tape, const Step *step)
{
    size_t steps = tape->step_count, tensors = tape->tensor_count;
    arena_clear(&tape->scratch);
    if (!tape->recomputes)
        return;
    Tensor *again = run_section(tape, step->section, step->x);
    again->gradient = step->y->gradient;
    again->has_gradient = true;
    run_back_to(tape, steps);
    tape->tensor_count = tensors;
}

Tensor *tape_section(Tape *tape, Section section, Tensor *x)
{
    size_t steps = tape->step_count, tensors = tape->tensor_count;
    Tensor *y = run_section(tape, section, x), inner = *y;
    if (forgets(tape)) {
        tape->step_count = steps;
        tape->tensor_count = tensors;
        y = tape_tensor(tape, inner.rows, inner.columns, NULL, inner.is_trained);
        if (is_working(tape))
            tape->device->copy_columns(tape->device,
                                       &(Columns){y->rows, y->columns, y->columns, y->columns,
                                                  inner.data, y->data, false});
    } else if (y->is_trained) {
        y->gradient = tape_take(tape, y->rows * y->columns);
    }
    tape_record(tape, (Step){section_backward, y, x, .section = section});
    return y;
}
