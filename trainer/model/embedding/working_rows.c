#include "trainer/model/embedding/working_rows.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

static Rows rows_in_table(const Table *table, const WorkingSet *set)
{
    return (Rows){table_floats(table, 0),
                  table->row_bytes / sizeof(float),
                  0,
                  table->floats,
                  set->count,
                  set->rows,
                  table->floats};
}

static void write_back(WorkingRows *working, WorkingSet *set)
{
    if (!set->is_downloading)
        return;
    Rows rows = rows_in_table(working->table, set);
    working->device->await_download(working->device, set->ticket);
    working->host->rows_scatter(working->host, &rows, set->pinned);
    set->is_downloading = false;
}

void working_rows_write_back(WorkingRows *working)
{
    write_back(working, &working->sets[!working->current]);
    write_back(working, &working->sets[working->current]);
}

static void free_set(Device *device, WorkingSet *set)
{
    if (set->on_device)
        device->release(device, set->on_device);
    if (set->pinned)
        device->release_pinned(device, set->pinned);
    free(set->rows);
    *set = (WorkingSet){0};
}

static bool reserve_set(const WorkingRows *working, WorkingSet *set, size_t count, Error *error)
{
    if (set->rows && count <= set->capacity)
        return true;
    Device *device = working->device;
    size_t capacity = count + count / 2 + 1,
           bytes = capacity * working->table->floats * sizeof(float);
    free_set(device, set);
    if (!(set->on_device = device->allocate(device, bytes, error)) ||
        !(set->pinned = device->allocate_pinned(device, bytes, error)))
        return error_hint(error, "Lower train.batch_size.");
    set->rows = memory_resize(NULL, capacity, sizeof *set->rows);
    set->capacity = capacity;
    return true;
}

/* The row's slot, or the empty slot at which the search for it ends. */
static uint32_t *find_slot(uint32_t *slots, int bits, const WorkingSet *set, uint32_t row)
{
    size_t slot = (uint32_t)(row * 0x9e3779b9U) >> (32 - bits);
    while (slots[slot] != NO_ROW && set->rows[slots[slot]] != row)
        slot = (slot + 1) & (((size_t)1 << bits) - 1);
    return &slots[slot];
}

static void find_previous_rows(WorkingRows *working, uint32_t *sources)
{
    _Static_assert(ROW_IS_CURRENT == NO_ROW, "an empty slot is the source of a row that was sent");
    const WorkingSet *previous = &working->sets[!working->current],
                     *current = &working->sets[working->current];
    int bits = 1;
    while (((size_t)1 << bits) < 3 * previous->count)
        bits++;
    ARRAY_RESERVE(working->slots, working->slot_capacity, (size_t)1 << bits);
    uint32_t *slots = memset(working->slots, 0xff, sizeof *slots << bits);
    for (uint32_t i = 0; i < previous->count; i++)
        if (previous->rows[i] != NO_ROW)
            *find_slot(slots, bits, previous, previous->rows[i]) = i;
    for (size_t i = 0; i < current->count; i++)
        if (sources[i] == ROW_IS_CURRENT)
            sources[i] = *find_slot(slots, bits, previous, current->rows[i]);
}

bool working_rows_begin(WorkingRows *working, const uint32_t *rows, size_t count, float *sent,
                        uint32_t *sources, Error *error)
{
    working->current = !working->current;
    WorkingSet *set = &working->sets[working->current];
    write_back(working, set);
    if (!reserve_set(working, set, count, error))
        return false;
    set->count = count;
    memcpy(set->rows, rows, count * sizeof *rows);
    Rows in_table = rows_in_table(working->table, set);
    working->host->rows_gather(working->host, &in_table, sent);
    if (working->sets[!working->current].is_downloading)
        find_previous_rows(working, sources);
    return true;
}

void working_rows_end(WorkingRows *working)
{
    WorkingSet *set = &working->sets[working->current];
    set->ticket =
        working->device->begin_download(working->device, set->pinned, set->on_device,
                                        set->count * working->table->floats * sizeof(float));
    set->is_downloading = true;
}

void working_rows_free(WorkingRows *working)
{
    working_rows_write_back(working);
    free_set(working->device, &working->sets[0]);
    free_set(working->device, &working->sets[1]);
    free(working->slots);
}
