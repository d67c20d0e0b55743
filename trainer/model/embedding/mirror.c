#include "trainer/model/embedding/mirror.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

enum { SMALLEST_MIRROR = 1 << 12, TRANSFER_FLOATS = 1 << 20 };

/* The share of the device's free memory that the mirror leaves to the activations. */
enum { SPARED_ONE_IN = 4 };

static size_t rows_that_fit(const Mirror *mirror)
{
    size_t available = mirror->device->memory_available(mirror->device);
    return (available - available / SPARED_ONE_IN) / sizeof(float) / mirror->table->floats;
}

bool mirror_can_hold(const Mirror *mirror, size_t rows)
{
    return rows <= mirror->rows || rows <= rows_that_fit(mirror);
}

bool mirror_reserve(Mirror *mirror, size_t rows, Error *error)
{
    if (rows <= mirror->rows)
        return true;
    Device *device = mirror->device;
    size_t floats = mirror->table->floats;
    rows = MAXIMUM(rows, MINIMUM(MAXIMUM(2 * rows, SMALLEST_MIRROR), rows_that_fit(mirror)));
    float *larger = device->allocate(device, rows * floats * sizeof(float), error);
    if (!larger)
        return error_hint(error, "Set table.placement = host, or lower table.max_memory.");
    device->copy_columns(
        device, &(Columns){mirror->rows, floats, floats, floats, mirror->floats, .to = larger});
    device->release(device, mirror->floats);
    mirror->floats = larger;
    mirror->rows = rows;
    return true;
}

static size_t rows_per_transfer(const Mirror *mirror)
{
    return MINIMUM(MAXIMUM(TRANSFER_FLOATS / mirror->table->floats, 1), mirror->rows);
}

void mirror_push(const Mirror *mirror)
{
    const Table *table = mirror->table;
    size_t most = rows_per_transfer(mirror), floats = table->floats;
    float *compact = memory_resize(NULL, most * floats, sizeof *compact);
    for (size_t first = 0; first < table->end; first += most) {
        size_t count = MINIMUM(most, table->end - first);
        for (size_t i = 0; i < count; i++)
            memcpy(compact + i * floats, table_floats(table, (uint32_t)(first + i)),
                   floats * sizeof *compact);
        mirror->device->upload(mirror->device, mirror->floats + first * floats, compact,
                               count * floats * sizeof *compact);
    }
    free(compact);
}

/* Some rows on their way to the host. */
typedef struct Pull {
    const Mirror *mirror;
    uint32_t *rows, *rows_on_device;
    float *compact, *compact_on_device;
    size_t count;
} Pull;

static void pull_listed_rows(Pull *pull)
{
    Device *device = pull->mirror->device;
    const Table *table = pull->mirror->table;
    size_t floats = table->floats, count = pull->count;
    device->upload(device, pull->rows_on_device, pull->rows, count * sizeof *pull->rows);
    device->rows_gather(
        device,
        &(Rows){pull->mirror->floats, floats, 0, floats, count, pull->rows_on_device, floats},
        pull->compact_on_device);
    device->download(device, pull->compact, pull->compact_on_device,
                     count * floats * sizeof(float));
    for (size_t i = 0; i < count; i++)
        memcpy(table_floats(table, pull->rows[i]), pull->compact + i * floats,
               floats * sizeof(float));
    pull->count = 0;
}

bool mirror_pull(const Mirror *mirror, const uint64_t *wanted, Error *error)
{
    if (!mirror->rows)
        return true;
    Device *device = mirror->device;
    const Table *table = mirror->table;
    size_t most = rows_per_transfer(mirror), end = table->end;
    end = MINIMUM(end, mirror->rows);
    float *on_device = device->allocate(device, most * (table->floats + 1) * sizeof(float), error);
    if (!on_device)
        return error_hint(error, "Set table.placement = host, or lower table.max_memory.");
    Pull pull = {.mirror = mirror,
                 .rows = memory_resize(NULL, most, sizeof *pull.rows),
                 .rows_on_device = (uint32_t *)(on_device + most * table->floats),
                 .compact = memory_resize(NULL, most * table->floats, sizeof *pull.compact),
                 .compact_on_device = on_device};
    for (size_t word = 0; word * 64 < end; word++)
        for (uint64_t bits = wanted ? wanted[word] & table->live[word] : UINT64_MAX; bits;
             bits &= bits - 1) {
            uint32_t row = (uint32_t)(word * 64) + (uint32_t)__builtin_ctzll(bits);
            if (row < end)
                pull.rows[pull.count++] = row;
            if (pull.count == most)
                pull_listed_rows(&pull);
        }
    pull_listed_rows(&pull);
    free(pull.rows);
    free(pull.compact);
    device->release(device, on_device);
    return device->is_healthy(device, error);
}

void mirror_free(Mirror *mirror)
{
    if (mirror->floats)
        mirror->device->release(mirror->device, mirror->floats);
    mirror->floats = NULL;
    mirror->rows = 0;
}
