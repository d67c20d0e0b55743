/* A text model's word embeddings are one dense parameter, of which a job may use few rows. A row
 * that has never been used has a gradient and an optimiser's state of zeros, so a step only decays
 * its weights. These CPU operations skip the rest of the work on such rows. They give the same bits
 * as Device.clear, Device.sum_squares and Device.update. */
#pragma once

#include "kernels/device.h"

typedef struct UsedRows {
    size_t rows, width;
    bool *is_used;
} UsedRows;

/* Marks the rows that a gather reads; or those that are not all zeros in the matrix. */
void used_rows_mark_gathered(const UsedRows *used, const Gather *gather);
void used_rows_mark_nonzero(Device *cpu, const UsedRows *used, const float *matrix);

void used_rows_clear(Device *cpu, const UsedRows *used, float *gradients);

/* The table's gradients are those of x from `start` on. `used` may be NULL. */
void used_rows_sum_squares(Device *cpu, const UsedRows *used, size_t start, size_t count,
                           const float *x, double *sum);

/* Whether the update only decays a weight whose gradient and state are zero. */
static inline bool used_rows_suit(const Update *update)
{
    return update->rule != RULE_FTRL && update->l2 == 0;
}

void used_rows_update(Device *cpu, const UsedRows *used, const Update *update, float *weights,
                      float *state, const float *gradients);
