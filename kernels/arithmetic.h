/* The formulas of device.h for one element, shared by the CPU's kernels and CUDA's. They have no
 * branch that depends on data, so that loops over them vectorise. */
#pragma once

#include "kernels/device.h"
#include "pipeline/base/random.h"

#include <math.h>
#include <string.h>

#ifndef ARITHMETIC
#define ARITHMETIC static inline __attribute__((always_inline))
#endif

ARITHMETIC size_t interaction_pairs(size_t fields)
{
    return fields * (fields - 1) / 2;
}

enum { ROOT_TWO_MANTISSA = 0x3504f3 };

ARITHMETIC uint32_t arithmetic_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* log1p of the magnitude, with the sign. It is written out so that it vectorises, and gives the
 * same bits with every C library. */
ARITHMETIC float arithmetic_signed_log1p(float x)
{
    const uint32_t half_root_two = 0x3f000000 | ROOT_TWO_MANTISSA;
    float size = fabsf(x), y = 1 + size, m;
    uint32_t shifted = arithmetic_bits(y) - half_root_two;
    uint32_t mantissa = (shifted & 0x7fffff) + half_root_two;
    memcpy(&m, &mantissa, sizeof m);
    float s = (m - 1) / (m + 1), q = s * s;
    float log_m = 2 * s * (1 + q * (1 / 3.0F + q * (1 / 5.0F + q * (1 / 7.0F + q * (1 / 9.0F)))));
    float rounded_off = (size - (y - 1)) / y; /* NaN if x is */
    return copysignf((float)(int32_t)(shifted >> 23) * 0.69314718F + (log_m + rounded_off), x);
}

/* The numbers in an Update's formulas, once its rates have been read from the step descriptor. */
typedef struct UpdateValues {
    UpdateRule rule;
    float rate, decay, l1, l2;
    float beta1, beta2, epsilon, correction1, correction2;
    float clipping; /* multiplies the gradients of a dense update */
    bool is_skipped;
} UpdateValues;

ARITHMETIC UpdateValues arithmetic_read_update(const Update *update)
{
    UpdateValues values;
    values.rule = update->rule;
    values.rate = update->rates->rate * update->rate_factor;
    values.decay = update->decay;
    values.l1 = update->l1;
    values.l2 = update->l2;
    values.beta1 = update->beta1;
    values.beta2 = update->beta2;
    values.epsilon = update->rates->epsilon;
    values.correction1 = update->rates->correction1;
    values.correction2 = update->rates->correction2;
    float norm = update->squares ? sqrtf((float)*update->squares) + 1e-6F : 0;
    values.clipping = norm > update->clip ? update->clip / norm : 1;
    values.is_skipped = (update->rule == RULE_FTRL && values.rate == 0) ||
                        (update->loss_scale && update->loss_scale->overflowed);
    return values;
}

ARITHMETIC void arithmetic_ftrl(const UpdateValues *update, float gradient, float *weight, float *n,
                                float *z)
{
    float w = *weight, before = sqrtf(*n), after = sqrtf(*n += gradient * gradient);
    float implied = -w * ((1 + before) / update->rate + update->decay) - copysignf(update->l1, w);
    float sum = (w != 0 ? implied : *z) + gradient - (after - before) / update->rate * w;
    float moved = (copysignf(update->l1, sum) - sum) / ((1 + after) / update->rate + update->decay);
    *z = sum;
    *weight = fabsf(sum) <= update->l1 ? 0 : moved;
}

/* `rule` equals update->rule. It is a separate argument so that a caller can pass a constant. Only
 * the state that the rule has is read or written. */
ARITHMETIC void arithmetic_update(UpdateRule rule, const UpdateValues *update, float gradient,
                                  float *weight, float *s, float *t)
{
    float step = gradient += update->l2 * *weight;
    if (rule == RULE_FTRL) {
        arithmetic_ftrl(update, gradient, weight, s, t);
        return;
    }
    if (rule == RULE_ADAGRAD)
        step = gradient / sqrtf(1 + (*s += gradient * gradient));
    if (rule == RULE_ADAM) {
        *s = update->beta1 * *s + (1 - update->beta1) * gradient;
        *t = update->beta2 * *t + (1 - update->beta2) * gradient * gradient;
        step = *s * (1 / update->correction1) /
               (sqrtf(*t * (1 / update->correction2)) + update->epsilon);
    }
    *weight = *weight * (1 - update->rate * update->decay) - update->rate * step;
}

/* Merges a batch's count, mean and squared deviations into column `at` of the moments. */
ARITHMETIC void arithmetic_merge_moments(double *moments, size_t columns, size_t at, double count,
                                         double mean, double squares)
{
    double before = moments[at], total = before + count, shift = mean - moments[columns + at];
    if (count == 0)
        return;
    moments[at] = total;
    moments[columns + at] += shift * count / total;
    moments[2 * columns + at] += squares + shift * shift * before * count / total;
}

ARITHMETIC float arithmetic_inverse_deviation(const double *moments, size_t columns, size_t at)
{
    return moments[at] > 0 ? (float)(1 / sqrt(moments[2 * columns + at] / moments[at] + 1e-6)) : 0;
}

ARITHMETIC float arithmetic_standardize(float x, float mean, float inverse_deviation)
{
    const float limit = STANDARD_LIMIT;
    float y = (x - mean) * inverse_deviation;
    y = y > limit ? limit : y;
    y = y < -limit ? -limit : y;
    return isnan(x) ? 0 : y;
}

/* One example's gradient, and its contribution to a MetricAccumulator. */
typedef struct LogisticResult {
    float gradient, weight, loss, correct, predicted, actual;
    uint32_t bin;
    uint64_t units[2];
} LogisticResult;

ARITHMETIC float arithmetic_mean_factor(const StepDescriptor *step, bool is_mean_by_weight)
{
    if (!step)
        return 1;
    return is_mean_by_weight ? step->weight_factor : step->example_factor;
}

ARITHMETIC float arithmetic_logistic_scale(const Logistic *logistic)
{
    float scale =
        logistic->scale * arithmetic_mean_factor(logistic->step, logistic->is_mean_by_weight);
    return scale * (logistic->loss_scale ? logistic->loss_scale->scale : 1);
}

ARITHMETIC LogisticResult arithmetic_logistic(float logit, float label, float weight, float scale,
                                              float negative_rate)
{
    const float limit = METRIC_LOGIT_LIMIT, bins = METRIC_BINS, unit = METRIC_UNIT;
    float late = label > 1 ? weight : 0;
    weight = label <= 1 ? weight : 0;
    label = label <= 1 ? label : 0;
    float tail = expf(-fabsf(logit)), probability = (logit >= 0 ? 1 : tail) / (1 + tail);
    float loss = (logit > 0 ? logit : 0) - logit * label + arithmetic_signed_log1p(tail);
    float bin = (logit + limit) * (bins / (2 * limit));
    LogisticResult result;
    result.gradient = scale * weight * (probability - label) - scale * late;
    if (negative_rate > 0) {
        float sampled = probability / (probability + negative_rate * (1 - probability));
        float up = sampled - 1, down = negative_rate * sampled;
        result.gradient = scale * (weight * (label * up + (1 - label) * down) + late * (up - down));
    }
    result.weight = weight;
    result.loss = fabsf(logit) < INFINITY ? weight * loss : NAN;
    result.correct = (logit > 0) == (label > 0.5F) ? weight : 0;
    result.predicted = weight * probability;
    result.actual = weight * label + late;
    result.bin = (uint32_t)(bin > 0 ? (bin < bins ? bin : bins - 1) : 0);
    result.units[0] = (uint64_t)llrintf(weight * (1 - label) * unit);
    result.units[1] = (uint64_t)llrintf(weight * label * unit);
    return result;
}

/* One example's gradient, and its contribution to a MetricAccumulator. */
typedef struct RegressionResult {
    float gradient;
    double weight, loss, absolute_error, predicted, actual;
} RegressionResult;

ARITHMETIC RegressionResult arithmetic_regression(const Regression *job, size_t row)
{
    const double limit = REGRESSION_ERROR_LIMIT;
    bool is_missing = isnan(job->targets[row]);
    double weight = is_missing ? 0 : job->weights[row], target = is_missing ? 0 : job->targets[row];
    double prediction = job->mean + (double)job->deviation * job->outputs[row];
    double error = prediction - target;
    float scale = job->scale * arithmetic_mean_factor(job->step, job->is_mean_by_weight) *
                  (job->loss_scale ? job->loss_scale->scale : 1);
    RegressionResult result;
    result.gradient = (float)(scale * weight * fmax(-limit, fmin(error / job->deviation, limit)));
    result.weight = weight;
    result.loss = weight * error * error;
    result.absolute_error = weight * fabs(error);
    result.predicted = weight * prediction;
    result.actual = weight * target;
    return result;
}

/* The items of one row of a WeightedSum, and the terms of their softmax. */
typedef struct SummedItems {
    size_t first, end;
    float largest, total;
} SummedItems;

ARITHMETIC SummedItems arithmetic_summed_items(const WeightedSum *sum, size_t row)
{
    SummedItems items = {0, 0, -INFINITY, 0};
    items.first = sum->offsets ? sum->offsets[row] : sum->items / sum->rows * row;
    items.end = sum->offsets ? sum->offsets[row + 1] : sum->items / sum->rows * (row + 1);
    for (size_t i = items.first; i < items.end; i++)
        items.largest = fmaxf(items.largest, sum->scores[i]);
    for (size_t i = items.first; i < items.end; i++)
        items.total += expf(sum->scores[i] - items.largest);
    return items;
}

ARITHMETIC float arithmetic_item_share(const WeightedSum *sum, SummedItems items, size_t item)
{
    return expf(sum->scores[item] - items.largest) / items.total;
}

ARITHMETIC float arithmetic_item_weight(const WeightedSum *sum, SummedItems items, size_t item)
{
    return arithmetic_item_share(sum, items, item) * (sum->values ? sum->values[item] : 1);
}

ARITHMETIC float arithmetic_score_gradient(const WeightedSum *sum, const float *y_gradients,
                                           SummedItems items, size_t row, size_t item)
{
    const float *x = sum->x + item * sum->width, *y = sum->y + row * sum->width;
    float value = sum->values ? sum->values[item] : 1, gradient = 0;
    for (size_t j = 0; j < sum->width; j++)
        gradient += y_gradients[row * sum->width + j] * (value * x[j] - y[j]);
    return arithmetic_item_share(sum, items, item) * gradient;
}

/* random_at, written out because CUDA cannot call it. */
ARITHMETIC uint64_t arithmetic_random_at(uint64_t seed, uint64_t index)
{
    uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15U;
    return RANDOM_MIX(bits);
}

/* A new row's weight, from the low 16 of these random bits. */
ARITHMETIC float arithmetic_first_weight(Segment segment, uint64_t bits)
{
    return segment.center + segment.radius * 0x1p-15F * (float)(int16_t)bits;
}

/* Dropout's hash function. It is a macro so that it also works on SIMD vectors. */
#define DROPOUT_STRIDE 0x9e3779b9U
#define DROPOUT_MIX(x) \
    ((x) ^= (x) >> 16, (x) *= 0x21f0aaadU, (x) ^= (x) >> 15, (x) *= 0x735a2d97U, (x) ^= (x) >> 15)

/* The seed of this site in this step. */
ARITHMETIC uint32_t arithmetic_dropout_seed(const Dropout *dropout)
{
    if (!dropout->threshold)
        return 0;
    return (uint32_t)arithmetic_random_at(dropout->step->dropout_seed, dropout->site);
}

/* The start of a row's random numbers. Each head of an attention has its own. */
ARITHMETIC uint32_t arithmetic_seeded_stream(const Dropout *dropout, uint32_t seed, size_t row,
                                             uint32_t head)
{
    uint32_t bits =
        dropout->threshold ? dropout->row_keys[row] ^ (seed + head * DROPOUT_STRIDE) : 0;
    return DROPOUT_MIX(bits);
}

ARITHMETIC uint32_t arithmetic_stream(const Dropout *dropout, size_t row, uint32_t head)
{
    return arithmetic_seeded_stream(dropout, arithmetic_dropout_seed(dropout), row, head);
}

ARITHMETIC float arithmetic_dropout_scale(const Dropout *dropout)
{
    return dropout->scale != 0 ? dropout->scale : 1;
}

/* The factor of one element: the dropout's scale if the element is kept, and otherwise 0. */
ARITHMETIC float arithmetic_dropout_factor(const Dropout *dropout, uint32_t stream, uint32_t column)
{
    uint32_t bits = stream + column * DROPOUT_STRIDE;
    return DROPOUT_MIX(bits) >= dropout->threshold ? arithmetic_dropout_scale(dropout) : 0;
}

ARITHMETIC bool arithmetic_is_padding(SequenceSpan span, uint32_t query)
{
    return query + span.padding >= span.queries;
}

/* How many keys a query attends to if there is no window. They are always the first ones. */
ARITHMETIC uint32_t arithmetic_visible_keys(SequenceSpan span, uint32_t query, bool is_causal)
{
    if (is_causal)
        return span.keys - span.queries + query + 1;
    return arithmetic_is_padding(span, query) ? span.keys : span.keys - span.padding;
}

/* The positions from `first` to before `end`. */
typedef struct Positions {
    uint32_t first, end;
} Positions;

/* Of `count` positions, those that are at most `window` from any of `from`, which is not empty. A
 * window of 0 has no limit. */
ARITHMETIC Positions arithmetic_within_window(Positions from, uint32_t window, uint32_t count)
{
    Positions within = {0, count};
    if (window && from.first > window)
        within.first = from.first - window;
    if (window && from.end + window < count)
        within.end = from.end + window;
    return within;
}

/* The keys that a query attends to. */
ARITHMETIC Positions arithmetic_attended_keys(const Attention *attention, SequenceSpan span,
                                              uint32_t query)
{
    Positions own = {query, query + 1};
    return arithmetic_within_window(own, attention->window,
                                    arithmetic_visible_keys(span, query, attention->is_causal));
}

/* The bucket of a key's distance from its query, as in T5 (Raffel et al., 2020). Keys after the
 * query have the upper half of the buckets. In each half, the distances below 8 have a bucket each,
 * and then a bucket is half an octave, which is an octave of the distance's square. */
ARITHMETIC uint32_t arithmetic_bias_bucket(uint32_t query, uint32_t key)
{
    const uint32_t exact = 8, last = BIAS_BUCKETS / 2 - 1;
    uint32_t distance = key > query ? key - query : query - key;
    uint32_t octaves = (arithmetic_bits((float)distance * (float)distance) >> 23) - 127;
    uint32_t bucket = distance < exact ? distance : octaves + 2;
    return (bucket < last ? bucket : last) + (key > query ? last + 1 : 0);
}

/* Statistics of a row of logits: their maximum, their sum, and as `total` the sum of exp(logit -
 * largest). */
typedef struct LogitStats {
    float largest, sum, total;
} LogitStats;

/* One row's metrics, and the terms of its gradient. A logit's gradient is scale * exp(logit -
 * largest) + shift. The label's logit also gets label_shift. */
typedef struct SoftmaxResult {
    float weight, loss, correct, log_sum, scale, shift, label_shift;
} SoftmaxResult;

ARITHMETIC SoftmaxResult arithmetic_softmax(const Softmax *softmax, size_t row, size_t classes,
                                            LogitStats found, float chosen)
{
    float weight = softmax->weights ? softmax->weights[row] : 1,
          spread = softmax->smoothing / (float)classes;
    float factor = softmax->scale * (softmax->step ? softmax->step->weight_factor : 1);
    float scale = weight * factor * (softmax->loss_scale ? softmax->loss_scale->scale : 1);
    SoftmaxResult result;
    result.weight = weight;
    result.log_sum = found.largest + logf(found.total);
    result.loss =
        weight * (result.log_sum - (1 - softmax->smoothing) * chosen - spread * found.sum);
    result.correct = chosen == found.largest ? weight : 0;
    result.scale = scale / found.total;
    result.shift = -scale * spread;
    result.label_shift = -scale * (1 - softmax->smoothing);
    return result;
}
