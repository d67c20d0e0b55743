/* The arguments of the operations on weights: the optimiser's updates, and a table's rows. device.h
 * includes this file, and its rules apply. */
#pragma once

/* With g the gradient, and s and t a weight's state, which starts at zero:
 *
 *   sgd      w -= rate g
 *   adagrad  s += g g;  w -= rate g / sqrt(1 + s)
 *   adam     s = beta1 s + (1 - beta1) g;  t = beta2 t + (1 - beta2) g g;
 *            w -= rate (s / correction1) / (sqrt(t / correction2) + epsilon)
 *   ftrl     FTRL-Proximal with alpha = rate, beta = 1, l1, and l2 = decay; s is n and t is z.
 *            While w is not 0, z is derived from w, so that first weights and a changed rate
 *            move nothing. A rate of 0 changes nothing.
 *
 * All but ftrl first shrink the weight: w -= rate decay w. */
typedef enum UpdateRule { RULE_SGD, RULE_ADAGRAD, RULE_FTRL, RULE_ADAM } UpdateRule;
typedef struct Update {
    UpdateRule rule;
    const StepRates *rates; /* within a StepDescriptor: rate, epsilon and the corrections */
    float rate_factor;      /* multiplies that rate */
    float decay, l1, beta1, beta2;
    const LossScale *loss_scale; /* if set and it has overflowed, nothing is updated */

    /* If set, `update` scales the gradients down so that the root of this sum is at most `clip`. */
    const double *squares;
    float clip;
    float l2; /* this times the weight is added to its gradient */
} Update;

/* How many floats of state a rule keeps for each weight. */
static inline size_t rule_states(UpdateRule rule)
{
    return rule == RULE_SGD ? 0 : rule == RULE_ADAGRAD ? 1 : 2;
}

/* A range of weights within selected rows of a table. In each row the optimiser's state follows the
 * weights: `width` floats of s, then `width` floats of t, if the rule has them. */
typedef struct Rows {
    float *table;
    size_t row_floats, offset, width; /* row r's weights start at table + r * row_floats + offset */
    size_t count;
    const uint32_t *numbers; /* [count], all different, or NO_ROW: read as zeros, never updated */
    size_t stride;           /* of the compact copy and of its gradient; at least `width` */
} Rows;

/* One of many dense tensors that an operation takes at once. The last four members take the place
 * of those of the Update. The arrays are aligned to 16 bytes. */
typedef struct WeightTensor {
    float *weights, *state;
    const float *gradients;
    void *rounded; /* room for the weights in 16 bits */
    size_t count;
    size_t first_chunk; /* each tensor before this one takes a whole number of chunks */
    float rate_factor, decay, l1, l2;
} WeightTensor;

enum { WEIGHT_CHUNK = 4096 };
typedef struct WeightList {
    const WeightTensor *tensors; /* none of them is empty */
    size_t count, chunks;
} WeightList;

/* One kind of weights within a row. A new one is center +- radius, by the seed and its key. */
enum { ROW_SEGMENTS = 2 };
typedef struct Segment {
    size_t offset, width;
    float center, radius;
} Segment;

/* Gives a batch's rows the floats that its step starts from. Row i's source is one of these:
 *
 *   ROW_IS_NEW      its first weights are drawn from keys[i], and its other floats are zeros
 *   ROW_IS_CURRENT  row i of `sent`; with no `sent`, the row stays as it is
 *   any other       that row of `previous` */
#define ROW_IS_CURRENT UINT32_MAX
#define ROW_IS_NEW (UINT32_MAX - 1)
typedef struct RowSources {
    const uint32_t *sources;
    const uint64_t *keys;
    const float *sent, *previous; /* whole rows, with no gaps */
    Segment segments[ROW_SEGMENTS];
    uint64_t seed;
} RowSources;
