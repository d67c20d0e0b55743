/* The functions that launch the plugin's kernels. Each queues work on the stream and returns. The
 * operations are those of device.h, and any count may be zero. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/device.h"

/* y = activation(y + bias), or activation(bias) if the layer has no inputs. */
void launch_finish_linear(cudaStream_t stream, const Linear *linear);

/* Applies the activation's derivative to gradients->y, and sums that for the bias. `partials` is
 * room for linear_partials() floats. */
void launch_begin_linear_backward(cudaStream_t stream, const Linear *linear,
                                  const LinearGradients *gradients, float *partials);
size_t linear_partials(const Linear *linear);

/* Rounds up to three matrices to 16 bits. Each row is padded with zeros to `stride`, which is
 * even. */
enum { MOST_ROUNDED = 3 };
typedef struct Rounding {
    bool to_bfloat;
    size_t count;
    struct {
        const float *from;
        uint16_t *to;
        size_t rows, columns, stride;
    } matrices[MOST_ROUNDED];
} Rounding;
void launch_round_to_16_bits(cudaStream_t stream, const Rounding *rounding);

void launch_interaction_forward(cudaStream_t stream, const Interaction *of);
void launch_interaction_backward(cudaStream_t stream, const Interaction *of,
                                 const float *y_gradients, float *x_gradients, bool adds);
void launch_copy_columns(cudaStream_t stream, const Columns *columns);
void launch_standardize(cudaStream_t stream, const Standardize *standardize);
void launch_logistic_loss(cudaStream_t stream, const Logistic *logistic);

void launch_bags_forward(cudaStream_t stream, const Bags *bags);
void launch_bags_backward(cudaStream_t stream, const Bags *bags, const float *y_gradients,
                          float *vector_gradients);
void launch_rows_gather(cudaStream_t stream, const Rows *rows, float *compact);
void launch_rows_scatter(cudaStream_t stream, const Rows *rows, const float *compact);

void launch_gather_forward(cudaStream_t stream, const Gather *gather);
void launch_gather_backward(cudaStream_t stream, const Gather *gather, const float *y_gradients,
                            float *table_gradients);
void launch_norm_forward(cudaStream_t stream, const Norm *norm);
void launch_norm_backward(cudaStream_t stream, const Norm *norm, const NormGradients *gradients,
                          float *partials);
size_t norm_partials(const Norm *norm);
void launch_attention_forward(cudaStream_t stream, const Attention *job);
void launch_attention_backward(cudaStream_t stream, const Attention *job,
                               const AttentionGradients *gradients, float *shifts);
void launch_softmax_loss(cudaStream_t stream, const Softmax *softmax, float *partials);
size_t softmax_partials(const Softmax *softmax);

enum { SQUARES_PARTIALS = 1024 };
void launch_sum_squares(cudaStream_t stream, size_t count, const float *x, double *sum,
                        double *partials);

void launch_update(cudaStream_t stream, const Update *update, size_t count, float *weights,
                   float *state, const float *gradients);
void launch_rows_update(cudaStream_t stream, const Update *update, const Rows *rows,
                        const float *gradients);
void launch_unscale(cudaStream_t stream, LossScale *scale, size_t count, float *gradients);
void launch_rescale(cudaStream_t stream, LossScale *scale);

#ifdef __cplusplus
}
#endif
