/* The cases of test_kernels for linear layers. */
#include "tests/unit/mirrored.h"

#include "pipeline/base/memory.h"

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
                        (gemm_tolerance + activation_tolerance()) * (size + 0.01));
        }
}

static const void *rounded_on_device(const float *weights, size_t count)
{
    return on_device(memcpy(activations(count), weights, count * sizeof *weights));
}

static void check_linear(size_t rows, size_t inputs, size_t outputs, unsigned options)
{
    bool relu = options & 1, accumulate = options & 4;
    float *x = activations(rows * inputs), *weight = randoms(outputs * inputs),
          *bias = options & 2 ? NULL : randoms(outputs);
    bool is_y_16_bit = is_16_bit && !(options & 16), is_rounded = is_16_bit && !(options & 32);
    float *(*new_y)(size_t) = is_y_16_bit ? activations : randoms;
    float *y = new_y(rows * outputs), *dy = new_y(rows * outputs), *dx = activations(rows * inputs);
    float *dweight = randoms(outputs * inputs), *dbias = bias ? randoms(outputs) : NULL;
    Linear linear = {rows,
                     inputs,
                     outputs,
                     relu ? ACTIVATION_RELU : ACTIVATION_NONE,
                     on_device(x),
                     on_device(weight),
                     on_device(bias),
                     on_device(y),
                     .is_x_sparse = relu,
                     .sums_in_blocks = options % 3 == 1,
                     .is_x_16_bit = is_16_bit,
                     .is_y_16_bit = is_y_16_bit,
                     .rounded_weight =
                         is_rounded ? rounded_on_device(weight, outputs * inputs) : NULL,
                     .rounded_bias = is_rounded && bias ? rounded_on_device(bias, outputs) : NULL};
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

static void test_linear_in_16_bits(void **state)
{
    if (!device->uses[OPTIMIZATION_16_BIT_ACTIVATIONS])
        skip();
    is_16_bit = true;
    test_linear(state);
    is_16_bit = false;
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

int run_linear_cases(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_linear), cmocka_unit_test(test_linear_in_16_bits),
        cmocka_unit_test(test_leaving_out_zeros_changes_no_sum),
        cmocka_unit_test(test_a_row_gives_the_same_bits_in_any_batch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
