/* Times a linear layer's three GEMMs on one thread, with our kernel and with OpenBLAS alternately.
 *
 *   gemm ROWS INPUTS OUTPUTS
 *
 * Prints the best GFLOP/s of ours, of OpenBLAS, and of ours between two ReLUs, where half of the
 * terms are zeros and still count. Ours also does the bias, the activation and their gradients. */
#include "kernels/cpu/blas.h"
#include "kernels/devices.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <stdio.h>
#include <stdlib.h>

enum { TURNS = 40 };

static float *randoms(size_t count)
{
    float *values = memory_allocate(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_unit(random_at(count, i)) - 0.5F;
    return values;
}

static float *rectified(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = MAXIMUM(values[i], 0);
    return values;
}

static double time_ours(Device *cpu, const Linear *layer, const LinearGradients *gradients)
{
    double start = clock_seconds();
    cpu->linear_forward(cpu, layer);
    cpu->linear_backward(cpu, layer, gradients);
    return clock_seconds() - start;
}

static void by_blas(const Linear *layer, const LinearGradients *gradients)
{
    size_t rows = layer->rows, inputs = layer->inputs, outputs = layer->outputs;
    blas_multiply(&(Gemm){rows,
                          outputs,
                          inputs,
                          {layer->x, inputs, 1},
                          {layer->weight, 1, inputs},
                          layer->y,
                          .c_stride = outputs});
    blas_multiply(&(Gemm){rows,
                          inputs,
                          outputs,
                          {gradients->y, outputs, 1},
                          {layer->weight, inputs, 1},
                          gradients->x,
                          .c_stride = inputs});
    blas_multiply(&(Gemm){outputs,
                          inputs,
                          rows,
                          {gradients->y, 1, outputs},
                          {layer->x, inputs, 1},
                          gradients->weight,
                          .c_stride = inputs});
}

int main(int count, char **words)
{
    Devices devices;
    Error error;
    if (count != 4 || !blas_is_available() || !devices_open_single(&devices, &error))
        return fputs("usage: gemm ROWS INPUTS OUTPUTS, with OpenBLAS installed\n", stderr), 2;
    size_t rows = strtoul(words[1], NULL, 10), inputs = strtoul(words[2], NULL, 10),
           outputs = strtoul(words[3], NULL, 10);
    Linear layer = {rows,
                    inputs,
                    outputs,
                    ACTIVATION_NONE,
                    randoms(rows * inputs),
                    randoms(outputs * inputs),
                    randoms(outputs),
                    .y = randoms(rows * outputs)};
    Linear sparse = layer;
    sparse.activation = ACTIVATION_RELU;
    sparse.x = rectified(randoms(rows * inputs), rows * inputs);
    sparse.is_x_sparse = true;
    LinearGradients gradients = {randoms(rows * outputs),
                                 randoms(rows * inputs),
                                 randoms(outputs * inputs),
                                 randoms(outputs),
                                 false,
                                 false};
    double work = 6e-9 * (double)(rows * inputs * outputs), ours = 0, theirs = 0, between_relus = 0;
    for (int turn = 0; turn < TURNS; turn++) {
        double dense_seconds = time_ours(devices.host, &layer, &gradients);
        double sparse_seconds = time_ours(devices.host, &sparse, &gradients);
        double start = clock_seconds();
        by_blas(&layer, &gradients);
        double blas_seconds = clock_seconds() - start;
        ours = MAXIMUM(ours, work / dense_seconds);
        theirs = MAXIMUM(theirs, work / blas_seconds);
        between_relus = MAXIMUM(between_relus, work / sparse_seconds);
    }
    printf("%.1f %.1f %.1f\n", ours, theirs, between_relus);
    return 0;
}
