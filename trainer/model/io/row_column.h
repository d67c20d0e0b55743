/* One entry of manifest_of_rows, as a file stores it. Weights may be quantized there, and int8
 * weights are two tensors: NAME and NAME_scale. Every other entry is one tensor of its own type. */
#pragma once

#include "trainer/model/io/tensor_manifest.h"

typedef struct RowColumn {
    RowPrecision precision; /* in the file */
    size_t width;
    Array values, scales;
    bool is_dequantized; /* reading gives floats, and not quantized vectors */
    size_t row_bytes;    /* of a row in memory: as it is given to `write`, or as `read` gives it */
} RowColumn;

/* `precision` is that of the whole model, in both `declare` and `find`. */
RowColumn row_column_declare(TensorFile *file, const ManifestEntry *entry, RowPrecision precision,
                             size_t rows);

/* Takes weights as floats. Fails if one is too large to be quantized. */
bool row_column_write(const TensorFile *file, const RowColumn *column, size_t first, size_t count,
                      const void *rows, Error *error);

/* As tensors_find. A table of floats can read any file, and a quantized one only its own form. */
bool row_column_find(const TensorFile *file, const ManifestEntry *entry, RowPrecision precision,
                     size_t rows, RowColumn *column, Error *error);

/* Gives the rows in the form that the entry's table holds. */
bool row_column_read(const TensorFile *file, const RowColumn *column, size_t first, size_t count,
                     void *rows, Error *error);
