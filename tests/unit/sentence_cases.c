/* The cases of test_kernels for the operations of sentences.h. */
#include "tests/unit/mirrored.h"

#include "pipeline/base/memory.h"

static const size_t WIDTHS[] = {1, 7, 33, 70};

static double *doubles(size_t count)
{
    return zeros(count, sizeof(double));
}

/* The factor of a token, in a sequence that pools those from `first` to before `end`. */
static double token_factor(PoolingMode mode, const float *column, size_t width, size_t first,
                           size_t end, size_t token)
{
    size_t best = first;
    double positions = 0;
    for (size_t i = first; i < end; i++) {
        best = column[i * width] > column[best * width] ? i : best;
        positions += (double)i + 1;
    }
    switch (mode) {
    case POOLING_FIRST: return token == first;
    case POOLING_LAST: return token + 1 == end;
    case POOLING_MAX: return token == best;
    case POOLING_MEAN: return 1 / (double)(end - first);
    case POOLING_ROOT_MEAN: return 1 / sqrt((double)(end - first));
    default: return (double)(token + 1) / positions;
    }
}

/* Some sequences are empty, some skip all their tokens, and rows of no sequence follow the last. */
static void check_pooling(PoolingMode mode, size_t sequences, size_t width)
{
    uint32_t *offsets = zeros(sequences + 1, 4), *skipped = zeros(sequences, 4);
    for (size_t i = 0; i < sequences; i++) {
        offsets[i + 1] = offsets[i] + draw_below(9);
        skipped[i] = i % 2 ? draw_below(4) : 0;
    }
    size_t floats = (offsets[sequences] + 2) * width;
    float *x = activations(floats), *dx = activations(floats), *y = randoms(sequences * width),
          *dy = randoms(sequences * width);
    double *pooled = doubles(sequences * width), *by_x = doubles(floats);
    for (size_t at = 0; at < sequences * width; at++) {
        size_t i = at / width, start = offsets[i] * width + at % width,
               end = offsets[i + 1] - offsets[i];
        for (size_t token = skipped[i]; token < end; token++) {
            double factor = token_factor(mode, x + start, width, skipped[i], end, token);
            pooled[at] += factor * x[start + token * width];
            by_x[start + token * width] = factor * dy[at];
        }
    }
    TokenPooling pooling = {
        mode,         sequences,    width,    on_device(offsets), on_device(skipped),
        on_device(x), on_device(y), is_16_bit};
    device->pooling_forward(device, &pooling);
    device->pooling_backward(device, &pooling, on_device(dy), on_device(dx));
    check_all(y, pooled, sequences * width, false, 2e-6);
    check_all(dx, by_x, floats, true, 1e-6 + 2 * activation_tolerance());
    release_all();
}

static void test_pooling(void **state)
{
    (void)state;
    for (size_t narrow = 0; narrow <= device->uses[OPTIMIZATION_16_BIT_ACTIVATIONS]; narrow++) {
        is_16_bit = narrow;
        for (PoolingMode mode = 0; mode < POOLING_MODES; mode++)
            for (size_t i = 0; i < COUNT_OF(WIDTHS); i++)
                check_pooling(mode, 5 * i, WIDTHS[i]);
    }
    is_16_bit = false;
}

static double dot(size_t width, const float *a, const float *b)
{
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* The last row is zero, and so is its gradient in y. */
static void check_unit_rows(size_t rows, size_t width)
{
    float *x = randoms(rows * width), *y = randoms(rows * width), *dy = randoms(rows * width),
          *dx = randoms(rows * width);
    double *unit = doubles(rows * width), *by_x = doubles(rows * width);
    for (size_t i = 0; i < rows * width; i++) {
        x[i] = i / width + 1 < rows ? x[i] + copysignf(0.5F, x[i]) : 0;
        dy[i] = i / width + 1 < rows ? dy[i] : 0;
    }
    for (size_t i = 0; i + width < rows * width; i++) {
        size_t start = i / width * width;
        double length = sqrt(dot(width, x + start, x + start));
        unit[i] = x[i] / length;
        by_x[i] = (dy[i] - unit[i] * dot(width, x + start, dy + start) / length) / length;
    }
    UnitRows job = {rows, width, on_device(x), on_device(y)};
    device->unit_rows_forward(device, &job);
    device->unit_rows_backward(device, &job, on_device(dy), on_device(dx));
    check_all(y, unit, rows * width, false, 1e-6);
    check_all(dx, by_x, rows * width, false, 2e-6);
    release_all();
}

static void test_unit_rows(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(WIDTHS); i++) {
        check_unit_rows(0, WIDTHS[i]);
        check_unit_rows(11, WIDTHS[i]);
    }
    check_unit_rows(3, 4099);
}

typedef struct PairTruth {
    double weight, loss, correct;
    double *slopes; /* of the loss, by each similarity */
} PairTruth;

static PairTruth find_truth(const PairLoss *host)
{
    size_t pairs = host->pairs, width = host->width;
    PairTruth truth = {.slopes = doubles(pairs)};
    double *s = doubles(pairs), sum = 1, compared = 0, ordered = 0;
    for (size_t i = 0; i < pairs; i++) {
        s[i] = host->scale * dot(width, host->x + 2 * i * width, host->x + (2 * i + 1) * width);
        truth.weight += host->weights[i];
    }
    for (size_t at = 0; at < pairs * pairs; at++) {
        size_t i = at / pairs, j = at % pairs;
        double weight = host->scores[i] < host->scores[j] ? host->weights[i] * host->weights[j] : 0;
        double term = weight * exp(s[i] - s[j]);
        sum += term;
        truth.slopes[i] += term;
        truth.slopes[j] -= term;
        compared += weight;
        ordered += s[i] < s[j] ? weight : 0;
    }
    truth.correct = truth.weight * (compared > 0 ? ordered / compared : 1);
    truth.loss = host->is_cosent ? truth.weight * log(sum) : 0;
    for (size_t i = 0; i < pairs; i++) {
        double error = s[i] - host->scores[i];
        truth.loss += host->is_cosent ? 0 : host->weights[i] * error * error;
        truth.slopes[i] =
            host->is_cosent ? truth.weight * truth.slopes[i] / sum : 2 * host->weights[i] * error;
    }
    return truth;
}

static void check_pair_loss(size_t pairs, size_t width, bool is_cosent, float scale)
{
    float *x = randoms(2 * pairs * width), *dx = randoms(2 * pairs * width),
          *scores = randoms(pairs), *weights = randoms(pairs);
    for (size_t i = 0; i < pairs; i++) {
        scores[i] = roundf(3 * scores[i]);
        weights[i] = i % 7 == 5 ? 0 : weights[i] + 1.5F;
    }
    PairLoss loss = {pairs, width, is_cosent, x, scores, weights, .scale = scale};
    PairTruth truth = find_truth(&loss);
    double *by_x = doubles(2 * pairs * width), largest = 0;
    for (size_t i = 0; i < 2 * pairs * width; i++) {
        by_x[i] =
            0.5 * scale * truth.slopes[i / width / 2] * x[(i / width ^ 1) * width + i % width];
        largest = fmax(largest, fabs(by_x[i]));
    }
    MetricAccumulator *totals = zeros(1, sizeof *totals);
    loss.x = on_device(x);
    loss.scores = on_device(scores);
    loss.weights = on_device(weights);
    loss.step = step_on_device((StepDescriptor){.weight_factor = 0.5F});
    loss.accumulator = on_device(totals);
    device->pair_loss(device, &loss);
    loss.gradients = on_device(dx);
    device->pair_loss(device, &loss);
    check_all(dx, by_x, 2 * pairs * width, false, 1e-4 * largest + 1e-6);
    totals = downloaded(totals);
    assert_near(totals->weight, 2 * truth.weight, 1e-5 * truth.weight);
    assert_near(totals->loss, 2 * truth.loss, 1e-5 * truth.loss + 1e-5);
    assert_near(totals->correct, 2 * truth.correct, 1e-4 * truth.weight);
    release_all();
}

/* With the larger scale, CoSENT's exponentials are beyond the range of a float. */
static void test_pair_loss(void **state)
{
    (void)state;
    static const size_t PAIRS[] = {0, 1, 40, 9};
    for (size_t i = 0; i < COUNT_OF(WIDTHS); i++) {
        check_pair_loss(PAIRS[i], WIDTHS[i], false, 1);
        check_pair_loss(PAIRS[i], WIDTHS[i], true, 0.5F);
        check_pair_loss(PAIRS[i], WIDTHS[i], true, 20);
    }
}

int run_sentence_cases(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_pooling),
                                       cmocka_unit_test(test_unit_rows),
                                       cmocka_unit_test(test_pair_loss)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
