/* The int8 linear layer, with each kernel that this CPU runs and each that can be emulated. */
#include "tests/unit/support.h"

#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const Int8Kernel int8_avx512_emulated, int8_vnni_avx2_emulated, int8_vnni_avx512_emulated;

static const Int8Kernel *kernel;
static bool is_emulated;
static Device *devices[2]; /* with one thread, and with three */

typedef enum Values {
    VALUES_UNIFORM,
    VALUES_OUTLIERS,
    VALUES_CONSTANT,  /* the largest sums that a block can have */
    VALUES_PAIRS,     /* the largest sums that two adjacent products can have */
    VALUES_ONE_HALF,  /* all of a block's weight is in one 16-bit lane */
    VALUES_MINUSCULE, /* their squares are too small for a float */
    VALUES_ZERO,
    VALUES_KINDS
} Values;

static float draw(void)
{
    static uint64_t count;
    return 2 * (float)random_unit(random_at(7, count++)) - 1;
}

static float value_at(Values kind, size_t column)
{
    switch (kind) {
    case VALUES_UNIFORM: return draw();
    case VALUES_OUTLIERS: return draw() * (column % 97 == 5 ? 60.0F : 1.0F);
    case VALUES_CONSTANT: return 3;
    case VALUES_PAIRS: return column % INT8_BLOCK < 2 ? 5 : 0;
    case VALUES_ONE_HALF: return column % 4 < 2 ? 0 : 1;
    case VALUES_MINUSCULE: return 1e-25F;
    default: return 0;
    }
}

/* Every other row has the opposite sign. */
static float *matrix_of(Values kind, size_t rows, size_t columns)
{
    float *values = memory_resize(NULL, rows * columns, sizeof *values);
    for (size_t i = 0; i < rows * columns; i++)
        values[i] = value_at(kind, i % columns) * (i / columns % 2 ? -1.0F : 1.0F);
    return values;
}

typedef struct Case {
    Linear linear;
    Int8Weights *weights;
} Case;

static Case run_case(size_t rows, size_t inputs, size_t outputs, Values x, Values weight)
{
    Error error;
    Case made = {.linear = {rows, inputs, outputs, .x = matrix_of(x, rows, inputs),
                            .weight = matrix_of(weight, outputs, inputs),
                            .bias = rows % 2 ? matrix_of(VALUES_UNIFORM, 1, outputs) : NULL,
                            .y = matrix_of(VALUES_UNIFORM, rows, outputs)}};
    assert_ok(made.weights =
                  cpu_int8_pack(devices[1], made.linear.weight, inputs, outputs, &error));
    cpu_int8_linear(devices[0], &made.linear, made.weights);
    return made;
}

static void free_case(const Case *done)
{
    free((void *)done->linear.x);
    free((void *)done->linear.weight);
    free((void *)done->linear.bias);
    free(done->linear.y);
    devices[1]->release(devices[1], done->weights);
}

static float multiply_add(float a, float b, float c)
{
    return kernel == &int8_portable ? a * b + c : fmaf(a, b, c);
}

/* With 64-bit sums, which cannot saturate or wrap. Only the scales come from the code under test.
 */
static float exact_result(const Case *of, size_t row, size_t output)
{
    const Linear *linear = &of->linear;
    float total = 0, scale = of->weights->scales[output];
    for (size_t first = 0; first < linear->inputs; first += INT8_BLOCK) {
        size_t count = MINIMUM(INT8_BLOCK, linear->inputs - first);
        float x[INT8_BLOCK] = {0};
        memcpy(x, linear->x + row * linear->inputs + first, count * sizeof *x);
        Int8Block block;
        kernel->quantize(x, INT8_BLOCK, &block, 0);
        long sum = 0;
        for (size_t i = 0; i < count; i++)
            sum += lrintf(x[i] * (1 / block.scales[0])) *
                   lrintf(linear->weight[output * linear->inputs + first + i] * (1 / scale));
        total = multiply_add((float)sum, block.scales[0], total);
    }
    return multiply_add(total, scale, linear->bias ? linear->bias[output] : 0);
}

static void check_exact(size_t rows, size_t inputs, size_t outputs, Values x, Values weight)
{
    Case done = run_case(rows, inputs, outputs, x, weight);
    for (size_t i = 0; i < rows * outputs; i++) {
        float expected = exact_result(&done, i / outputs, i % outputs);
        if (!(done.linear.y[i] == expected))
            fail_msg("%zu x %zu x %zu, values %d and %d: element %zu is %.9g and not %.9g", rows,
                     inputs, outputs, x, weight, i, done.linear.y[i], expected);
    }
    free_case(&done);
}

static void test_no_values_saturate_or_overflow_a_sum(void **state)
{
    (void)state;
    for (Values x = 0; x < VALUES_KINDS; x++)
        for (Values weight = 0; weight < VALUES_KINDS; weight++)
            check_exact(2, 130, 4, x, weight);
}

static void test_partial_tiles_blocks_and_panels(void **state)
{
    (void)state;
    static const size_t INPUTS[] = {1, 63, 64, 65, 200}, OUTPUTS[] = {1, 15, 16, 17, 64, 65, 130};
    for (size_t i = 0; i < COUNT_OF(INPUTS) * COUNT_OF(OUTPUTS); i++)
        check_exact(1 + i % 13, INPUTS[i % COUNT_OF(INPUTS)], OUTPUTS[i % COUNT_OF(OUTPUTS)],
                    VALUES_OUTLIERS, VALUES_UNIFORM);
}

static void test_results_are_close_to_fp32_with_each_activation(void **state)
{
    (void)state;
    enum { ROWS = 3, OUTPUTS = 300 };
    for (Activation activation = 0; activation <= ACTIVATION_TANH; activation++) {
        Case done = run_case(ROWS, 100, OUTPUTS, VALUES_UNIFORM, VALUES_UNIFORM);
        float expected[ROWS * OUTPUTS];
        done.linear.activation = activation;
        cpu_int8_linear(devices[0], &done.linear, done.weights);
        Linear plain = done.linear;
        plain.y = expected;
        devices[0]->linear_forward(devices[0], &plain);
        double errors = 0, squares = 0;
        for (size_t i = 0; i < COUNT_OF(expected); i++) {
            errors += pow(done.linear.y[i] - expected[i], 2);
            squares += pow(expected[i], 2);
        }
        assert_true(errors > 0 && sqrt(errors / squares) < 0.03);
        free_case(&done);
    }
}

static void test_gelu_is_within_its_stated_error(void **state)
{
    (void)state;
    enum { COUNT = 20003 };
    static float y[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        y[i] = i ? (float)i / 100 - 100 : NAN;
    if (kernel->gelu)
        kernel->gelu(COUNT, y);
    else
        ((Cpu *)devices[0])->rows->gelu(COUNT, y, NULL);
    assert_true(isnan(y[0]));
    for (size_t i = 1; i < COUNT; i++) {
        double x = (float)i / 100 - 100;
        assert_true(fabs(y[i] - x * (1 + erf(x / sqrt(2))) / 2) < 0.0002);
    }
}

static void test_a_row_depends_neither_on_its_batch_nor_on_the_threads(void **state)
{
    (void)state;
    enum { INPUTS = 130, OUTPUTS = 270 };
    Case all = run_case(211, INPUTS, OUTPUTS, VALUES_OUTLIERS, VALUES_UNIFORM);
    for (size_t rows = 1; rows <= all.linear.rows; rows += 70) {
        size_t first = all.linear.rows - rows;
        Linear some = all.linear;
        some.rows = rows;
        some.x += first * INPUTS;
        some.y = matrix_of(VALUES_ZERO, rows, OUTPUTS);
        cpu_int8_linear(devices[1], &some, all.weights);
        assert_memory_equal(some.y, all.linear.y + first * OUTPUTS, rows * OUTPUTS * sizeof(float));
        free(some.y);
    }
    free_case(&all);
}

static void test_an_input_that_is_not_finite_spoils_only_its_row(void **state)
{
    (void)state;
    enum { INPUTS = 70, OUTPUTS = 3 };
    for (size_t column = 0; column < INPUTS; column += 3) {
        Case done = run_case(2, INPUTS, OUTPUTS, VALUES_UNIFORM, VALUES_UNIFORM);
        ((float *)done.linear.x)[column] = column % 5 ? NAN : INFINITY;
        cpu_int8_linear(devices[0], &done.linear, done.weights);
        for (size_t i = 0; i < OUTPUTS; i++)
            assert_true(isnan(done.linear.y[i]) &&
                        done.linear.y[OUTPUTS + i] == exact_result(&done, 1, i));
        free_case(&done);
    }
}

static int run_with(const char *name, const Int8Kernel *chosen)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_values_saturate_or_overflow_a_sum),
        cmocka_unit_test(test_partial_tiles_blocks_and_panels),
        cmocka_unit_test(test_results_are_close_to_fp32_with_each_activation),
        cmocka_unit_test(test_gelu_is_within_its_stated_error),
        cmocka_unit_test(test_a_row_depends_neither_on_its_batch_nor_on_the_threads),
        cmocka_unit_test(test_an_input_that_is_not_finite_spoils_only_its_row)};
    print_message("%s%s\n", name, is_emulated ? ", emulated" : "");
    ((Cpu *)devices[0])->int8 = ((Cpu *)devices[1])->int8 = kernel = chosen;
    return cmocka_run_group_tests(tests, NULL, NULL);
}

static int run_with_x86_kernels(void)
{
    int failures = 0;
#ifdef __x86_64__
    Isa isa = machine_isa();
    if (isa == ISA_PORTABLE)
        return 0;
    failures += run_with("AVX2", &int8_avx2);
    if (int8_kernel_for(ISA_AVX2) == &int8_vnni_avx2)
        failures += run_with("AVX-VNNI", &int8_vnni_avx2);
    if (isa == ISA_AVX512)
        failures += run_with("AVX-512", &int8_avx512);
    if (int8_kernel_for(isa) == &int8_vnni_avx512)
        failures += run_with("AVX-512 VNNI", &int8_vnni_avx512);
    is_emulated = true;
    failures += run_with("AVX-VNNI", &int8_vnni_avx2_emulated);
    failures += run_with("AVX-512", &int8_avx512_emulated);
    failures += run_with("AVX-512 VNNI", &int8_vnni_avx512_emulated);
#endif
    return failures;
}

int main(void)
{
    Error error;
    ThreadPool *pools[] = {thread_pool_create(1, &error), thread_pool_create(3, &error)};
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        devices[i] = cpu_open(machine_isa(), pools[i]);
    int failures = run_with("portable", &int8_portable);
    failures += run_with_x86_kernels();
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        devices[i]->close(devices[i]);
        thread_pool_destroy(pools[i]);
    }
    return failures;
}
