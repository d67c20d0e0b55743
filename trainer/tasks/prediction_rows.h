/* Predictions as rows of a table: the id field, and then a column for each probability, or for each
 * member of a prediction that is JSON. A bad record is a row of nulls. */
#pragma once

#include "pipeline/loader/batch.h"
#include "trainer/model/predictor.h"
#include "trainer/tasks/parquet_output.h"

/* If the model has an id field, the batch must have been decoded with Decoding.keeps_ids. */
bool prediction_rows_write(ParquetOutput *output, const Model *model, const Batch *batch,
                           const Predictions *predictions, Error *error);
