/* Properties of the 16-bit and 8-bit forms of a vector. tests/parity compares them with NumPy. */
#include "tests/unit/support.h"

#include "pipeline/base/half.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/embedding/quantize.h"

#include <math.h>

enum { WIDEST = 40 };
static const uint16_t LARGEST_HALF = 0x7bff;

static void test_every_half_has_its_value(void **state)
{
    (void)state;
    for (uint16_t half = 0; half <= LARGEST_HALF; half++) {
        int exponent = half >> 10, fraction = half & 1023;
        double expected = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
        assert_true(half_to_float(half) == expected);
        assert_true(half_to_float(half | 0x8000) == -expected);
        assert_int_equal(half_from_float((float)expected), half);
        assert_int_equal(half_from_float((float)-expected), half | 0x8000);
    }
    assert_true(half_to_float(0x7c00) == INFINITY && half_to_float(0xfc00) == -INFINITY);
    assert_true(isnan(half_to_float(0x7c01)) && isnan(half_to_float(0xffff)));
}

static void test_a_float_rounds_to_the_nearest_half_and_a_tie_to_the_even_one(void **state)
{
    (void)state;
    for (uint16_t half = 0; half < LARGEST_HALF; half++) {
        float middle = (half_to_float(half) + half_to_float((uint16_t)(half + 1))) / 2;
        assert_int_equal(half_from_float(nextafterf(middle, 0)), half);
        assert_int_equal(half_from_float(middle), half + half % 2);
        assert_int_equal(half_from_float(nextafterf(middle, INFINITY)), half + 1);
    }
}

/* The vector is decoded from an odd address, since a row gives it no alignment. */
static float round_to_bytes(size_t width, const float *weights, float *decoded)
{
    char bytes[1 + SCALE_BYTES + WIDEST], *vector = bytes + 1;
    uint16_t scale;
    assert_true(quantize(ROW_PRECISION_INT8, width, 1, weights, vector + SCALE_BYTES, &scale));
    memcpy(vector, &scale, SCALE_BYTES);
    dequantize(ROW_PRECISION_INT8, width, vector, decoded);
    return half_to_float(scale);
}

static void test_bytes_are_within_half_a_step_at_any_magnitude(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20000; seed++) {
        size_t width = 1 + seed % WIDEST;
        int exponent = (int)(random_mix(seed) % 60) - 44;
        float weights[WIDEST], decoded[WIDEST], largest = 0;
        for (size_t i = 0; i < width; i++) {
            weights[i] = ldexpf((float)(int32_t)random_at(seed, i), exponent - 31);
            largest = fmaxf(largest, fabsf(weights[i]));
        }
        float scale = round_to_bytes(width, weights, decoded);
        assert_true(scale <= largest / 127 * 1.002F + 0x1p-24F);
        for (size_t i = 0; i < width; i++)
            assert_true(fabsf(decoded[i] - weights[i]) <= scale * 0.50001F);
    }
}

static void test_zeros_and_the_largest_weights_are_kept(void **state)
{
    (void)state;
    float decoded[2];
    assert_true(round_to_bytes(2, (float[]){0, -0.0F}, decoded) == 0);
    assert_true(decoded[0] == 0 && decoded[1] == 0);
    round_to_bytes(2, (float[]){HALF_LARGEST, -HALF_LARGEST}, decoded);
    assert_true(fabsf(decoded[0] / HALF_LARGEST - 1) < 1e-3F && decoded[1] == -decoded[0]);
}

static void test_a_weight_out_of_range_is_refused(void **state)
{
    (void)state;
    const float refused[] = {65505, -65505, INFINITY, NAN};
    uint16_t values[2], scales[1];
    for (RowPrecision form = ROW_PRECISION_FP16; form <= ROW_PRECISION_INT8; form++)
        for (size_t i = 0; i < COUNT_OF(refused); i++)
            assert_false(quantize(form, 2, 1, (float[]){1, refused[i]}, values, scales));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_half_has_its_value),
        cmocka_unit_test(test_a_float_rounds_to_the_nearest_half_and_a_tie_to_the_even_one),
        cmocka_unit_test(test_bytes_are_within_half_a_step_at_any_magnitude),
        cmocka_unit_test(test_zeros_and_the_largest_weights_are_kept),
        cmocka_unit_test(test_a_weight_out_of_range_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
