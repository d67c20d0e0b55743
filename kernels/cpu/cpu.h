/* The CPU as a device: it cuts each operation into tiles, and has the pool run the kernels on
 * them. */
#pragma once

#include "kernels/cpu/int8_kernels.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/queue.h"

struct Cpu {
    Device device;
    ThreadPool *pool;
    const Kernels *kernels;
    const RowKernels *rows;
    const Int8Kernel *int8;
    float *panels; /* THREAD_SCRATCH_FLOATS for each thread */
    float *scratch;
    size_t scratch_floats;
    double operations;
    Queue *queue;
};

/* Each thread has scratch memory for a packed panel of b, followed by a transposed block of a. */
enum {
    PANEL_FLOATS = PANEL_DEPTH * PANEL_VECTORS * WIDEST_VECTOR,
    THREAD_SCRATCH_FLOATS = PANEL_FLOATS + BLOCK_ROWS * (PANEL_DEPTH + WIDEST_VECTOR)
};

/* Scratch memory that lasts for one operation. Only the thread that called the operation may call
 * this. */
void *cpu_scratch(Cpu *cpu, size_t floats);

/* Runs a whole GEMM on this thread of the pool. */
void cpu_multiply(const Cpu *cpu, Gemm gemm, int thread);

/* Applies GELU or tanh in place. The GEMM kernels apply ReLU. `derivatives` may be NULL. */
void cpu_activate(const Cpu *cpu, Activation activation, size_t count, float *y,
                  float *derivatives);

void cpu_linear_forward(Device *device, const Linear *linear);
void cpu_linear_backward(Device *device, const Linear *linear, const LinearGradients *gradients);
void cpu_bags_forward(Device *device, const Bags *bags);
void cpu_bags_backward(Device *device, const Bags *bags, const float *y_gradients,
                       float *vector_gradients);
void cpu_copy_columns(Device *device, const Columns *columns);
void cpu_standardize(Device *device, const Standardize *standardize);
void cpu_logistic_loss(Device *device, const Logistic *logistic);
void cpu_regression_loss(Device *device, const Regression *regression);
void cpu_update(Device *device, const Update *update, size_t count, float *weights, float *state,
                const float *gradients);
void cpu_rows_gather(Device *device, const Rows *rows, float *compact);
void cpu_rows_scatter(Device *device, const Rows *rows, const float *compact);
void cpu_rows_update(Device *device, const Update *update, const Rows *rows,
                     const float *gradients);
void cpu_interaction_forward(Device *device, const Interaction *of);
void cpu_interaction_backward(Device *device, const Interaction *of, const float *y_gradients,
                              float *x_gradients, bool adds);
void cpu_weighted_sum_forward(Device *device, const WeightedSum *sum);
void cpu_weighted_sum_backward(Device *device, const WeightedSum *sum,
                               const WeightedSumGradients *gradients);
void cpu_gather_forward(Device *device, const Gather *gather);
void cpu_gather_backward(Device *device, const Gather *gather, const float *y_gradients,
                         float *table_gradients);
void cpu_norm_forward(Device *device, const Norm *norm);
void cpu_norm_backward(Device *device, const Norm *norm, const NormGradients *gradients);
void cpu_attention_forward(Device *device, const Attention *attention);
void cpu_attention_backward(Device *device, const Attention *attention,
                            const AttentionGradients *gradients);
void cpu_rotary(Device *device, const Rotary *rotary);
void cpu_gate_forward(Device *device, const Gate *gate);
void cpu_gate_backward(Device *device, const Gate *gate, const float *y_gradients,
                       float *x_gradients);
void cpu_softmax_loss(Device *device, const Softmax *softmax);
void cpu_top_k(Device *device, const TopK *top_k);
void cpu_pooling_forward(Device *device, const TokenPooling *pooling);
void cpu_pooling_backward(Device *device, const TokenPooling *pooling, const float *y_gradients,
                          float *x_gradients);
void cpu_unit_rows_forward(Device *device, const UnitRows *unit);
void cpu_unit_rows_backward(Device *device, const UnitRows *unit, const float *y_gradients,
                            float *x_gradients);
void cpu_pair_loss(Device *device, const PairLoss *loss);
void cpu_clear(Device *device, size_t count, float *x);
void cpu_sum_squares(Device *device, size_t count, const float *x, double *sum);
