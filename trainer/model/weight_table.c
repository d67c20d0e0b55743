#include "trainer/model/weight_table.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

bool weight_table_open(WeightTable *table, Device *device, size_t most, Error *error)
{
    if (!table->on_host)
        table->on_host = memory_allocate(most, sizeof *table->on_host);
    if (!table->on_device)
        table->on_device = device->allocate(device, most * sizeof *table->on_device, error);
    return table->on_device;
}

void weight_table_free(WeightTable *table, Device *device)
{
    if (table->on_device)
        device->release(device, table->on_device);
    free(table->on_host);
}

void weight_table_add(WeightTable *table, WeightTensor tensor)
{
    if (!tensor.count)
        return;
    WeightTensor *known = &table->on_host[table->list.count++];
    tensor.first_chunk = table->list.chunks;
    table->list.chunks += divide_up(tensor.count, WEIGHT_CHUNK);
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c): bits count
    table->is_changed |= memcmp(known, &tensor, sizeof tensor) != 0;
    *known = tensor;
}

WeightList weight_table_send(WeightTable *table, Device *device)
{
    WeightList list = {table->on_device, table->list.count, table->list.chunks};
    if (table->is_changed)
        device->upload(device, table->on_device, table->on_host, list.count * sizeof *list.tensors);
    table->list = (WeightList){0};
    table->is_changed = false;
    return list;
}
