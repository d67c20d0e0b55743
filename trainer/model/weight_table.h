/* A WeightList in device memory. It is listed anew for each use, and sent only if it has changed.
 */
#pragma once

#include "kernels/device.h"

/* Start from a zeroed one. */
typedef struct WeightTable {
    WeightTensor *on_host, *on_device;
    WeightList list;
    bool is_changed;
} WeightTable;

/* Makes room for this many tensors, unless it has been opened already. */
bool weight_table_open(WeightTable *table, Device *device, size_t most, Error *error);
void weight_table_free(WeightTable *table, Device *device);

/* The table sets the tensor's first_chunk, and leaves an empty tensor out. */
void weight_table_add(WeightTable *table, WeightTensor tensor);

/* Returns the tensors that were added since the last call. */
WeightList weight_table_send(WeightTable *table, Device *device);
