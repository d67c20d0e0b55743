/* The cases of test_kernels for the operations that only a GPU has. */
#include "tests/unit/mirrored.h"

#include "dist/bf16.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"

#include <string.h>

static void add_to(const float *from, float *to, size_t count)
{
    device->copy_columns(device, &(Columns){1, count, count, count, from, to, .accumulate = true});
}

/* Each step adds its staged batch to the sums. The steps have one of three sizes, and there are two
 * slots, so they need six graphs. A seventh is for the step whose destination is another. */
static void test_a_recording_is_replayed_only_with_the_same_arguments(void **state)
{
    (void)state;
    enum { STEPS = 30, FLOATS = 90, ODD_STEP = 20 };
    Error error;
    float *pinned[2], *sums = zeros(FLOATS, 4), *odd = zeros(FLOATS, 4),
                      *scratch = zeros(FLOATS, 4);
    float *targets[] = {on_device(sums), on_device(odd)}, *copy = on_device(scratch);
    for (size_t i = 0; i < 2; i++)
        assert_ok(pinned[i] = device->allocate_pinned(device, FLOATS * sizeof(float), &error));
    device->stage(device, pinned[0], FLOATS * sizeof(float));
    device->stage(device, pinned[1], FLOATS * sizeof(float));
    GpuCounts before = device->counts;
    for (size_t step = 0; step < STEPS; step++) {
        size_t count = FLOATS - step % 3;
        for (size_t i = 0; i < count; i++)
            (step == ODD_STEP ? odd : sums)[i] += pinned[step % 2][i] = (float)draw_below(100);
        const float *staged = device->stage(device, pinned[step % 2], count * sizeof(float));
        device->begin_recording(device);
        device->clear(device, count, copy);
        add_to(staged, copy, count);
        add_to(copy, targets[step == ODD_STEP], count);
        device->end_recording(device);
    }
    GpuCounts after = device->counts;
    assert_memory_equal(downloaded(sums), sums, FLOATS * sizeof *sums);
    assert_memory_equal(downloaded(odd), odd, FLOATS * sizeof *odd);
    assert_int_equal(after.launches - before.launches, STEPS);
    assert_int_equal(after.graphs - before.graphs, 7);
    assert_int_equal(after.waits, before.waits);
    for (size_t i = 0; i < 2; i++)
        device->release_pinned(device, pinned[i]);
    release_all();
}

static void test_a_transfer_during_a_recording_follows_the_operations_before_it(void **state)
{
    (void)state;
    float *x = randoms(4), *weight = randoms(16), *y = zeros(4, 4), *sums = zeros(4, 4);
    Linear linear = {1, 4, 4, .x = on_device(x), .weight = on_device(weight), .y = on_device(y)};
    device->linear_forward(device, &linear);
    const float *expected = downloaded(y);
    device->begin_recording(device);
    for (size_t run = 1; run <= 2; run++) {
        device->linear_forward(device, &linear);
        add_to(linear.y, on_device(sums), 4);
        assert_near(((float *)downloaded(sums))[3], (float)run * expected[3], 0);
    }
    device->end_recording(device);
    release_all();
}

/* With more shapes than there is room for graphs, the first keep their graphs, and the others are
 * launched one by one. Once the job has only the others, they get graphs. */
static void test_too_many_shapes_do_not_make_every_step_a_capture(void **state)
{
    (void)state;
    enum { SHAPES = 600, LATE_SHAPE = SHAPES - 1 };
    float *x = on_device(zeros(SHAPES, 4));
    uint64_t graphs[3];
    for (size_t round = 0; round < 3; round++) {
        for (size_t step = 0; step < (round < 2 ? SHAPES : 2 * SHAPES); step++) {
            device->begin_recording(device);
            device->clear(device, 1, x + (round < 2 ? step : LATE_SHAPE));
            device->end_recording(device);
        }
        graphs[round] = device->counts.graphs;
    }
    assert_in_range(graphs[1] - graphs[0], 0, 20);
    assert_int_equal(graphs[2] - graphs[1], 1);
    release_all();
}

/* Each step's result is read one step later, as the rows of a table on the host are. */
static void test_downloads_beside_later_work(void **state)
{
    (void)state;
    enum { STEPS = 20, FLOATS = 50 };
    Error error;
    float *ones = zeros(FLOATS, 4), *pinned[2], *sums[2];
    for (size_t i = 0; i < FLOATS; i++)
        ones[i] = 1;
    for (size_t i = 0; i < 2; i++) {
        assert_ok(pinned[i] = device->allocate_pinned(device, FLOATS * sizeof(float), &error));
        sums[i] = on_device(zeros(FLOATS, 4));
    }
    const float *added = on_device(ones);
    uint64_t tickets[2], waits = device->counts.waits;
    for (size_t step = 0; step < STEPS + 2; step++) {
        size_t own = step % 2, additions = step / 2;
        if (step >= 2) {
            device->await_download(device, tickets[own]);
            assert_near(pinned[own][FLOATS - 1], (double)additions, 0);
        }
        if (step < STEPS) {
            add_to(added, sums[own], FLOATS);
            tickets[own] =
                device->begin_download(device, pinned[own], sums[own], FLOATS * sizeof(float));
        }
    }
    assert_int_equal(device->counts.waits - waits, 1);
    for (size_t i = 0; i < 2; i++)
        device->release_pinned(device, pinned[i]);
    release_all();
}

static void test_released_memory_outlives_the_work_that_uses_it(void **state)
{
    (void)state;
    Error error;
    float *sums = randoms(8), *to = on_device(sums), *from;
    assert_ok(from = device->allocate(device, 8 * sizeof *from, &error));
    device->begin_recording(device);
    add_to(from, to, 8);
    device->release(device, from);
    assert_true(device->memory_available(device) > 0); /* which frees what was released */
    device->end_recording(device);
    assert_memory_equal(downloaded(sums), sums, 8 * sizeof *sums);
    release_all();
}

static float expected_first_value(const RowSources *from, uint64_t key, size_t column)
{
    for (size_t kind = 0; kind < ROW_SEGMENTS; kind++) {
        Segment segment = from->segments[kind];
        size_t j = column - segment.offset;
        if (j < segment.width)
            return segment.center +
                   segment.radius / 32768 *
                       (float)(int16_t)(random_at(key + from->seed + kind, j - j % 4) >>
                                        16 * (j % 4));
    }
    return 0;
}

static void check_rows_load(size_t count, bool has_sent)
{
    enum { FLOATS = 23 };
    float *table = randoms(count * FLOATS), *sent = randoms(count * FLOATS),
          *previous = randoms(count * FLOATS);
    uint32_t *numbers = zeros(count, 4), *sources = zeros(count, 4);
    uint64_t *keys = zeros(count, 8);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = i % 7 == 6 ? NO_ROW : (uint32_t)(count - 1 - i);
        sources[i] = (uint32_t[]){ROW_IS_NEW, ROW_IS_CURRENT, draw_below(count)}[i % 3];
        keys[i] = random_at(3, i);
    }
    RowSources from = {on_device(sources),
                       on_device(keys),
                       has_sent ? on_device(sent) : NULL,
                       on_device(previous),
                       {{0, 2, 0.5F, 0}, {4, 9, -1, 0.25F}},
                       77};
    device->rows_load(
        device, &(Rows){on_device(table), FLOATS, 0, FLOATS, count, on_device(numbers), FLOATS},
        &from);
    const float *found = downloaded(table);
    for (size_t at = 0; at < count * FLOATS; at++) {
        size_t i = at / FLOATS, column = at % FLOATS, place = (count - 1 - i) * FLOATS + column;
        float expected = has_sent ? sent[at] : table[place];
        if (sources[i] == ROW_IS_NEW)
            expected = expected_first_value(&from, keys[i], column);
        else if (sources[i] != ROW_IS_CURRENT)
            expected = previous[sources[i] * FLOATS + column];
        assert_near(found[place], numbers[i] == NO_ROW ? table[place] : expected, 0);
    }
    release_all();
}

static void test_rows_load(void **state)
{
    (void)state;
    for (size_t count = 0; count < 200; count = 5 * count + 1) {
        check_rows_load(count, false);
        check_rows_load(count, true);
    }
}

static const size_t TENSOR_SIZES[] = {1, WEIGHT_CHUNK, 7, WEIGHT_CHUNK + 1, 2 * WEIGHT_CHUNK + 4,
                                      64};
enum { TENSORS = COUNT_OF(TENSOR_SIZES) };

static WeightList list_on_device(WeightTensor *tensors)
{
    size_t chunks = 0;
    for (size_t i = 0; i < TENSORS; i++) {
        tensors[i].count = TENSOR_SIZES[i];
        tensors[i].first_chunk = chunks;
        chunks += divide_up(TENSOR_SIZES[i], WEIGHT_CHUNK);
    }
    return (WeightList){on_device(tensors), TENSORS, chunks};
}

/* The cases of `update` compare that with the formulas. */
static void check_update_all(UpdateRule rule)
{
    StepDescriptor step = {.rates = {{0.1F, 1e-3F, 0.1F, 0.01F}}};
    Update update = {
        .rule = rule, .rates = step_on_device(step)->rates, .beta1 = 0.9F, .beta2 = 0.99F};
    WeightTensor *tensors = zeros(TENSORS, sizeof *tensors);
    float *together[TENSORS], *alone[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        size_t count = TENSOR_SIZES[i], states = count * rule_states(rule);
        float factor = (float)i / 8;
        together[i] = randoms(count);
        alone[i] = memcpy(zeros(count, 4), together[i], count * sizeof(float));
        tensors[i] = (WeightTensor){on_device(together[i]),    on_device(zeros(states, 4)),
                                    on_device(randoms(count)), .rate_factor = 1 + factor,
                                    .decay = factor,           .l1 = factor / 2,
                                    .l2 = factor / 3};
        Update own = update;
        own.rate_factor = tensors[i].rate_factor;
        own.decay = tensors[i].decay;
        own.l1 = tensors[i].l1;
        own.l2 = tensors[i].l2;
        float *own_state = on_device(zeros(states, 4));
        for (size_t run = 0; run < 2; run++)
            device->update(device, &own, count, on_device(alone[i]), own_state,
                           tensors[i].gradients);
    }
    WeightList list = list_on_device(tensors);
    for (size_t run = 0; run < 2; run++)
        device->update_all(device, &update, &list);
    for (size_t i = 0; i < TENSORS; i++) {
        const float *found = downloaded(together[i]), *expected = downloaded(alone[i]);
        for (size_t j = 0; j < TENSOR_SIZES[i]; j++)
            assert_near(found[j], expected[j], 1e-6);
    }
    release_all();
}

static void test_update_all(void **state)
{
    (void)state;
    for (UpdateRule rule = RULE_SGD; rule <= RULE_ADAM; rule++)
        check_update_all(rule);
}

static void test_round_weights(void **state)
{
    (void)state;
    if (!device->uses[OPTIMIZATION_16_BIT_ACTIVATIONS])
        skip();
    is_16_bit = true;
    WeightTensor *tensors = zeros(TENSORS, sizeof *tensors);
    float *weights[TENSORS], *rounded[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        tensors[i].weights = on_device(weights[i] = randoms(TENSOR_SIZES[i]));
        tensors[i].rounded = on_device(rounded[i] = activations(TENSOR_SIZES[i]));
    }
    WeightList list = list_on_device(tensors);
    device->round_weights(device, &list);
    for (size_t i = 0; i < TENSORS; i++) {
        const float *found = downloaded(rounded[i]);
        for (size_t j = 0; j < TENSOR_SIZES[i]; j++)
            assert_near(found[j], as_activation(weights[i][j]), 0);
    }
    is_16_bit = false;
    release_all();
}

/* 1 + 2^-8 and 1 + 3 * 2^-8 lie halfway between two numbers of bf16, and go to the even one. */
static void test_conversions_to_and_from_bf16(void **state)
{
    (void)state;
    enum { COUNT = 1001 };
    float *floats = randoms(COUNT), *widened = zeros(COUNT, sizeof(float));
    uint16_t *rounded = zeros(COUNT, sizeof *rounded);
    floats[0] = 1 + 0x1p-8F;
    floats[1] = 1 + 0x3p-8F;
    device->narrow_to_bf16(device, COUNT, on_device(floats), on_device(rounded));
    device->widen_from_bf16(device, COUNT, on_device(rounded), on_device(widened));
    const float *found = downloaded(widened);
    assert_near(found[0], 1, 0);
    assert_near(found[1], 1 + 0x1p-6, 0);
    for (size_t i = 0; i < COUNT; i++) {
        assert_near(found[i], floats[i], fabsf(floats[i]) * 0x1p-8);
        assert_near(found[i], bf16_to_float(bf16_from_float(floats[i])), 0);
    }
    release_all();
}

int run_gpu_cases(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_recording_is_replayed_only_with_the_same_arguments),
        cmocka_unit_test(test_a_transfer_during_a_recording_follows_the_operations_before_it),
        cmocka_unit_test(test_too_many_shapes_do_not_make_every_step_a_capture),
        cmocka_unit_test(test_downloads_beside_later_work),
        cmocka_unit_test(test_released_memory_outlives_the_work_that_uses_it),
        cmocka_unit_test(test_rows_load),
        cmocka_unit_test(test_update_all),
        cmocka_unit_test(test_conversions_to_and_from_bf16),
        cmocka_unit_test(test_round_weights)};
    return device->is_host ? 0 : cmocka_run_group_tests(tests, NULL, NULL);
}
