/* Finds the columns that give the label away, and so would not be known when a model scores.
 * `labels` has 0, 1 or NaN for each row. */
#pragma once

#include "trainer/tasks/init/column.h"

/* The AUC of predicting the label from one column alone, or 0 if the sample is too small. */
typedef struct ColumnAuc {
    double by_value, by_size;
} ColumnAuc;

ColumnAuc guess_column_auc(const Column *column, const float *labels);

/* Warns if the column, one of `column_count`, may leak. If its name agrees, it is set to ignore. */
void guess_leaks(Column *column, const float *labels, ColumnAuc auc, size_t column_count);
