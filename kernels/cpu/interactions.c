/* Feature interactions of the click models. */
#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

typedef struct InteractionCall {
    Interaction of;
    const float *y_gradients; /* NULL in the forward pass */
    float *x_gradients;
    bool adds;
} InteractionCall;

static void multiply(size_t count, const float *restrict a, const float *restrict b,
                     float *restrict y, bool adds)
{
    for (size_t i = 0; i < count; i++)
        y[i] = a[i] * b[i] + (adds ? y[i] : 0);
}

static void forward(const Cpu *cpu, const InteractionCall *job, size_t row, float *square,
                    int thread)
{
    const Interaction *of = &job->of;
    size_t fields = of->fields, width = of->width, at = row * width;
    if (of->kind == INTERACTION_PRODUCT) {
        multiply(width, of->x + at, of->other + at, of->y + at, false);
    } else if (of->kind == INTERACTION_SQUARE) {
        of->y[row] = cpu->rows->dot(width, of->x + at, of->x + at) / 2;
    } else {
        const float *x = of->x + fields * at;
        float *y = of->y + row * interaction_pairs(fields);
        Gemm pairs = {
            fields, fields, width, {x, width, 1}, {x, 1, width}, square, .c_stride = fields};
        cpu_multiply(cpu, pairs, thread);
        for (size_t i = 0; i < fields; i++)
            for (size_t j = 0; j < i; j++)
                *y++ = square[i * fields + j];
    }
}

static void backward(const Cpu *cpu, const InteractionCall *job, size_t row, float *square,
                     int thread)
{
    const Interaction *of = &job->of;
    size_t fields = of->fields, width = of->width, at = row * width;
    if (of->kind == INTERACTION_PRODUCT) {
        multiply(width, job->y_gradients + at, of->other + at, job->x_gradients + at, job->adds);
    } else if (of->kind == INTERACTION_SQUARE) {
        const float *restrict x = of->x + at;
        float *restrict to = job->x_gradients + at, factor = job->y_gradients[row];
        for (size_t j = 0; j < width; j++)
            to[j] = factor * x[j] + (job->adds ? to[j] : 0);
    } else {
        const float *y = job->y_gradients + row * interaction_pairs(fields);
        for (size_t i = 0; i < fields; square[i * fields + i] = 0, i++)
            for (size_t j = 0; j < i; j++)
                square[i * fields + j] = square[j * fields + i] = *y++;
        Gemm sums = {fields,
                     width,
                     fields,
                     {square, fields, 1},
                     {of->x + fields * at, width, 1},
                     job->x_gradients + fields * at,
                     width,
                     .accumulate = job->adds};
        cpu_multiply(cpu, sums, thread);
    }
}

/* Each thread's share of the scratch memory holds a matrix of fields by fields. */
static void run_rows(const Cpu *cpu, const void *arguments, size_t first, size_t end, int thread)
{
    const InteractionCall *call = arguments;
    size_t share = cpu->scratch_floats / (size_t)thread_pool_size(cpu->pool);
    for (size_t row = first; row < end; row++)
        (call->y_gradients ? backward : forward)(cpu, call, row,
                                                 cpu->scratch + (size_t)thread * share, thread);
}

static size_t output_width(const Interaction *of)
{
    if (of->kind == INTERACTION_PAIRS)
        return interaction_pairs(of->fields);
    return of->kind == INTERACTION_PRODUCT ? of->width : 1;
}

void cpu_interaction_backward(Device *device, const Interaction *of, const float *y_gradients,
                              float *x_gradients, bool adds)
{
    Cpu *cpu = (Cpu *)device;
    InteractionCall call = {*of, y_gradients, x_gradients, adds};
    size_t square = of->fields * of->fields, inputs = of->fields * of->width;
    cpu_scratch(cpu, square * (size_t)thread_pool_size(cpu->pool));
    queue_submit(cpu->queue,
                 &(Operation){CALLS(run_rows, call), .items = of->rows,
                              .work = of->rows * square * of->width,
                              .accesses = {READS_ROWS(of->x, inputs), READS_ROWS(of->other, inputs),
                                           READS_ROWS(y_gradients, output_width(of)),
                                           y_gradients ? WRITES_ROWS(x_gradients, inputs)
                                                       : WRITES_ROWS(of->y, output_width(of))}});
}

void cpu_interaction_forward(Device *device, const Interaction *of)
{
    cpu_interaction_backward(device, of, NULL, NULL, false);
}
