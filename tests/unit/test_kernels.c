/* One list of cases for every operation of every device, against plain formulas in double.
 *
 *   test_kernels                      each instruction set that this CPU has
 *   test_kernels PLUGIN [PRECISION]   a CUDA plugin, or the emulator */
#include "tests/unit/mirrored.h"

#include "kernels/devices.h"
#include "pipeline/base/memory.h"

#include <string.h>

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
                             &(Columns){1, count, count, count, staged, .to = to + step * FLOATS});
    }
    assert_memory_equal(downloaded(seen), seen, (size_t)STEPS * FLOATS * sizeof *seen);
    for (size_t i = 0; i < 2; i++)
        device->release_pinned(device, staging_buffers[i]);
    release_all();
}

static int run_cases(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_staging)};
    print_message("%s\n", device->description);
    return cmocka_run_group_tests(tests, NULL, NULL) + run_linear_cases() + run_click_cases() +
           run_update_cases() + run_sequence_cases() + run_sentence_cases() +
           run_attention_cases() + run_gpu_cases();
}

/* The check at the start is left out, since it would turn off an optimization that is wrong. */
static void use_all_optimizations(void)
{
    bool has_16_bits = device->precision >= PRECISION_BF16;
    for (Optimization each = 0; each < OPTIMIZATIONS; each++)
        device->uses[each] = has_16_bits || (each != OPTIMIZATION_16_BIT_ACTIVATIONS &&
                                             each != OPTIMIZATION_TENSOR_CORE_ATTENTION);
}

int main(int count, char **words)
{
    DeviceOptions options = {.device = count > 1 ? DEVICE_CUDA : DEVICE_CPU,
                             .plugin = words[1],
                             .kernels = CUDA_KERNELS_PLAIN,
                             .threads = 3};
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
    if (!device->is_host)
        use_all_optimizations();
    int failures = run_cases();
    for (Isa isa = ISA_PORTABLE; count == 1 && isa < machine_isa(); isa++) {
        device = cpu_open(isa, devices.pool);
        failures += run_cases();
        device->close(device);
    }
    devices_close(&devices);
    return failures > 0;
}
