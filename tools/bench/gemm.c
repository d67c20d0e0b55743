/* Times a linear layer's three GEMMs on one thread, with our kernel and with OpenBLAS alternately.
 *
 *   gemm ROWS INPUTS OUTPUTS
 *
 * Prints the best GFLOP/s of each. Ours also does the bias, the activation and their gradients. */
#include "kernels/cpu/blas.h"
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
                    ACTIVATION_RELU,
                    randoms(rows * inputs),
                    randoms(outputs * inputs),
                    randoms(outputs),
                    randoms(rows * outputs),
                    NULL};
    LinearGradients gradients = {randoms(rows * outputs),
                                 randoms(rows * inputs),
                                 randoms(outputs * inputs),
                                 randoms(outputs),
                                 false,
                                 false};
    double work = 6e-9 * (double)(rows * inputs * outputs), ours = 0, theirs = 0;
    for (int turn = 0; turn < TURNS; turn++) {
        double start = clock_seconds();
        devices.host->linear_forward(devices.host, &layer);
        devices.host->linear_backward(devices.host, &layer, &gradients);
        double middle = clock_seconds();
        by_blas(&layer, &gradients);
        double end = clock_seconds();
        ours = MAXIMUM(ours, work / (middle - start));
        theirs = MAXIMUM(theirs, work / (end - middle));
    }
    printf("%.1f %.1f\n", ours, theirs);
    return 0;
}
