/* Sums each row's items by their scores: DIN's attention, and the gates of a mixture of experts. */
#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu.h"

typedef struct BackwardCall {
    WeightedSum sum;
    WeightedSumGradients gradients;
} BackwardCall;

static void run_forward(const Cpu *cpu, const void *arguments, size_t first, size_t end, int thread)
{
    (void)thread;
    const WeightedSum *sum = arguments;
    size_t width = sum->width;
    for (size_t row = first; row < end; row++) {
        SummedItems items = arithmetic_summed_items(sum, row);
        float *y = memset(sum->y + row * width, 0, width * sizeof *y);
        for (size_t i = items.first; i < items.end; i++)
            cpu->rows->add_multiple(width, arithmetic_item_weight(sum, items, i),
                                    sum->x + i * width, y);
    }
}

static void run_backward(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                         int thread)
{
    (void)thread;
    const BackwardCall *call = arguments;
    const WeightedSum *sum = &call->sum;
    const WeightedSumGradients *out = &call->gradients;
    size_t width = sum->width;
    for (size_t row = first; row < end; row++) {
        SummedItems items = arithmetic_summed_items(sum, row);
        for (size_t i = items.first; out->scores && i < items.end; i++)
            out->scores[i] = arithmetic_score_gradient(sum, out->y, items, row, i);
        for (size_t i = items.first; out->x && i < items.end; i++) {
            if (!out->adds_x)
                memset(out->x + i * width, 0, width * sizeof *out->x);
            cpu->rows->add_multiple(width, arithmetic_item_weight(sum, items, i),
                                    out->y + row * width, out->x + i * width);
        }
    }
}

/* An array with so many floats for each item. The queue can take a block of rows through it only
 * if all rows have equally many items. */
static Access items_of(const WeightedSum *sum, const float *start, size_t floats, bool writes)
{
    if (sum->offsets || !sum->rows)
        return (Access){start, sum->items * floats, 0, writes};
    size_t row_floats = sum->items / sum->rows * floats;
    return (Access){start, row_floats, row_floats, writes};
}

void cpu_weighted_sum_forward(Device *device, const WeightedSum *sum)
{
    queue_submit(((Cpu *)device)->queue,
                 &(Operation){CALLS(run_forward, *sum), .items = sum->rows,
                              .work = sum->items * sum->width,
                              .accesses = {items_of(sum, sum->x, sum->width, false),
                                           items_of(sum, sum->scores, 1, false),
                                           WRITES_ROWS(sum->y, sum->width)}});
}

void cpu_weighted_sum_backward(Device *device, const WeightedSum *sum,
                               const WeightedSumGradients *gradients)
{
    BackwardCall call = {*sum, *gradients};
    queue_submit(((Cpu *)device)->queue,
                 &(Operation){CALLS(run_backward, call), .items = sum->rows,
                              .work = 2 * sum->items * sum->width,
                              .accesses = {items_of(sum, sum->x, sum->width, false),
                                           items_of(sum, sum->scores, 1, false),
                                           READS_ROWS(sum->y, sum->width),
                                           READS_ROWS(gradients->y, sum->width),
                                           items_of(sum, gradients->x, sum->width, true),
                                           items_of(sum, gradients->scores, 1, true)}});
}
