#include "tests/unit/mirrored.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <stdlib.h>

enum { MOST_BUFFERS = 64 };

Device *device;
double gemm_tolerance = 2e-6;

static struct {
    void *host, *on_device;
    size_t bytes;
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
    if (!buffers[i].on_device) {
        assert_ok(buffers[i].on_device = device->allocate(device, buffers[i].bytes, &error));
        device->upload(device, buffers[i].on_device, host, buffers[i].bytes);
    }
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
    void *copy = zeros(bytes, 1);
    device->download(device, copy, on_device(host), bytes);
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
