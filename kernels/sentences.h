/* The arguments of the operations on sentence embeddings. device.h includes this file, and its
 * rules apply. */
#pragma once

/* The modes of sentence-transformers, in the order in which it concatenates them. */
typedef enum PoolingMode {
    POOLING_FIRST,
    POOLING_MAX,
    POOLING_MEAN,
    POOLING_ROOT_MEAN,     /* the sum over the square root of the count */
    POOLING_WEIGHTED_MEAN, /* a token's weight is its position in the sequence, from 1 */
    POOLING_LAST,
    POOLING_MODES
} PoolingMode;

/* y[i] combines the rows of sequence i, leaving out its first skipped[i]. It is zero if no row is
 * left. The backward pass adds to the gradients of x. Of equal maxima, the first gets the gradient.
 */
typedef struct TokenPooling {
    PoolingMode mode;
    size_t sequences, width;
    const uint32_t *offsets; /* [sequences + 1] */
    const uint32_t *skipped; /* [sequences], or NULL for zeros */
    const float *x;
    float *y; /* [sequences][width], always fp32 */
    bool is_x_16_bit;
} TokenPooling;

/* y[row] = x[row] / max(the length of x[row], 1e-12). The backward pass overwrites the gradients of
 * x. */
typedef struct UnitRows {
    size_t rows, width;
    const float *x;
    float *y;
} UnitRows;

/* The loss of pairs of vectors that have scores. s[i] is `scale` times the dot product of rows 2i
 * and 2i + 1 of x, w[i] is the pair's weight, and W is the sum of the weights.
 *
 *   squared error   the sum of w[i] (s[i] - scores[i])^2
 *   CoSENT          W log(1 + the sum of w[i] w[j] exp(s[i] - s[j]) where scores[i] < scores[j])
 *
 * The accumulator's `correct` gets W times the share of those (i, j) with s[i] < s[j]. `step`,
 * `loss_scale` and `accumulator` are as in Softmax. */
typedef struct PairLoss {
    size_t pairs, width;
    bool is_cosent;
    const float *x, *scores, *weights;
    float scale;
    const StepDescriptor *step;
    const LossScale *loss_scale;
    float *gradients; /* like x, and overwritten; may be NULL */
    MetricAccumulator *accumulator;
} PairLoss;
