/* Guesses the role of a click log's column that is not the label. */
#pragma once

#include "trainer/tasks/init/column_sample.h"

/* `labels` has 0, 1 or NaN for each row. Warns of a column that leaks the label. */
void guess_feature(const ColumnSample *sample, Column *column, const float *labels);
