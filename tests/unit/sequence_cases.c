/* The cases of test_kernels for the operations of sequences.h. */
#include "tests/unit/mirrored.h"

#include "kernels/arithmetic.h"
#include "kernels/used_rows.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <string.h>

static const size_t WIDTHS[] = {1, 7, 8, 16, 17, 70, 300};

static double *doubles(size_t count)
{
    return zeros(count, sizeof(double));
}

static void test_dropout_is_fair_and_independent(void **state)
{
    (void)state;
    enum { SIDE = 600 };
    Dropout dropout = make_dropout(SIDE + 1, true);
    double dropped = 0, both[3] = {0};
    for (size_t row = 0; row < SIDE; row++)
        for (size_t column = 0; column < SIDE; column++) {
            bool is_dropped = dropout_factor(&dropout, row, 0, column) == 0;
            dropped += is_dropped;
            for (size_t way = 0; way < 3; way++)
                both[way] += is_dropped && dropout_factor(&dropout, row + (way == 0), way == 1,
                                                          column + (way == 2)) == 0;
        }
    assert_near(dropped / SIDE / SIDE, 0.25, 0.003);
    for (size_t way = 0; way < 3; way++)
        assert_near(both[way] / dropped, 0.25, 0.006);
    release_all();
}

static void check_activation(size_t rows, size_t width, Activation activation)
{
    float *x = activations(rows), *weight = randoms(width), *bias = randoms(width),
          *y = activations(rows * width), *dy = activations(rows * width),
          *dweight = randoms(width), *dbias = randoms(width);
    double *activated = doubles(rows * width), *by_weight = doubles(width),
           *by_bias = doubles(width);
    for (size_t i = 0; i < rows * width; i++) {
        x[i / width] = i % width ? x[i / width] : roundf(8 * x[i / width]);
        weight[i % width] =
            roundf(16 * weight[i % width]) / 16; /* so that any precision is exact */
        double z = (double)x[i / width] * weight[i % width] + bias[i % width],
               below = erfc(-z / sqrt(2)) / 2;
        double derivative = activation == ACTIVATION_GELU
                                ? below + z * exp(-z * z / 2) / sqrt(2 * M_PI)
                                : 1 - pow(tanh(z), 2);
        activated[i] = activation == ACTIVATION_GELU ? z * below : tanh(z);
        by_weight[i % width] += dy[i] * derivative * x[i / width];
        by_bias[i % width] += dy[i] * derivative;
    }
    Linear linear = {rows,
                     1,
                     width,
                     activation,
                     on_device(x),
                     on_device(weight),
                     on_device(bias),
                     on_device(y),
                     .derivatives = on_device(activations(rows * width)),
                     .is_x_16_bit = is_16_bit,
                     .is_y_16_bit = is_16_bit};
    device->linear_forward(device, &linear);
    device->linear_backward(
        device, &linear,
        &(LinearGradients){on_device(dy), NULL, on_device(dweight), on_device(dbias), false, true});
    check_all(y, activated, rows * width, false, 1e-6 + 2 * activation_tolerance());
    check_all(dweight, by_weight, width, true, 30 * gemm_tolerance + 30 * activation_tolerance());
    check_all(dbias, by_bias, width, true, 2e-5 + 20 * activation_tolerance());
    release_all();
}

static void check_gather(size_t count, size_t width, bool accumulate, bool is_table_activation)
{
    enum { ROWS = 9 };
    uint32_t *numbers = zeros(count, 4), *order = zeros(count, 4), sorted = 0;
    float *(*new_table)(size_t) = is_table_activation ? activations : randoms;
    float *table = new_table(ROWS * width), *y = activations(count * width),
          *dy = activations(count * width), *dtable = new_table(ROWS * width);
    double *picked = doubles(count * width), *sums = doubles(ROWS * width);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = i % 5 == 3 ? NO_ROW : draw_below(i % 4 ? 2 : ROWS);
        for (size_t j = 0; numbers[i] != NO_ROW && j < width; j++) {
            picked[i * width + j] = 3.0 * table[numbers[i] * width + j];
            sums[numbers[i] * width + j] += 3.0 * dy[i * width + j];
        }
    }
    for (uint32_t row = 0; row <= ROWS; row++)
        for (uint32_t i = 0; i < count; i++)
            if (MINIMUM(numbers[i], ROWS) == row)
                order[sorted++] = i;
    Gather gather = {count,
                     width,
                     on_device(numbers),
                     on_device(order),
                     3,
                     accumulate,
                     on_device(table),
                     on_device(y),
                     is_16_bit && is_table_activation,
                     is_16_bit};
    device->gather_forward(device, &gather);
    device->gather_backward(device, &gather, on_device(dy), on_device(dtable));
    check_all(y, picked, count * width, accumulate, 1e-6 + 2 * activation_tolerance());
    check_all(dtable, sums, ROWS * width, true, 3e-5 + 2 * activation_tolerance());
    release_all();
}

static void check_norm(size_t rows, size_t width, unsigned options)
{
    size_t count = rows * width;
    bool norms = options & 1, adds = options & 8, has_bias = norms && options % 3;
    Dropout dropout = make_dropout(rows, options & 2);
    float *x = activations(count), *residual = options & 4 ? activations(count) : NULL,
          *y = activations(count), *dy = activations(count);
    float *gain = norms ? randoms(width) : NULL, *bias = has_bias ? randoms(width) : NULL,
          *dx = activations(count), *dresidual = activations(count);
    float *dgain = norms ? randoms(width) : NULL, *dbias = has_bias ? randoms(width) : NULL;
    double *z = doubles(count), *by_z = doubles(count), *by_x = doubles(count),
           *by_gain = doubles(width), *by_bias = doubles(width);
    for (size_t row = 0, at = 0; row < rows; row++, at += width) {
        double mean = 0, variance = 0.01, along = 0, level = 0;
        for (size_t j = 0; j < width; j++)
            mean += (z[at + j] = x[at + j] * dropout_factor(&dropout, row, 0, j) +
                                 (residual ? residual[at + j] : 0)) /
                    (double)width;
        for (size_t j = 0; j < width; j++)
            variance += pow(z[at + j] - mean, 2) / (double)width;
        for (size_t j = 0; norms && j < width; j++) {
            z[at + j] = (z[at + j] - mean) / sqrt(variance);
            level += (double)dy[at + j] * gain[j] / (double)width;
            along += (double)dy[at + j] * gain[j] * z[at + j] / (double)width;
            by_gain[j] += dy[at + j] * z[at + j];
            by_bias[j] += dy[at + j];
        }
        for (size_t j = 0; j < width; j++) {
            by_z[at + j] =
                norms ? ((double)dy[at + j] * gain[j] - level - along * z[at + j]) / sqrt(variance)
                      : dy[at + j];
            by_x[at + j] = by_z[at + j] * dropout_factor(&dropout, row, 0, j);
            z[at + j] = norms ? z[at + j] * gain[j] + (bias ? bias[j] : 0) : z[at + j];
        }
    }
    Norm norm = {rows,
                 width,
                 on_device(x),
                 on_device(residual),
                 dropout_on_device(dropout),
                 on_device(gain),
                 on_device(bias),
                 0.01F,
                 on_device(y),
                 norms ? on_device(x) : NULL,
                 norms ? on_device(randoms(rows)) : NULL,
                 is_16_bit};
    device->norm_forward(device, &norm);
    device->norm_backward(device, &norm,
                          &(NormGradients){on_device(dy), on_device(dx),
                                           residual ? on_device(dresidual) : NULL, on_device(dgain),
                                           on_device(dbias), adds, !adds, adds});
    double tolerance = 1e-5 + 4 * activation_tolerance();
    check_all(y, z, count, false, tolerance);
    check_all(dx, by_x, count, adds, tolerance);
    if (residual)
        check_all(dresidual, by_z, count, !adds, tolerance);
    for (size_t i = 0; i < (size_t)norms + has_bias; i++)
        check_all(i ? dbias : dgain, i ? by_bias : by_gain, width, adds, 3 * tolerance);
    release_all();
}

static void check_gate(size_t rows, size_t width, Activation activation)
{
    size_t count = rows * width;
    float *x = activations(2 * count), *y = activations(count), *dy = activations(count),
          *dx = activations(2 * count);
    double *gated = doubles(count), *by_x = doubles(2 * count);
    for (size_t i = 0; i < count; i++) {
        size_t left = i + i / width * width, right = left + width;
        double z = x[left] *= 4, share = z > 0, derivative = share;
        if (activation == ACTIVATION_GELU) {
            share = erfc(-z / sqrt(2)) / 2;
            derivative = share + z * exp(-z * z / 2) / sqrt(2 * M_PI);
        }
        gated[i] = z * share * x[right];
        by_x[left] = dy[i] * derivative * x[right];
        by_x[right] = dy[i] * z * share;
    }
    Gate gate = {rows, width, activation, on_device(x), on_device(y), is_16_bit};
    device->gate_forward(device, &gate);
    device->gate_backward(device, &gate, on_device(dy), on_device(dx));
    check_all(y, gated, count, false, 1e-6 + activation_tolerance());
    check_all(dx, by_x, 2 * count, false, 1e-6 + activation_tolerance());
    release_all();
}

/* The backward pass is the transpose of the forward one. */
static void check_rotary(size_t rows, size_t half, bool is_backward)
{
    enum { HEADS = 3, POSITIONS = 5 };
    size_t size = 2 * half, width = HEADS * size, count = rows * width;
    uint32_t *positions = zeros(rows, sizeof *positions);
    float *angles = randoms(POSITIONS * size), *fused = activations(3 * count), *parts[3];
    double *by_fused = doubles(3 * count), *rotated[3];
    for (size_t row = 0; row < rows; row++)
        positions[row] = row % 4 == 3 ? NO_ROW : draw_below(POSITIONS);
    for (size_t part = 0; part < 3; part++) {
        parts[part] = activations(count);
        rotated[part] = doubles(count);
        for (size_t i = 0; i < count; i++) {
            size_t row = i / width, at = (3 * row + part) * width + i % width;
            if (positions[row] == NO_ROW)
                continue;
            bool is_second = i % size >= half;
            size_t other = is_second ? at - half : at + half;
            const float *angle = angles + positions[row] * size + i % half;
            double cosine = part < 2 ? angle[0] : 1, sine = part < 2 ? angle[half] : 0;
            sine *= is_second ? 1 : -1;
            rotated[part][i] = cosine * fused[at] + sine * fused[other];
            by_fused[at] += cosine * parts[part][i];
            by_fused[other] += sine * parts[part][i];
        }
    }
    device->rotary(device, &(Rotary){rows, HEADS, size, on_device(positions), on_device(angles),
                                     on_device(fused), on_device(parts[0]), on_device(parts[1]),
                                     on_device(parts[2]), is_backward, is_16_bit});
    if (is_backward)
        check_all(fused, by_fused, 3 * count, false, 1e-6 + activation_tolerance());
    for (size_t part = 0; !is_backward && part < 3; part++)
        check_all(parts[part], rotated[part], count, false, 1e-6 + activation_tolerance());
    release_all();
}

static void test_rowwise_operations(void **state)
{
    (void)state;
    static const size_t ROWS[] = {0, 1, 5, 83};
    for (unsigned i = 0; i < 16 * COUNT_OF(WIDTHS); i++) {
        size_t rows = ROWS[draw_below(COUNT_OF(ROWS))], width = WIDTHS[i / 16];
        check_norm(rows, width, i);
        if (i % 4 == 0) {
            check_activation(rows, width, i % 8 ? ACTIVATION_GELU : ACTIVATION_TANH);
            check_gather(rows, width, i % 8, i % 3);
            check_gate(rows, width, i % 8 ? ACTIVATION_GELU : ACTIVATION_RELU);
            check_rotary(MINIMUM(rows, 20), width, i % 8);
        }
    }
    check_gather(900, 12, false, false);
}

/* With two ways, sequence i has `classes` + i tokens. */
static void check_softmax(size_t sequences, size_t classes, size_t ways)
{
    size_t each = MAXIMUM(ways, 1), rows = sequences * each;
    uint32_t *offsets = zeros(sequences + 1, 4), *labels = zeros(rows, 4);
    for (size_t i = 0; i < sequences; i++)
        offsets[i + 1] = offsets[i] + (uint32_t)(classes + (ways ? i : 0));
    size_t count = offsets[sequences] * each;
    float *logits = activations(count), *weights = randoms(rows), *log_sums = randoms(rows);
    double *gradients = doubles(count), *sums = doubles(rows);
    MetricAccumulator *accumulator = zeros(1, sizeof *accumulator),
                      *expected = zeros(1, sizeof *accumulator);
    for (size_t row = 0; row < rows; row++) {
        size_t first = offsets[row / each] * each + row % each,
               size = offsets[row / each + 1] - offsets[row / each];
        double total = 0, largest = -INFINITY;
        labels[row] = draw_below(size);
        weights[row] = (float)(row % 3);
        for (size_t i = 0; i < size; i++) {
            logits[first + i * each] = as_activation(9 * logits[first + i * each] + 100);
            total += exp((double)logits[first + i * each]);
            largest = fmax(largest, logits[first + i * each]);
        }
        for (size_t i = 0; i < size; i++) {
            double wanted = 0.125 / (double)size + (i == labels[row] ? 0.875 : 0),
                   log_chance = logits[first + i * each] - log(total);
            gradients[first + i * each] = 0.5 * weights[row] * (exp(log_chance) - wanted);
            expected->loss -= weights[row] * wanted * log_chance;
        }
        sums[row] = log(total);
        expected->weight += weights[row];
        expected->correct += logits[first + labels[row] * each] == largest ? weights[row] : 0;
    }
    device->softmax_loss(device,
                         &(Softmax){rows, classes, ways, ways ? on_device(offsets) : NULL,
                                    on_device(logits), on_device(labels), on_device(weights),
                                    0.125F, 0.5F, NULL, NULL, on_device(logits),
                                    on_device(log_sums), on_device(accumulator), is_16_bit});
    check_all(logits, gradients, count, false, 1e-6 + activation_tolerance());
    check_all(log_sums, sums, rows, false, 1e-6);
    accumulator = downloaded(accumulator);
    assert_near(accumulator->weight, expected->weight, 0);
    assert_near(accumulator->correct, expected->correct, 0);
    assert_near(accumulator->loss, expected->loss, 1e-4 * expected->weight);
    release_all();
}

static void test_softmax_loss(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(WIDTHS); i++) {
        check_softmax(0, WIDTHS[i / 2], i % 2 * 2);
        check_softmax(5, WIDTHS[i / 2], i % 2 * 2);
    }
    check_softmax(300, 2, 0);
    check_softmax(4, 5003, 0);
}

/* The logits are whole numbers, so there are many ties. */
static void check_top_k(size_t rows, size_t classes, size_t k)
{
    enum { FIRST = 1 };
    float *logits = randoms(rows * classes), *log_sums = randoms(rows), *priors = randoms(rows);
    uint32_t *ends = zeros(rows, 4);
    ScoredClass *best = zeros(rows * k, sizeof *best);
    for (size_t i = 0; i < rows * classes; i++) {
        logits[i] = roundf(20 * logits[i]);
        ends[i / classes] = (uint32_t)(i / classes % 3 ? classes : MINIMUM(classes, 2));
    }
    device->top_k(device, &(TopK){rows, classes, FIRST, k, on_device(ends), on_device(logits),
                                  on_device(log_sums), on_device(priors), on_device(best)});
    best = downloaded(best);
    for (size_t at = 0; at < rows * k; at++) {
        size_t row = at / k, chosen = FIRST;
        float *left = logits + row * classes;
        for (size_t i = FIRST; i < ends[row]; i++)
            chosen = left[i] > left[chosen] ? i : chosen;
        if (chosen >= ends[row] || isinf(left[chosen])) {
            assert_true(best[at].score == -INFINITY);
            continue;
        }
        assert_int_equal(best[at].index, chosen);
        assert_near(best[at].score, priors[row] - log_sums[row] + left[chosen], 0);
        left[chosen] = -INFINITY;
    }
    release_all();
}

static void test_top_k(void **state)
{
    (void)state;
    check_top_k(0, 5, 2);
    for (size_t i = 0; i < COUNT_OF(WIDTHS); i++)
        check_top_k(11, WIDTHS[i], 2 * i + 1);
}

static void test_16_bit_activations(void **state)
{
    if (!device->uses[OPTIMIZATION_16_BIT_ACTIVATIONS])
        skip();
    is_16_bit = true;
    test_rowwise_operations(state);
    test_softmax_loss(state);
    is_16_bit = false;
}

static void test_clearing_and_clipping(void **state)
{
    (void)state;
    for (size_t count = 0; count < 200000; count = 9 * count + 1) {
        float *weights = randoms(count), *gradients = randoms(count);
        double *squares = doubles(1), *moved = doubles(count), sum = 0;
        for (size_t i = 0; i < count; i++)
            sum += (double)gradients[i] * gradients[i];
        for (size_t i = 0; i < count; i++)
            moved[i] = -gradients[i] * fmin(1, 2 / sqrt(sum));
        device->clear(device, count, on_device(weights));
        device->sum_squares(device, count, on_device(gradients), on_device(squares));
        device->update(
            device,
            &(Update){.rates = step_on_device((StepDescriptor){.rates[0].rate = 1})->rates,
                      .rate_factor = 1,
                      .squares = on_device(squares),
                      .clip = 2},
            count, on_device(weights), NULL, on_device(gradients));
        assert_near(*(double *)downloaded(squares), sum, 1e-6 * sum);
        check_all(weights, moved, count, false, 1e-6);
        release_all();
    }
}

/* A table lies between other weights. Each step uses a few more of its rows. */
static void check_used_rows(UpdateRule rule, size_t width, float decay)
{
    enum { ROWS = 700, START = 1500, GATHERED = 9 };
    size_t count = ROWS * width, all = count + (size_t)2 * START;
    UsedRows used = {ROWS, width, zeros(ROWS, sizeof(bool))};
    float *gradients = randoms(all), *table = memset(gradients + START, 0, count * sizeof(float));
    float *weights[] = {randoms(count), randoms(count)},
          *states[] = {zeros(2 * count, 4), zeros(2 * count, 4)};
    uint32_t numbers[GATHERED] = {NO_ROW};
    memcpy(weights[1], weights[0], count * sizeof(float));
    double squares[2];
    Update update = {rule,     &(StepRates){0.1F, 1e-8F, 0.5F, 0.5F},
                     1,        decay,
                     0,        0.9F,
                     0.99F,    .squares = squares,
                     .clip = 1};
    for (size_t step = 0; step < 4; step++) {
        used_rows_clear(device, &used, table);
        for (size_t i = 0; i < count; i++)
            assert_true(table[i] == 0);
        for (size_t i = 1; i < GATHERED; i++)
            table[(numbers[i] = draw_below(ROWS)) * width + draw_below(width)] = draw();
        if (step % 2)
            used_rows_mark_gathered(&used, &(Gather){GATHERED, width, .numbers = numbers});
        else
            used_rows_mark_nonzero(device, &used, table);
        device->sum_squares(device, all, gradients, &squares[0]);
        used_rows_sum_squares(device, &used, START, all, gradients, &squares[1]);
        device->update(device, &update, count, weights[0], states[0], table);
        used_rows_update(device, &used, &update, weights[1], states[1], table);
        assert_true(squares[0] == squares[1]);
        assert_memory_equal(weights[0], weights[1], count * sizeof(float));
        assert_memory_equal(states[0], states[1], 2 * count * sizeof(float));
    }
    size_t marked = 0;
    for (size_t row = 0; row < ROWS; row++)
        marked += used.is_used[row];
    assert_in_range(marked, GATHERED, 4 * GATHERED);
    release_all();
}

static void test_skipping_unused_rows_changes_no_bit(void **state)
{
    (void)state;
    if (!device->is_host)
        skip();
    check_used_rows(RULE_ADAM, 70, 0.3F);
    check_used_rows(RULE_ADAM, 1, 0);
    check_used_rows(RULE_ADAGRAD, 17, 0.3F);
    check_used_rows(RULE_SGD, 32, 0.3F);
}

/* The operations' arguments are made once, as in a recorded graph. Between the runs only the
 * descriptor changes. */
static void test_operations_read_the_step_descriptor(void **state)
{
    (void)state;
    enum { COUNT = 40 };
    StepDescriptor *step = on_device(zeros(1, sizeof *step));
    float *ones = zeros(COUNT, 4), *nothing = zeros(COUNT, 4), *dropped = zeros(COUNT, 4),
          *attended = zeros(COUNT, 4), *logistic_gradient = zeros(1, 4),
          *softmax_gradients = zeros(2, 4), *weights = zeros(COUNT, 4),
          *adam_state = zeros((size_t)2 * COUNT, 4), *row = zeros(1, 4);
    uint32_t *zero_index = zeros(1, 4);
    SequenceSpan *span = zeros(1, sizeof *span);
    for (size_t i = 0; i < COUNT; i++)
        ones[i] = 1;
    *span = (SequenceSpan){0, 1, 0, 1, 0};
    Dropout dropout = {.site = UINT32_MAX,
                       .threshold = 1U << 31,
                       .scale = 2,
                       .row_keys = on_device(zero_index),
                       .step = step};
    const Norm norm = {.rows = 1,
                       .width = COUNT,
                       .x = on_device(ones),
                       .dropout = dropout,
                       .y = on_device(dropped)};
    const Attention attention = {.sequences = 1,
                                 .heads = COUNT,
                                 .head_size = 1,
                                 .queries = 1,
                                 .most_queries = 1,
                                 .most_keys = 1,
                                 .spans = on_device(span),
                                 .q = on_device(nothing),
                                 .k = on_device(nothing),
                                 .v = on_device(ones),
                                 .scale = 1,
                                 .dropout = dropout,
                                 .y = on_device(attended),
                                 .log_sums = on_device(zeros(COUNT, 4))};
    const Logistic logistic = {.rows = 1,
                               .logits = on_device(nothing),
                               .labels = on_device(nothing),
                               .weights = on_device(ones),
                               .scale = 1,
                               .step = step,
                               .gradients = on_device(logistic_gradient)};
    const Softmax softmax = {.rows = 1,
                             .classes = 2,
                             .logits = on_device(nothing),
                             .labels = on_device(zero_index),
                             .scale = 1,
                             .step = step,
                             .gradients = on_device(softmax_gradients)};
    const Update adam = {.rule = RULE_ADAM, .rates = &step->rates[2], .rate_factor = 1};
    const Update sgd = {.rule = RULE_SGD, .rates = &step->rates[0], .rate_factor = 1};
    const Rows rows = {on_device(row), 1, 0, 1, 1, on_device(zero_index), 1};

    double weight = 0, row_weight = 0;
    for (uint64_t run = 1; run <= 3; run++) {
        float value = (float)run;
        StepDescriptor host = {
            .dropout_seed = run << 40,
            .example_factor = value,
            .weight_factor = 1 / value,
            .rates = {[0] = {.rate = 3 * value}, [2] = {value, value / 8, value / 4, value / 2}}};
        device->upload(device, step, &host, sizeof host);
        device->norm_forward(device, &norm);
        device->attention_forward(device, &attention);
        device->logistic_loss(device, &logistic);
        device->softmax_loss(device, &softmax);
        device->update(device, &adam, COUNT, on_device(weights), on_device(adam_state),
                       on_device(ones));
        device->rows_update(device, &sgd, &rows, on_device(ones));

        Dropout on_host = dropout;
        on_host.row_keys = zero_index;
        on_host.step = &host;
        assert_int_equal(arithmetic_dropout_seed(&on_host),
                         (uint32_t)random_at(host.dropout_seed, dropout.site));
        const float *by_norm = downloaded(dropped), *by_attention = downloaded(attended);
        for (size_t i = 0; i < COUNT; i++) {
            assert_near(by_norm[i], dropout_factor(&on_host, 0, 0, i), 0);
            assert_near(by_attention[i], dropout_factor(&on_host, 0, i, 0), 1e-6);
        }
        assert_near(*(float *)downloaded(logistic_gradient), value / 2, 1e-6);
        assert_near(*(float *)downloaded(softmax_gradients), -0.5 / value, 1e-6);
        weight -= 4 / (sqrt(2.0 / value) + value / 8);
        row_weight -= 3 * value;
        assert_near(*(float *)downloaded(weights), weight, 1e-5);
        assert_near(*(float *)downloaded(row), row_weight, 0);
    }
    release_all();
}

int run_sequence_cases(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_dropout_is_fair_and_independent),
                                       cmocka_unit_test(test_operations_read_the_step_descriptor),
                                       cmocka_unit_test(test_rowwise_operations),
                                       cmocka_unit_test(test_softmax_loss),
                                       cmocka_unit_test(test_top_k),
                                       cmocka_unit_test(test_16_bit_activations),
                                       cmocka_unit_test(test_clearing_and_clipping),
                                       cmocka_unit_test(test_skipping_unused_rows_changes_no_bit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
