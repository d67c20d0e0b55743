/* Trains a table that stays on the host, on a GPU, without waiting for each step.
 *
 * A step's rows are sent whole, with their optimiser state. The GPU updates them in a working set,
 * which is then downloaded beside the next step, and written back to the table during the step
 * after that. So when the host sends the rows of step n + 1, the table lacks the updates of step n.
 * The GPU takes the rows that both steps use from step n's working set, in place of those sent. */
#pragma once

#include "trainer/model/embedding/table.h"

typedef struct WorkingSet {
    float *on_device, *pinned; /* [capacity][table->floats] */
    uint32_t *rows;            /* their numbers in the table */
    size_t count, capacity;
    uint64_t ticket;
    bool is_downloading; /* the table does not have these rows' floats yet */
} WorkingSet;

/* Set the first three members, and zero the rest. */
typedef struct WorkingRows {
    Table *table;
    Device *device, *host;
    WorkingSet sets[2];
    bool current;
    uint32_t *slots; /* a hash set of places in the previous working set, by row number */
    size_t slot_capacity;
} WorkingRows;

/* Begins a step on these rows of the table, any of which may be NO_ROW. It copies their floats to
 * `sent`, and sets the source of each row that is ROW_IS_CURRENT and lies in the previous set. */
bool working_rows_begin(WorkingRows *working, const uint32_t *rows, size_t count, float *sent,
                        uint32_t *sources, Error *error);

/* Once the step's updates have been queued, starts the download. */
void working_rows_end(WorkingRows *working);

/* Waits for the steps so far, and writes their rows back to the table. */
void working_rows_write_back(WorkingRows *working);

/* The table must still exist. */
void working_rows_free(WorkingRows *working);
