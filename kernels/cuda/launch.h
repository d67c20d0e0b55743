/* The functions that launch the plugin's kernels. Each gives its kernels to the launcher. The
 * operations are those of device.h, and any count may be zero. */
#pragma once

#include "kernels/cuda/launcher.h"

#ifdef __cplusplus
extern "C" {
#endif

/* y = activation(y + bias), or activation(bias) if the layer has no inputs. */
void launch_finish_linear(Launcher *launcher, const Linear *linear);

/* Applies the activation's derivative to gradients->y, and sums that for the bias. `partials` is
 * room for linear_partials() floats. */
void launch_begin_linear_backward(Launcher *launcher, const Linear *linear,
                                  const LinearGradients *gradients, float *partials);
size_t linear_partials(const Linear *linear);

/* Rounds up to three matrices to 16 bits. Each row is padded with zeros to `stride`, which is
 * even. */
enum { MOST_ROUNDED = 3 };
typedef struct Rounding {
    const float *from;
    uint16_t *to;
    size_t rows, columns, stride;
} Rounding;
void launch_round_to_16_bits(Launcher *launcher, const Rounding matrices[MOST_ROUNDED],
                             size_t count);

void launch_interaction_forward(Launcher *launcher, const Interaction *of);
void launch_interaction_backward(Launcher *launcher, const Interaction *of,
                                 const float *y_gradients, float *x_gradients, bool adds);
void launch_weighted_sum_forward(Launcher *launcher, const WeightedSum *sum);
void launch_weighted_sum_backward(Launcher *launcher, const WeightedSum *sum,
                                  const WeightedSumGradients *gradients);
void launch_copy_columns(Launcher *launcher, const Columns *columns);
void launch_narrow_to_bf16(Launcher *launcher, size_t count, const float *from, uint16_t *to);
void launch_widen_from_bf16(Launcher *launcher, size_t count, const uint16_t *from, float *to);
void launch_standardize(Launcher *launcher, const Standardize *standardize);
void launch_logistic_loss(Launcher *launcher, const Logistic *logistic);
void launch_regression_loss(Launcher *launcher, const Regression *regression);

void launch_bags_forward(Launcher *launcher, const Bags *bags);
void launch_bags_backward(Launcher *launcher, const Bags *bags, const float *y_gradients,
                          float *vector_gradients);
void launch_bags_update(Launcher *launcher, const Bags *bags, const float *y_gradients,
                        const Update *update, const Rows *rows);
void launch_rows_load(Launcher *launcher, const Rows *rows, const RowSources *sources);
void launch_rows_gather(Launcher *launcher, const Rows *rows, float *compact);
void launch_rows_scatter(Launcher *launcher, const Rows *rows, const float *compact);

void launch_gather_forward(Launcher *launcher, const Gather *gather);
void launch_gather_backward(Launcher *launcher, const Gather *gather, const float *y_gradients,
                            float *table_gradients, float *partials);
size_t gather_partials(const Gather *gather);
void launch_norm_forward(Launcher *launcher, const Norm *norm);
void launch_norm_backward(Launcher *launcher, const Norm *norm, const NormGradients *gradients,
                          float *partials);
size_t norm_partials(const Norm *norm);
void launch_attention_forward(Launcher *launcher, const Attention *job);
void launch_attention_backward(Launcher *launcher, const Attention *job,
                               const AttentionGradients *gradients, float *partials);
size_t attention_partials(const Attention *job);

/* The same on tensor cores, for an attention that they take. */
bool tensor_cores_take(const Attention *job);
void launch_tensor_core_attention_forward(Launcher *launcher, const Attention *job);
void launch_tensor_core_attention_backward(Launcher *launcher, const Attention *job,
                                           const AttentionGradients *gradients, float *partials);

void launch_rotary(Launcher *launcher, const Rotary *job);
void launch_gate_forward(Launcher *launcher, const Gate *gate);
void launch_gate_backward(Launcher *launcher, const Gate *gate, const float *y_gradients,
                          float *x_gradients);

void launch_top_k(Launcher *launcher, const TopK *top_k);
void launch_softmax_loss(Launcher *launcher, const Softmax *softmax, float *partials);
size_t softmax_partials(const Softmax *softmax);

void launch_pooling_forward(Launcher *launcher, const TokenPooling *pooling);
void launch_pooling_backward(Launcher *launcher, const TokenPooling *pooling,
                             const float *y_gradients, float *x_gradients);
void launch_unit_rows_forward(Launcher *launcher, const UnitRows *unit);
void launch_unit_rows_backward(Launcher *launcher, const UnitRows *unit, const float *y_gradients,
                               float *x_gradients);
void launch_pair_loss(Launcher *launcher, const PairLoss *loss, float *partials);
size_t pair_loss_partials(const PairLoss *loss);

enum { SQUARES_PARTIALS = 1024 };
void launch_sum_squares(Launcher *launcher, size_t count, const float *x, double *sum,
                        double *partials);

void launch_update(Launcher *launcher, const Update *update, size_t count, float *weights,
                   float *state, const float *gradients);
void launch_update_all(Launcher *launcher, const Update *update, const WeightList *list);
void launch_round_weights(Launcher *launcher, const WeightList *list);
void launch_rows_update(Launcher *launcher, const Update *update, const Rows *rows,
                        const float *gradients);
void launch_unscale(Launcher *launcher, LossScale *scale, size_t count, float *gradients);
void launch_rescale(Launcher *launcher, LossScale *scale);

#ifdef __cplusplus
}
#endif
