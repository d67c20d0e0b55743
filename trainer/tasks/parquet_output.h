/* Writes rows to a Parquet file, which appears whole or not at all. A column comes into being with
 * its first value, and is null in the rows that give it none. */
#pragma once

#include "readers/formats/scan.h"
#include "readers/store/object_store.h"

typedef struct ParquetOutput ParquetOutput;

/* `name` is a path or an s3:// URL. */
ParquetOutput *parquet_output_open(const char *name, Patience patience, Error *error);

/* These give the current row a value. A text that is NULL, or a number that is NaN, is a null. A
 * column keeps its first type, and one that is new after the first row group is an error. */
void parquet_output_text(ParquetOutput *output, const char *column, Slice text);
void parquet_output_float(ParquetOutput *output, const char *column, float number);
void parquet_output_double(ParquetOutput *output, const char *column, double number);
bool parquet_output_end_row(ParquetOutput *output, Error *error);

/* Frees the output. The file is kept only if it `is_complete`. */
bool parquet_output_close(ParquetOutput *output, bool is_complete, Error *error);
