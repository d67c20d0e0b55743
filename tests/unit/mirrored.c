#include "tests/unit/mirrored.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <stdlib.h>

enum { MOST_BUFFERS = 64 };

Device *device;
double gemm_tolerance = 2e-6;
bool is_16_bit;

static struct {
    void *host, *on_device;
    size_t bytes;
    bool is_16_bit;
} buffers[MOST_BUFFERS];
static size_t buffer_count;
static uint64_t draws;

float draw(void)
{
    return 2 * random_unit(random_at(1, draws++)) - 1;
}

uint32_t draw_below(size_t bound)
{
    return random_below(random_at(2, draws++), (uint32_t)bound);
}

void *zeros(size_t count, size_t size)
{
    assert_true(buffer_count < MOST_BUFFERS);
    buffers[buffer_count].on_device = NULL;
    buffers[buffer_count].is_16_bit = false;
    buffers[buffer_count].bytes = count * size;
    return buffers[buffer_count++].host = memory_allocate(count, size);
}

float *randoms(size_t count)
{
    float *values = zeros(count, sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = draw();
    return values;
}

static int fraction_bits(void)
{
    return device->precision == PRECISION_BF16 ? 7 : 10;
}

static int least_exponent(void)
{
    return device->precision == PRECISION_BF16 ? -126 : -14;
}

static uint16_t to_16_bits(float value)
{
    int exponent = MAXIMUM(ilogbf(value), least_exponent());
    long bits = ((long)(exponent - least_exponent()) << fraction_bits()) +
                lrint(ldexp(fabsf(value), fraction_bits() - exponent));
    return (uint16_t)(signbit(value) ? bits | 0x8000 : bits);
}

static float from_16_bits(uint16_t bits)
{
    int one = 1 << fraction_bits(), field = (bits & 0x7fff) / one;
    if (field == 0x7fff / one)
        return NAN;
    float size = ldexpf((float)(bits % one + (field ? one : 0)),
                        MAXIMUM(field, 1) - 1 + least_exponent() - fraction_bits());
    return bits & 0x8000 ? -size : size;
}

float as_activation(float value)
{
    return is_16_bit ? from_16_bits(to_16_bits(value)) : value;
}

double activation_tolerance(void)
{
    return is_16_bit ? ldexp(1, -1 - fraction_bits()) : 0;
}

float *activations(size_t count)
{
    float *values = randoms(count);
    buffers[buffer_count - 1].is_16_bit = is_16_bit;
    for (size_t i = 0; i < count; i++)
        values[i] = as_activation(values[i]);
    return values;
}

static size_t buffer_of(const void *host)
{
    size_t i = 0;
    while (buffers[i].host != host)
        i++;
    return i;
}

void *on_device(const void *host)
{
    Error error;
    if (!host)
        return NULL;
    size_t i = buffer_of(host);
    if (buffers[i].on_device)
        return buffers[i].on_device;
    size_t bytes = buffers[i].is_16_bit ? buffers[i].bytes / 2 : buffers[i].bytes;
    uint16_t *rounded = buffers[i].is_16_bit ? memory_allocate(bytes, 1) : NULL;
    for (size_t j = 0; rounded && j < bytes / 2; j++)
        rounded[j] = to_16_bits(((const float *)host)[j]);
    assert_ok(buffers[i].on_device = device->allocate(device, bytes, &error));
    device->upload(device, buffers[i].on_device, rounded ? rounded : host, bytes);
    free(rounded);
    return buffers[i].on_device;
}

const StepDescriptor *step_on_device(StepDescriptor step)
{
    StepDescriptor *host = zeros(1, sizeof *host);
    *host = step;
    return on_device(host);
}

void *downloaded(const void *host)
{
    Error error;
    size_t bytes = buffers[buffer_of(host)].bytes;
    float *copy = zeros(bytes, 1);
    if (buffers[buffer_of(host)].is_16_bit) {
        uint16_t *rounded = memory_allocate(bytes / 2, 1);
        device->download(device, rounded, on_device(host), bytes / 2);
        for (size_t i = 0; i < bytes / sizeof *copy; i++)
            copy[i] = from_16_bits(rounded[i]);
        free(rounded);
    } else {
        device->download(device, copy, on_device(host), bytes);
    }
    assert_ok(device->is_healthy(device, &error));
    return copy;
}

void release_all(void)
{
    while (buffer_count) {
        device->release(device, buffers[--buffer_count].on_device);
        free(buffers[buffer_count].host);
    }
}

void check_all(const float *host, const double *expected, size_t count, bool adds, double tolerance)
{
    const float *found = downloaded(host);
    for (size_t i = 0; i < count; i++)
        assert_near(found[i], expected[i] + (adds ? host[i] : 0),
                    tolerance * (1 + fabs(expected[i])));
}

Dropout make_dropout(size_t rows, bool drops)
{
    static const StepDescriptor STEP = {.dropout_seed = 5};
    uint32_t *keys = zeros(rows, sizeof *keys);
    for (size_t i = 0; i < rows; i++)
        keys[i] = draw_below(UINT32_MAX);
    return drops ? (Dropout){77, 1U << 30, 4 / 3.0F, keys, &STEP} : (Dropout){0};
}

Dropout dropout_on_device(Dropout dropout)
{
    dropout.row_keys = on_device(dropout.row_keys);
    if (dropout.step)
        dropout.step = step_on_device(*dropout.step);
    return dropout;
}

double dropout_factor(const Dropout *dropout, size_t row, size_t head, size_t column)
{
    return arithmetic_dropout_factor(dropout, arithmetic_stream(dropout, row, (uint32_t)head),
                                     (uint32_t)column);
}
