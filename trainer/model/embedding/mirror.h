/* A copy of a table's floats in a GPU's memory, under the same row numbers. While a job trains, the
 * mirror has the current floats, and the table's own are stale. */
#pragma once

#include "trainer/model/embedding/table.h"

/* Set the first two members, and zero the rest. */
typedef struct Mirror {
    Table *table;
    Device *device;
    float *floats; /* [rows][table->floats] */
    size_t rows;
} Mirror;

/* Whether the device has the memory for so many rows, besides that for activations. */
bool mirror_can_hold(const Mirror *mirror, size_t rows);

/* Makes room for at least so many rows. */
bool mirror_reserve(Mirror *mirror, size_t rows, Error *error);

/* Copies all the table's rows to the mirror, which has room for them. */
void mirror_push(const Mirror *mirror);

/* Copies to the table its live rows whose bits are set. With `wanted` NULL it copies all rows, and
 * the resolve stage may be running. */
bool mirror_pull(const Mirror *mirror, const uint64_t *wanted, Error *error);

void mirror_free(Mirror *mirror);
