/* The cases of test_kernels for the click models' other operations. */
#include "tests/unit/mirrored.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"

#include <string.h>

enum { ABSENT_VECTOR = 5 };

static void add_uses(Bags *bags, const uint32_t *indices, const uint32_t *rows)
{
    uint32_t *offsets = zeros(bags->distinct + 1, 4), *uses = zeros(bags->ids, 4),
             *use_rows = zeros(bags->ids, 4), used = 0;
    for (size_t index = 0; index < bags->distinct; offsets[++index] = used)
        for (uint32_t id = 0; id < bags->ids; id++)
            if (indices[id] == index)
                use_rows[used] = rows[id], uses[used++] = id;
    bags->use_offsets = on_device(offsets);
    bags->uses = on_device(uses);
    bags->use_rows = on_device(use_rows);
}

/* The same bags, with their vectors in a table and in falling order. The gradients update the table
 * by SGD. A vector that is all zeros has no row. */
static void check_bags_in_table(Bags bags, const float *vectors, const float *y_gradients,
                                const double *sums, const double *gradients)
{
    size_t count = bags.distinct, width = bags.stride, floats = width + 3;
    float *table = randoms(count * floats), *y = randoms(bags.rows * bags.columns);
    double *changes = zeros(count * floats, sizeof *changes);
    uint32_t *numbers = zeros(count, 4);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = i == ABSENT_VECTOR ? NO_ROW : (uint32_t)(count - 1 - i);
        for (size_t j = 0; numbers[i] != NO_ROW && j < width; j++) {
            table[numbers[i] * floats + 2 + j] = vectors[i * width + j];
            changes[numbers[i] * floats + 2 + j] = -gradients[i * width + j];
        }
    }
    Rows rows = {on_device(table), floats, 2, width, count, on_device(numbers), width};
    Update update = {.rates = step_on_device((StepDescriptor){.rates[0].rate = 1})->rates,
                     .rate_factor = 1};
    bags.vectors = rows.table + rows.offset;
    bags.numbers = rows.numbers;
    bags.row_floats = floats;
    bags.y = on_device(y);
    device->bags_forward(device, &bags);
    device->bags_update(device, &bags, y_gradients, &update, &rows);
    check_all(y, sums, bags.rows * bags.columns, false, 5e-5);
    check_all(table, changes, count * floats, true, 5e-5);
}

/* With slots, one field is left out, one is narrow, and two share their columns. A vector is used
 * by two fields. */
static void check_bags(size_t rows, size_t stride, size_t longest, bool has_slots)
{
    enum { FIELDS = 5 };
    uint32_t width = (uint32_t)stride, *offsets = zeros(rows + 1, 4);
    for (size_t row = 0; row < rows; row++)
        offsets[row + 1] = offsets[row] + draw_below(longest + 1);
    size_t ids = offsets[rows], distinct = ids ? ids / 3 + 1 : 0,
           columns = has_slots ? 3 * stride + 2 : stride;
    BagSlot *slots = zeros(FIELDS, sizeof *slots);
    memcpy(slots,
           (BagSlot[]){{0, width},
                       {0, 0},
                       {width + 1, width / 2},
                       {2 * width + 1, width},
                       {2 * width + 1, width}},
           FIELDS * sizeof *slots);
    uint32_t *indices = zeros(ids, 4), *row_of = zeros(ids, 4);
    uint16_t *fields = zeros(ids, 2);
    float *values = randoms(ids), *vectors = randoms(distinct * stride),
          *y = randoms(rows * columns);
    float *dy = randoms(rows * columns), *dvectors = randoms(distinct * stride);
    double *sums = zeros(rows * columns, 8), *dsums = zeros(distinct * stride, 8);
    if (distinct > ABSENT_VECTOR)
        memset(vectors + ABSENT_VECTOR * stride, 0, stride * sizeof *vectors);
    for (uint32_t row = 0; row < rows; row++)
        for (size_t id = offsets[row]; id < offsets[row + 1]; id++) {
            row_of[id] = row;
            indices[id] = draw_below(id % 3 ? draw_below(distinct) + 1 : MINIMUM(distinct, 3));
            fields[id] = (uint16_t)((indices[id] + (id % 4 == 0)) % FIELDS);
            BagSlot slot = has_slots ? slots[fields[id]] : slots[0];
            for (size_t j = 0; j < slot.width; j++) {
                sums[row * columns + slot.column + j] +=
                    (double)values[id] * vectors[indices[id] * stride + j];
                dsums[indices[id] * stride + j] +=
                    (double)values[id] * dy[row * columns + slot.column + j];
            }
        }
    Bags bags = {rows,
                 columns,
                 ids,
                 distinct,
                 FIELDS,
                 stride,
                 on_device(offsets),
                 on_device(indices),
                 on_device(fields),
                 on_device(values),
                 has_slots ? on_device(slots) : NULL,
                 on_device(vectors),
                 .y = on_device(y)};
    add_uses(&bags, indices, row_of);
    device->bags_forward(device, &bags);
    device->bags_backward(device, &bags, on_device(dy), on_device(dvectors));
    y = downloaded(y);
    dvectors = downloaded(dvectors);
    for (size_t i = 0; i < rows * columns; i++)
        assert_near(y[i], sums[i], 5e-5);
    for (size_t i = 0; i < distinct * stride; i++)
        assert_near(dvectors[i], dsums[i], 5e-5);
    if (device->uses[OPTIMIZATION_FUSED_EMBEDDINGS])
        check_bags_in_table(bags, vectors, on_device(dy), sums, dsums);
    release_all();
}

static void test_bags(void **state)
{
    (void)state;
    static const size_t STRIDES[] = {1, 2, 7, 8, 16, 17, 33, 128};
    for (size_t i = 0; i < 2 * COUNT_OF(STRIDES); i++) {
        check_bags(0, STRIDES[i / 2], 3, i % 2);
        check_bags(1, STRIDES[i / 2], 0, i % 2);
        check_bags(3, STRIDES[i / 2], 700, i % 2);
        check_bags(67, STRIDES[i / 2], 40, i % 2);
    }
}

/* Returns how many columns y has. Adds to dx as well. */
static size_t interact_plainly(const Interaction *of, size_t row, const float *dy, double *y,
                               double *dx)
{
    size_t width = of->width, at = 0;
    const float *x = of->x + row * of->fields * width;
    for (size_t k = 0; of->kind == INTERACTION_PRODUCT && k < width; k++, at++)
        y[k] = (double)x[k] * of->other[row * width + k],
        dx[k] += (double)dy[k] * of->other[row * width + k];
    for (size_t k = 0; of->kind == INTERACTION_SQUARE && k < width; k++)
        y[0] += (double)x[k] * x[k] / 2, dx[k] += (double)dy[0] * x[k], at = 1;
    for (size_t i = 0; of->kind == INTERACTION_PAIRS && i < of->fields; i++)
        for (size_t j = 0; j < i; j++, at++)
            for (size_t k = 0; k < width; k++) {
                y[at] += (double)x[i * width + k] * x[j * width + k];
                dx[i * width + k] += (double)dy[at] * x[j * width + k];
                dx[j * width + k] += (double)dy[at] * x[i * width + k];
            }
    return at;
}

static void check_interaction(InteractionKind kind, size_t rows, size_t fields, size_t width,
                              bool adds)
{
    size_t inputs = fields * width, outputs = kind == INTERACTION_PRODUCT ? width : 1;
    if (kind == INTERACTION_PAIRS)
        outputs = interaction_pairs(fields);
    float *x = randoms(rows * inputs), *other = randoms(rows * inputs),
          *dx = randoms(rows * inputs);
    float *y = randoms(rows * outputs), *dy = randoms(rows * outputs);
    Interaction of = {kind, rows, fields, width, on_device(x), on_device(other), on_device(y)};
    device->interaction_forward(device, &of);
    device->interaction_backward(device, &of, on_device(dy), on_device(dx), adds);
    const float *found = downloaded(y), *found_dx = downloaded(dx);
    of.x = x, of.other = other;
    for (size_t row = 0; row < rows; row++) {
        double *sums = zeros(outputs, 8), *dsums = zeros(inputs, 8);
        assert_int_equal(interact_plainly(&of, row, dy + row * outputs, sums, dsums), outputs);
        for (size_t i = 0; i < outputs; i++)
            assert_near(found[row * outputs + i], sums[i], 5e-5);
        for (size_t i = 0; i < inputs; i++)
            assert_near(found_dx[row * inputs + i], dsums[i] + (adds ? dx[row * inputs + i] : 0),
                        5e-5);
    }
    release_all();
}

static void test_interactions(void **state)
{
    (void)state;
    static const size_t WIDTHS[] = {1, 7, 8, 16, 17, 70};
    for (size_t i = 0; i < 2 * COUNT_OF(WIDTHS); i++)
        for (InteractionKind kind = INTERACTION_PRODUCT; kind <= INTERACTION_PAIRS; kind++)
            check_interaction(kind, i * i % 23, kind == INTERACTION_PAIRS ? 3 * i + 1 : 1,
                              WIDTHS[i / 2], i % 2);
}

/* With `is_even` all rows have `longest` items, and otherwise up to so many. */
static void check_weighted_sum(size_t rows, size_t longest, size_t width, bool is_even, bool adds)
{
    uint32_t *offsets = zeros(rows + 1, 4);
    for (size_t row = 0; row < rows; row++)
        offsets[row + 1] = offsets[row] + (is_even ? (uint32_t)longest : draw_below(longest + 1));
    size_t items = offsets[rows];
    float *x = randoms(items * width), *scores = randoms(items), *values = randoms(items);
    float *y = randoms(rows * width), *dy = randoms(rows * width);
    float *dx = randoms(items * width), *dscores = randoms(items);
    double *sums = zeros(rows * width, 8), *dsums = zeros(items * width, 8);
    double *shares = zeros(items, 8), *dshares = zeros(items, 8);
    for (size_t row = 0; row < rows; row++) {
        double total = 0, mean = 0;
        for (size_t i = offsets[row]; i < offsets[row + 1]; i++)
            total += exp((double)scores[i]);
        for (size_t i = offsets[row]; i < offsets[row + 1]; i++) {
            shares[i] = exp((double)scores[i]) / total;
            for (size_t j = 0; j < width; j++) {
                sums[row * width + j] += shares[i] * values[i] * x[i * width + j];
                dsums[i * width + j] = shares[i] * values[i] * dy[row * width + j];
                dshares[i] += (double)values[i] * x[i * width + j] * dy[row * width + j];
            }
            mean += shares[i] * dshares[i];
        }
        for (size_t i = offsets[row]; i < offsets[row + 1]; i++)
            dshares[i] = shares[i] * (dshares[i] - mean);
    }
    WeightedSum sum = {rows,
                       items,
                       width,
                       is_even ? NULL : on_device(offsets),
                       on_device(x),
                       on_device(scores),
                       on_device(values),
                       on_device(y)};
    device->weighted_sum_forward(device, &sum);
    device->weighted_sum_backward(
        device, &sum,
        &(WeightedSumGradients){on_device(dy), on_device(dx), on_device(dscores), adds});
    check_all(y, sums, rows * width, false, 5e-5);
    check_all(dx, dsums, items * width, adds, 5e-5);
    check_all(dscores, dshares, items, false, 5e-5);
    release_all();
}

static void test_weighted_sum(void **state)
{
    (void)state;
    static const size_t WIDTHS[] = {1, 7, 16, 17, 70};
    for (size_t i = 0; i < 4 * COUNT_OF(WIDTHS); i++)
        check_weighted_sum(i * i % 23, i * 7 % 40, WIDTHS[i / 4], i % 2, i / 2 % 2);
}

static void test_copy_columns(void **state)
{
    (void)state;
    for (size_t i = 0; i < 40; i++) {
        size_t rows = i % 5 == 4 ? 3001 : i % 5 * 3, width = i / 2, from_stride = width + i % 3,
               to_stride = width + 2;
        float *from = randoms(rows * from_stride), *to = randoms(rows * to_stride);
        device->copy_columns(device,
                             &(Columns){rows, width, from_stride, to_stride, on_device(from),
                                        on_device(to), .accumulate = i % 2});
        const float *found = downloaded(to);
        for (size_t row = 0; row < rows; row++)
            for (size_t j = 0; j < width; j++)
                to[row * to_stride + j] =
                    from[row * from_stride + j] + (i % 2 ? to[row * to_stride + j] : 0);
        assert_memory_equal(found, to, rows * to_stride * sizeof *to);
        release_all();
    }
}

/* It learns from two batches, and must agree with two passes over both. Column 0 has no values. */
static void check_standardize(size_t rows, size_t columns)
{
    float *x = randoms(rows * columns), *y = randoms(rows * columns);
    double *moments = zeros(3 * columns, sizeof *moments);
    for (size_t i = 0; i < rows * columns; i++)
        x[i] = i % columns == 0 || i % 7 == 3 ? NAN : i == 1 ? 90.0F : x[i] + (float)(i % columns);
    size_t split = rows / 3;
    device->standardize(device, &(Standardize){split, columns, true, on_device(x),
                                               on_device(moments), on_device(y)});
    device->standardize(device, &(Standardize){rows - split, columns, true,
                                               (float *)on_device(x) + split * columns,
                                               on_device(moments), on_device(y)});
    device->standardize(device, &(Standardize){rows, columns, false, on_device(x),
                                               on_device(moments), on_device(y)});
    y = downloaded(y);
    for (size_t j = 0; j < columns; j++) {
        double count = 0, mean = 0, variance = 0;
        for (size_t at = j; at < rows * columns; at += columns)
            count += !isnan(x[at]), mean += isnan(x[at]) ? 0 : x[at];
        for (size_t at = j; at < rows * columns; at += columns)
            variance += isnan(x[at]) ? 0 : pow(x[at] - mean / count, 2) / count;
        for (size_t at = j; at < rows * columns; at += columns)
            assert_near(y[at],
                        isnan(x[at])
                            ? 0
                            : fmin((x[at] - mean / count) / sqrt(variance + 1e-6), STANDARD_LIMIT),
                        1e-4);
    }
    release_all();
}

static void test_standardize(void **state)
{
    (void)state;
    check_standardize(0, 3);
    check_standardize(5, 0);
    check_standardize(1, 2);
    check_standardize(30, 67);
    check_standardize(901, 13);
}

static void check_logistic(size_t rows)
{
    float *logits = randoms(rows), *labels = randoms(rows), *weights = randoms(rows),
          *gradients = randoms(rows);
    MetricAccumulator *accumulator = zeros(1, sizeof *accumulator),
                      *expected = zeros(1, sizeof *accumulator);
    for (size_t i = 0; i < rows; i++) {
        logits[i] = roundf(logits[i] * (i % 9 ? 4e3F : 1e5F)) / 1024;
        labels[i] = i % 11 == 5 ? NAN : i % 5 ? (float)(labels[i] > 0) : 0.25F;
        weights[i] = (float)(i % 4) / 2;
    }
    Logistic job = {rows,
                    on_device(logits),
                    on_device(labels),
                    on_device(weights),
                    0.5F,
                    NULL,
                    NULL,
                    on_device(gradients),
                    on_device(accumulator),
                    0,
                    false};
    device->logistic_loss(device, &job);
    job.gradients = NULL;
    device->logistic_loss(device, &job);
    gradients = downloaded(gradients);
    accumulator = downloaded(accumulator);
    for (size_t i = 0; i < rows; i++) {
        double weight = isnan(labels[i]) ? 0 : 2 * weights[i],
               label = isnan(labels[i]) ? 0 : labels[i];
        double p = 1 / (1 + exp(-(double)logits[i])), q = 1 / (1 + exp((double)logits[i]));
        size_t bin = (size_t)fmax(
            0, fmin(METRIC_BINS - 1, (logits[i] / METRIC_LOGIT_LIMIT + 1) * METRIC_BINS / 2));
        assert_near(gradients[i], weight / 4 * (p - label), 1e-6);
        expected->weight += weight;
        expected->loss -= weight * (label * log(p) + (1 - label) * log(q));
        expected->correct += (p > 0.5) == (label > 0.5) ? weight : 0;
        expected->predicted += weight * p;
        expected->actual += weight * label;
        expected->bins[0][bin] += (uint64_t)(weight * (1 - label) * METRIC_UNIT);
        expected->bins[1][bin] += (uint64_t)(weight * label * METRIC_UNIT);
    }
    assert_near(accumulator->weight, expected->weight, 0);
    assert_near(accumulator->correct, expected->correct, 0);
    assert_near(accumulator->actual, expected->actual, 0);
    assert_near(accumulator->loss, expected->loss, 1e-6 * expected->loss + 1e-6);
    assert_near(accumulator->predicted, expected->predicted, 1e-6 * expected->weight);
    assert_memory_equal(accumulator->bins, expected->bins, sizeof accumulator->bins);
    release_all();
}

static void test_logistic_loss(void **state)
{
    (void)state;
    for (size_t rows = 0; rows < 2000; rows = 2 * rows + 1)
        check_logistic(rows);
    float *logit = zeros(1, sizeof(float)), *one = zeros(1, sizeof(float));
    MetricAccumulator *accumulator = zeros(1, sizeof *accumulator);
    *logit = INFINITY;
    *one = 1;
    device->logistic_loss(device,
                          &(Logistic){1, on_device(logit), on_device(one), on_device(one), 1, NULL,
                                      NULL, NULL, on_device(accumulator), 0, false});
    assert_true(isnan(((MetricAccumulator *)downloaded(accumulator))->loss));
    release_all();
}

static void check_regression(size_t rows)
{
    float *outputs = randoms(rows), *targets = randoms(rows), *weights = randoms(rows),
          *gradients = randoms(rows);
    MetricAccumulator *accumulator = zeros(1, sizeof *accumulator);
    for (size_t i = 0; i < rows; i++) {
        targets[i] = i % 11 == 5 ? NAN : 50 + targets[i] * (i % 9 ? 30.0F : 1e5F);
        weights[i] = (float)(i % 4) / 2;
    }
    device->regression_loss(device,
                            &(Regression){rows, on_device(outputs), on_device(targets),
                                          on_device(weights), 50, 20, 0.5F, NULL, NULL,
                                          on_device(gradients), on_device(accumulator), false});
    gradients = downloaded(gradients);
    accumulator = downloaded(accumulator);
    double weight = 0, squares = 0, magnitudes = 0;
    for (size_t i = 0; i < rows; i++) {
        double error = isnan(targets[i]) ? 0 : 50 + 20.0 * outputs[i] - targets[i];
        double limited = copysign(fmin(fabs(error) / 20, REGRESSION_ERROR_LIMIT), error);
        assert_near(gradients[i], weights[i] * limited / 2, 1e-5);
        weight += isnan(targets[i]) ? 0 : weights[i];
        squares += weights[i] * error * error;
        magnitudes += weights[i] * fabs(error);
    }
    assert_near(accumulator->weight, weight, 0);
    assert_near(accumulator->loss, squares, 1e-9 * squares);
    assert_near(accumulator->absolute_error, magnitudes, 1e-9 * magnitudes);
    release_all();
}

static void test_regression_loss(void **state)
{
    (void)state;
    for (size_t rows = 0; rows < 2000; rows = 2 * rows + 1)
        check_regression(rows);
}

/* A negative, a positive, and a late positive that corrects a negative. */
static void check_late_label(float kept)
{
    float *logits = randoms(3), *labels = zeros(3, 4), *weights = zeros(3, 4),
          *gradients = randoms(3);
    MetricAccumulator *accumulator = zeros(1, sizeof *accumulator);
    for (size_t i = 0; i < 3; i++)
        logits[i] = 0.7F, labels[i] = (float)i, weights[i] = 3;
    device->logistic_loss(
        device, &(Logistic){3, on_device(logits), on_device(labels), on_device(weights), 1, NULL,
                            NULL, on_device(gradients), on_device(accumulator), kept, false});
    gradients = downloaded(gradients), accumulator = downloaded(accumulator);
    double share = kept > 0 ? kept : 1, sampled = 1 / (1 + exp(log(share) - 0.7));
    assert_near(gradients[0], 3 * share * sampled, 1e-5);
    assert_near(gradients[1], 3 * (sampled - 1), 1e-5);
    assert_near(gradients[0] + gradients[2], gradients[1], 1e-5);
    assert_near(accumulator->weight, 6, 0);
    assert_near(accumulator->actual, 6, 0);
    release_all();
}

static void test_a_late_positive_cancels_the_gradient_of_its_negative(void **state)
{
    (void)state;
    check_late_label(0);
    check_late_label(0.1F);
}

int run_click_cases(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bags),
        cmocka_unit_test(test_interactions),
        cmocka_unit_test(test_a_late_positive_cancels_the_gradient_of_its_negative),
        cmocka_unit_test(test_weighted_sum),
        cmocka_unit_test(test_regression_loss),
        cmocka_unit_test(test_copy_columns),
        cmocka_unit_test(test_standardize),
        cmocka_unit_test(test_logistic_loss)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
