/* The cases of test_kernels for the optimiser's updates and the loss scale. */
#include "tests/unit/mirrored.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"

#include <string.h>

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

int run_update_cases(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_update), cmocka_unit_test(test_rows),
                                       cmocka_unit_test(test_loss_scale)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
