/* The arguments of the text models' operations. device.h includes this file, and its rules apply. A
 * batch is packed: the rows of its sequences follow one another. On a GPU, empty sequences and rows
 * of no sequence may follow those, to fill a bucket. Such rows get results and gradients of zero.
 */
#pragma once

/* Whether an element is kept is a function of the step's seed, the site, its row's key and its
 * column. So a backward or recomputed pass, or another device, drops the same elements. A zeroed
 * Dropout changes nothing. */
typedef struct Dropout {
    uint32_t site;      /* a different number for each place in the network that has dropout */
    uint32_t threshold; /* an element is dropped with the probability threshold / 2^32 */
    float scale;        /* multiplies the elements that are kept */

    /* Both are needed only with a threshold. */
    const uint32_t *row_keys;
    const StepDescriptor *step;
} Dropout;

/* y[i] = scale * table[numbers[i]], or += if `accumulate`. NO_ROW reads as zeros. */
typedef struct Gather {
    size_t count, width;
    const uint32_t *numbers;
    /* For the backward pass: the positions from 0 to count, sorted by number and then by position.
     * It may be NULL if no number repeats. */
    const uint32_t *order;
    float scale;
    bool accumulate;
    const float *table;
    float *y;
    bool is_table_16_bit, is_y_16_bit;
} Gather;

/* y = layer_norm(residual + dropout(x)). The residual and the bias may be NULL. With no gain there
 * is no norm, and then y may be x. */
typedef struct Norm {
    size_t rows, width;
    const float *x, *residual;
    Dropout dropout;
    const float *gain, *bias;
    float epsilon;
    float *y;

    /* Outputs for the backward pass, or NULL. `normed` is y before the gain and bias, and may be
     * the same memory as x. `inverses` is 1 / each row's standard deviation. */
    float *normed, *inverses;

    bool is_16_bit; /* x, residual, y and normed */
} Norm;

/* Each gradient that is not NULL is overwritten, or added to if its flag says so. */
typedef struct NormGradients {
    const float *y;
    float *x, *residual, *gain, *bias;
    bool adds_x, adds_residual, adds_weights;
} NormGradients;

/* The rows of one sequence: its first query and their count, and its first key and their count. For
 * causal masks and relative positions, the queries are aligned with the last keys. The last
 * `padding` queries and keys are padding: no real query attends to those keys, and those queries
 * give every key a score of 0. */
typedef struct SequenceSpan {
    uint32_t query, queries, key, keys, padding;
} SequenceSpan;

/* For each sequence and head, y = dropout(softmax(scale * scores)) v. The score of query i and key
 * j is q[i].k[j], and with `r` also relative_q[i].r[origin - distance], where the distance is how
 * far the key lies before the query. All matrices are heads * head_size wide. The scores are never
 * stored whole: the backward pass recomputes them. */
enum { WIDEST_HEAD = 64 };  /* the largest head_size that CUDA takes */
enum { BIAS_BUCKETS = 32 }; /* of distances, as arithmetic_bias_bucket gives them */
typedef struct Attention {
    size_t sequences, heads, head_size;
    size_t queries;                 /* the rows of q */
    size_t most_queries, most_keys; /* at least those of any one sequence */
    const SequenceSpan *spans;      /* sequences may share keys only if there is no backward pass */
    const float *q, *k, *v;
    bool is_causal;
    float scale;
    Dropout dropout; /* with one row key for each query */

    const float *relative_q, *r;
    size_t r_rows, origin;

    float *y;
    float *log_sums; /* [queries][heads] */

    size_t keys;    /* the rows of k and v */
    bool is_16_bit; /* all but log_sums and the bias */

    /* For these two, query i stands at the place of key i. Neither goes with a causal mask, with
     * `r` or with padding, and no sequence may have more queries than keys. */
    uint32_t window;   /* if not 0, a query attends only to keys at most this far from it */
    const float *bias; /* NULL, or [BIAS_BUCKETS][heads]: is added to the scaled scores */
} Attention;

/* The first five gradients are overwritten. Those of relative_q and r are needed only with `r`. */
typedef struct AttentionGradients {
    const float *y;
    float *q, *k, *v, *relative_q, *r;
    float *bias; /* may be NULL */
    bool adds_bias;
} AttentionGradients;

/* Splits each row of `fused` into a query, a key and a value, and applies rotary positions to the
 * first two: in each head, elements i and i + head_size / 2 are rotated as a pair by the position's
 * angle i. With `is_backward` the four matrices are gradients, and `fused` is the one written. */
typedef struct Rotary {
    size_t rows, heads, head_size;
    const uint32_t *positions; /* [rows]; NO_ROW gives zeros */
    const float *angles;       /* [positions][head_size]: the cosines, and then the sines */
    float *fused;              /* [rows][3][heads][head_size] */
    float *q, *k, *v;
    bool is_backward;
    bool is_16_bit; /* all but the angles */
} Rotary;

/* A gated linear unit: y = activation(the first half of x's row) * its second half. */
typedef struct Gate {
    size_t rows, width;    /* of y */
    Activation activation; /* ReLU or GELU */
    const float *x;
    float *y;
    bool is_16_bit;
} Gate;

/* Cross-entropy of softmax(logits), with a share `smoothing` of each label spread over all classes.
 *
 * The logits are [rows][classes]. With `offsets` they are instead [tokens][ways], and the classes
 * of row r are column r % ways of the tokens from offsets[r / ways] to offsets[r / ways + 1]. */
typedef struct Softmax {
    size_t rows, classes, ways;
    const uint32_t *offsets;
    const float *logits;
    const uint32_t *labels; /* NULL if only log_sums are wanted */
    const float *weights;   /* NULL if all are 1 */
    float smoothing, scale;
    const StepDescriptor *step;  /* if set, its weight_factor multiplies `scale` */
    const LossScale *loss_scale; /* if set, it multiplies `scale` too */

    /* Each may be NULL. */
    float *gradients;               /* laid out like the logits, which they may replace */
    float *log_sums;                /* [rows] */
    MetricAccumulator *accumulator; /* only its weight, loss and correct */

    bool is_16_bit; /* the logits */
} Softmax;

/* For beam search: each row's k best classes, by descending score and then by class. A class's
 * score is (priors[row] - log_sums[row]) + its logit. Only the classes from `first` to before
 * ends[row] count. Where they are too few, the other candidates have the score -infinity. */
typedef struct ScoredClass {
    float score;
    uint32_t index;
} ScoredClass;
typedef struct TopK {
    size_t rows, classes, first, k;
    const uint32_t *ends;
    const float *logits, *log_sums, *priors;
    ScoredClass *candidates; /* [rows][k] */
} TopK;
