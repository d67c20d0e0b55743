/* One list of cases for every operation of every device, against plain formulas in double.
 *
 *   test_kernels                      each instruction set that this CPU has
 *   test_kernels PLUGIN [PRECISION]   a CUDA plugin, or the emulator */
#include "tests/unit/mirrored.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* Checks c[i][j] = start + the sum of a(i, k) b(k, j), each matrix given by its two strides. */
typedef struct Strided {
    const float *data;
    size_t down, across;
} Strided;

static void check_gemm(const float *c, size_t rows, size_t columns, size_t depth, Strided a,
                       Strided b, Strided start, bool relu)
{
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < columns; j++) {
            double sum = start.data ? start.data[i * start.down + j * start.across] : 0,
                   size = fabs(sum);
            for (size_t k = 0; k < depth; k++) {
                double term =
                    (double)a.data[i * a.down + k * a.across] * b.data[k * b.down + j * b.across];
                sum += term;
                size += fabs(term);
            }
            assert_near(c[i * columns + j], relu ? fmax(sum, 0) : sum,
                        gemm_tolerance * (size + 0.01));
        }
}

static void check_linear(size_t rows, size_t inputs, size_t outputs, unsigned options)
{
    bool relu = options & 1, accumulate = options & 4;
    float *x = randoms(rows * inputs), *weight = randoms(outputs * inputs),
          *bias = options & 2 ? NULL : randoms(outputs);
    float *y = randoms(rows * outputs), *dy = randoms(rows * outputs), *dx = randoms(rows * inputs);
    float *dweight = randoms(outputs * inputs), *dbias = bias ? randoms(outputs) : NULL;
    Linear linear = {rows,
                     inputs,
                     outputs,
                     relu ? ACTIVATION_RELU : ACTIVATION_NONE,
                     on_device(x),
                     on_device(weight),
                     on_device(bias),
                     on_device(y),
                     .is_x_sparse = relu};
    device->linear_forward(device, &linear);
    y = downloaded(y);
    check_gemm(y, rows, outputs, inputs, (Strided){x, inputs, 1}, (Strided){weight, 1, inputs},
               (Strided){bias, 0, 1}, relu);

    device->linear_backward(device, &linear,
                            &(LinearGradients){on_device(dy), options & 8 ? NULL : on_device(dx),
                                               on_device(dweight), on_device(dbias), accumulate,
                                               false});
    for (size_t i = 0; relu && i < rows * outputs; i++)
        dy[i] = y[i] > 0 ? dy[i] : 0;
    if (!(options & 8))
        check_gemm(downloaded(dx), rows, inputs, outputs, (Strided){dy, outputs, 1},
                   (Strided){weight, inputs, 1}, (Strided){accumulate ? dx : NULL, inputs, 1},
                   false);
    check_gemm(downloaded(dweight), outputs, inputs, rows, (Strided){dy, 1, outputs},
               (Strided){x, inputs, 1}, (Strided){0}, false);
    if (bias)
        check_gemm(downloaded(dbias), 1, outputs, rows, (Strided){&(float){1}, 0, 0},
                   (Strided){dy, outputs, 1}, (Strided){0}, false);
    release_all();
}

static void test_linear(void **state)
{
    (void)state;
    static const size_t SIZES[] = {0, 1, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 48, 49, 65};
    static const size_t LARGE[][3] = {{256, 221, 128}, {131, 64, 1}, {5, 1100, 20},  {700, 13, 35},
                                      {3, 1030, 1025}, {1, 40, 33},  {531, 263, 270}};
    for (unsigned i = 0; i < 300; i++) {
        size_t rows = SIZES[i % COUNT_OF(SIZES)], inputs = SIZES[draw_below(COUNT_OF(SIZES))];
        check_linear(rows, inputs, SIZES[draw_below(COUNT_OF(SIZES))], i);
    }
    for (unsigned i = 0; i < COUNT_OF(LARGE); i++)
        check_linear(LARGE[i][0], LARGE[i][1], LARGE[i][2], i % 2 * 4 + 1);
}

static float *copy_of(const float *values, size_t count)
{
    return memcpy(randoms(count), values, count * sizeof *values);
}

static void check_equal(const float *a, const float *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_true(a[i] == b[i] || (isnan(a[i]) && isnan(b[i])));
}

/* The layer with the zeros left out must give the sums of the same layer with all its terms. */
static void check_sparse_linear(size_t rows, size_t inputs, size_t outputs, unsigned options)
{
    size_t tenths_kept = options % 11;
    float *x = randoms(rows * inputs), *weight = randoms(outputs * inputs);
    for (size_t i = 0; i < rows * inputs; i++)
        x[i] = draw_below(10) < tenths_kept ? x[i] : 0;
    if (options % 7 == 0)
        x[rows * inputs - 1] = NAN;
    Linear dense = {rows,
                    inputs,
                    outputs,
                    options & 1 ? ACTIVATION_RELU : ACTIVATION_NONE,
                    x,
                    weight,
                    options & 2 ? NULL : randoms(outputs),
                    .y = randoms(rows * outputs)};
    Linear sparse = dense;
    sparse.y = randoms(rows * outputs);
    sparse.is_x_sparse = true;
    device->linear_forward(device, &dense);
    device->linear_forward(device, &sparse);
    check_equal(sparse.y, dense.y, rows * outputs);

    x[rows * inputs - 1] = 1;
    LinearGradients all = {randoms(rows * outputs),
                           randoms(rows * inputs),
                           randoms(outputs * inputs),
                           NULL,
                           options & 4,
                           options & 8};
    LinearGradients some = {copy_of(all.y, rows * outputs),
                            copy_of(all.x, rows * inputs),
                            copy_of(all.weight, outputs * inputs),
                            NULL,
                            options & 4,
                            options & 8};
    for (size_t i = 0; i < rows * outputs; i++) {
        sparse.y[i] = draw_below(10) < tenths_kept ? 1 : 0;
        all.y[i] *= sparse.y[i];
    }
    dense.activation = ACTIVATION_NONE;
    sparse.activation = ACTIVATION_RELU;
    device->linear_backward(device, &dense, &all);
    device->linear_backward(device, &sparse, &some);
    check_equal(some.x, all.x, rows * inputs);
    check_equal(some.weight, all.weight, outputs * inputs);
    release_all();
}

static void test_leaving_out_zeros_changes_no_sum(void **state)
{
    (void)state;
    if (!device->is_host)
        skip();
    for (unsigned i = 0; i < 48; i++) {
        size_t rows = 1 + draw_below(i % 8 ? 70 : 600), inputs = 30 + draw_below(i % 5 ? 170 : 600);
        check_sparse_linear(rows, inputs, 30 + draw_below(200), i);
    }
}

static void test_a_row_gives_the_same_bits_in_any_batch(void **state)
{
    (void)state;
    enum { ROWS = 150, INPUTS = 600, OUTPUTS = 53 };
    if (!device->is_host)
        skip();
    float *x = randoms((size_t)ROWS * INPUTS), *weight = randoms((size_t)OUTPUTS * INPUTS),
          *all = randoms((size_t)ROWS * OUTPUTS), one[OUTPUTS];
    device->linear_forward(
        device, &(Linear){ROWS, INPUTS, OUTPUTS, ACTIVATION_NONE, x, weight, NULL, .y = all});
    for (size_t row = 0; row < ROWS; row++) {
        device->linear_forward(device, &(Linear){1, INPUTS, OUTPUTS, ACTIVATION_NONE,
                                                 x + row * INPUTS, weight, NULL, .y = one});
        assert_memory_equal(one, all + row * OUTPUTS, sizeof one);
    }
    release_all();
}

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

/* With slots, one field is left out, one is narrow, and two share their columns. */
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
    for (uint32_t row = 0; row < rows; row++)
        for (size_t id = offsets[row]; id < offsets[row + 1]; id++) {
            row_of[id] = row;
            indices[id] = draw_below(id % 3 ? draw_below(distinct) + 1 : MINIMUM(distinct, 3));
            fields[id] = (uint16_t)(indices[id] % FIELDS);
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
                 on_device(y),
                 NULL,
                 NULL,
                 NULL};
    add_uses(&bags, indices, row_of);
    device->bags_forward(device, &bags);
    device->bags_backward(device, &bags, on_device(dy), on_device(dvectors));
    y = downloaded(y);
    dvectors = downloaded(dvectors);
    for (size_t i = 0; i < rows * columns; i++)
        assert_near(y[i], sums[i], 5e-5);
    for (size_t i = 0; i < distinct * stride; i++)
        assert_near(dvectors[i], dsums[i], 5e-5);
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

static void test_copy_columns(void **state)
{
    (void)state;
    for (size_t i = 0; i < 40; i++) {
        size_t rows = i % 5 == 4 ? 3001 : i % 5 * 3, width = i / 2, from_stride = width + i % 3,
               to_stride = width + 2;
        float *from = randoms(rows * from_stride), *to = randoms(rows * to_stride);
        device->copy_columns(device, &(Columns){rows, width, from_stride, to_stride,
                                                on_device(from), on_device(to), i % 2});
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
                    0};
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
    device->logistic_loss(device, &(Logistic){1, on_device(logit), on_device(one), on_device(one),
                                              1, NULL, NULL, NULL, on_device(accumulator), 0});
    assert_true(isnan(((MetricAccumulator *)downloaded(accumulator))->loss));
    release_all();
}

/* A negative, a positive, and a late positive that corrects a negative. */
static void check_late_label(float kept)
{
    float *logits = randoms(3), *labels = zeros(3, 4), *weights = zeros(3, 4),
          *gradients = randoms(3);
    MetricAccumulator *accumulator = zeros(1, sizeof *accumulator);
    for (size_t i = 0; i < 3; i++)
        logits[i] = 0.7F, labels[i] = (float)i, weights[i] = 3;
    device->logistic_loss(device, &(Logistic){3, on_device(logits), on_device(labels),
                                              on_device(weights), 1, NULL, NULL,
                                              on_device(gradients), on_device(accumulator), kept});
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

/* As in the papers. FTRL keeps its z, as McMahan et al. do, and starts from a weight of zero. */
static void reference_update(const UpdateValues *update, double g, double *w, double *s, double *t)
{
    double rate = update->rate, shrunk = *w * (1 - rate * update->decay);
    g += update->l2 * *w;
    if (update->rule == RULE_SGD) {
        *w = shrunk - rate * g;
    } else if (update->rule == RULE_ADAGRAD) {
        *s += g * g;
        *w = shrunk - rate * g / sqrt(1 + *s);
    } else if (update->rule == RULE_ADAM) {
        *s += (1 - update->beta1) * (g - *s);
        *t += (1 - update->beta2) * (g * g - *t);
        *w = shrunk -
             rate * *s / update->correction1 / (sqrt(*t / update->correction2) + update->epsilon);
    } else {
        *t += g - (sqrt(*s + g * g) - sqrt(*s)) / rate * *w;
        *s += g * g;
        *w = fabs(*t) <= update->l1
                 ? 0
                 : -(*t - copysign(update->l1, *t)) / ((1 + sqrt(*s)) / rate + update->decay);
    }
}

static UpdateValues values_at(UpdateRule rule, int step)
{
    return (UpdateValues){.rule = rule,
                          .rate = 0.1F,
                          .decay = 0.01F,
                          .l1 = 0.3F,
                          .l2 = 0.05F,
                          .beta1 = 0.9F,
                          .beta2 = 0.999F,
                          .epsilon = 1e-8F,
                          .correction1 = 1 - powf(0.9F, (float)step),
                          .correction2 = 1 - powf(0.999F, (float)step)};
}

static Update update_of(UpdateValues values)
{
    StepRates rates = {values.rate / 4, values.epsilon, values.correction1, values.correction2};
    return (Update){.rule = values.rule,
                    .rates = &step_on_device((StepDescriptor){.rates[1] = rates})->rates[1],
                    .rate_factor = 4,
                    .decay = values.decay,
                    .l1 = values.l1,
                    .l2 = values.l2,
                    .beta1 = values.beta1,
                    .beta2 = values.beta2};
}

static void check_update(UpdateRule rule, size_t count)
{
    float *weights = rule == RULE_FTRL ? zeros(count, 4) : randoms(count),
          *state = zeros(count * rule_states(rule), 4);
    double(*plain)[3] = zeros(count, sizeof *plain);
    for (int step = 1; step <= 4; step++) {
        UpdateValues values = values_at(rule, step);
        Update update = update_of(values);
        float *gradients = randoms(count);
        device->update(device, &update, count, on_device(weights), on_device(state),
                       on_device(gradients));
        for (size_t i = 0; i < count; i++) {
            plain[i][0] = step == 1 ? weights[i] : plain[i][0];
            reference_update(&values, gradients[i], &plain[i][0], &plain[i][1], &plain[i][2]);
        }
    }
    weights = downloaded(weights);
    for (size_t i = 0; i < count; i++)
        assert_near(weights[i], plain[i][0], 1e-5);
    release_all();
}

static void test_update(void **state)
{
    (void)state;
    static const size_t COUNTS[] = {0, 1, 7, 8, 16, 17, 260, 30001};
    for (size_t i = 0; i < 4 * COUNT_OF(COUNTS); i++)
        check_update((UpdateRule)(i % 4), COUNTS[i / 4]);
}

/* Every other row is used, in falling order, with a missing one among them. */
static void check_rows(UpdateRule rule, size_t count, size_t width)
{
    size_t offset = 3, floats = offset + width * (1 + rule_states(rule)) + 1, stride = width + 1;
    float *table = zeros(2 * count * floats, 4), *first = randoms(count * stride),
          *gathered = randoms(count * stride);
    uint32_t *numbers = zeros(count, 4);
    double(*plain)[3] = zeros(count * width, sizeof *plain);
    for (size_t i = 0; i < count; i++)
        numbers[i] = i % 5 == 2 ? NO_ROW : (uint32_t)(2 * (count - i) - 1);
    if (rule == RULE_FTRL)
        memset(first, 0, count * stride * sizeof *first);
    Rows rows = {on_device(table), floats, offset, width, count, on_device(numbers), stride};
    device->rows_scatter(device, &rows, on_device(first));
    for (int step = 1; step <= 3; step++) {
        UpdateValues values = values_at(rule, step);
        Update update = update_of(values);
        float *gradients = randoms(count * stride);
        device->rows_update(device, &update, &rows, on_device(gradients));
        for (size_t i = 0; i < count * width; i++) {
            plain[i][0] = step == 1 ? first[i / width * stride + i % width] : plain[i][0];
            reference_update(&values, gradients[i / width * stride + i % width], &plain[i][0],
                             &plain[i][1], &plain[i][2]);
        }
    }
    device->rows_gather(device, &rows, on_device(gathered));
    const float *found = downloaded(gathered), *after = downloaded(table);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < width; j++)
            assert_near(found[i * stride + j], numbers[i] == NO_ROW ? 0 : plain[i * width + j][0],
                        1e-5);
        assert_near(found[i * stride + width], gathered[i * stride + width], 0);
        assert_memory_equal(after + 2 * i * floats, table, (floats + offset) * sizeof(float));
        assert_near(after[(2 * i + 2) * floats - 1], 0, 0);
    }
    release_all();
}

static void test_rows(void **state)
{
    (void)state;
    static const size_t WIDTHS[] = {1, 3, 8, 16, 17, 64};
    for (size_t i = 0; i < 4 * COUNT_OF(WIDTHS); i++) {
        check_rows((UpdateRule)(i % 4), 0, WIDTHS[i / 4]);
        check_rows((UpdateRule)(i % 4), i % 3 ? 19 : 1601, WIDTHS[i / 4]);
    }
}

/* Each of two staging buffers is overwritten as soon as device.h allows it. */
static void test_staging(void **state)
{
    (void)state;
    enum { STEPS = 24, FLOATS = 1000 };
    Error error;
    float *staging_buffers[2], *seen = zeros((size_t)STEPS * FLOATS, sizeof *seen),
                               *to = on_device(seen);
    for (size_t i = 0; i < 2; i++)
        assert_ok(staging_buffers[i] =
                      device->allocate_pinned(device, FLOATS * sizeof(float), &error));
    for (size_t step = 0; step < STEPS; step++) {
        size_t count = step < 4 ? 10 : FLOATS;
        for (size_t i = 0; i < count; i++)
            seen[step * FLOATS + i] = staging_buffers[step % 2][i] = draw();
        const float *staged =
            device->stage(device, staging_buffers[step % 2], count * sizeof(float));
        device->copy_columns(device,
                             &(Columns){1, count, count, count, staged, to + step * FLOATS, false});
    }
    assert_memory_equal(downloaded(seen), seen, (size_t)STEPS * FLOATS * sizeof *seen);
    for (size_t i = 0; i < 2; i++)
        device->release_pinned(device, staging_buffers[i]);
    release_all();
}

static void test_loss_scale(void **state)
{
    (void)state;
    if (!device->unscale)
        skip();
    LossScale *scale = zeros(1, sizeof *scale);
    float *good = randoms(301), *bad = randoms(301), *weights = randoms(301);
    *scale = (LossScale){.scale = 8, .good_steps = LOSS_SCALE_PATIENCE - 1};
    bad[300] = INFINITY;
    device->unscale(device, on_device(scale), 301, on_device(good));
    device->rescale(device, on_device(scale));
    assert_near(((float *)downloaded(good))[300], good[300] / 8, 0);
    assert_memory_equal(downloaded(scale), (&(LossScale){16, 0, 0, 0}), sizeof *scale);

    device->unscale(device, on_device(scale), 301, on_device(bad));
    device->update(device,
                   &(Update){.rates = step_on_device((StepDescriptor){.rates[0].rate = 1})->rates,
                             .rate_factor = 1,
                             .loss_scale = on_device(scale)},
                   301, on_device(weights), NULL, on_device(good));
    device->rescale(device, on_device(scale));
    assert_memory_equal(downloaded(weights), weights, 301 * sizeof *weights);
    assert_memory_equal(downloaded(scale), (&(LossScale){8, 0, 0, 1}), sizeof *scale);
    release_all();
}

static int run_cases(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_staging),
        cmocka_unit_test(test_linear),
        cmocka_unit_test(test_leaving_out_zeros_changes_no_sum),
        cmocka_unit_test(test_a_row_gives_the_same_bits_in_any_batch),
        cmocka_unit_test(test_bags),
        cmocka_unit_test(test_interactions),
        cmocka_unit_test(test_a_late_positive_cancels_the_gradient_of_its_negative),
        cmocka_unit_test(test_copy_columns),
        cmocka_unit_test(test_standardize),
        cmocka_unit_test(test_logistic_loss),
        cmocka_unit_test(test_update),
        cmocka_unit_test(test_rows),
        cmocka_unit_test(test_loss_scale)};
    print_message("%s\n", device->description);
    return cmocka_run_group_tests(tests, NULL, NULL) + run_sequence_cases();
}

int main(int count, char **words)
{
    DeviceOptions options = {
        .device = count > 1 ? DEVICE_CUDA : DEVICE_CPU, .plugin = words[1], .threads = 3};
    for (Precision precision = PRECISION_FP32; count > 2 && precision <= PRECISION_FP16;
         precision++)
        if (!strcmp(words[2], CHOICE_NAME(PRECISION_CHOICES, precision)))
            options.precision = precision;
    Devices devices;
    Error error;
    if (!devices_open(&devices, options, &error))
        return print_error("%s\n", error.message), 1;
    if (options.precision != PRECISION_FP32)
        gemm_tolerance = options.precision == PRECISION_BF16 ? 1e-2 : 2e-3;
    device = devices.chosen;
    int failures = run_cases();
    for (Isa isa = ISA_PORTABLE; count == 1 && isa < machine_isa(); isa++) {
        device = cpu_open(isa, devices.pool);
        failures += run_cases();
        device->close(device);
    }
    devices_close(&devices);
    return failures > 0;
}
