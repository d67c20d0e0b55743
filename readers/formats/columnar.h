/* The format of Parquet, ORC and Arrow files: examples from columns in Arrow's C data interface.
 *
 * Its rows are not in a chunk's bytes. The chunk has one byte that stands for each row, and its
 * span has a decoder of its own, which holds the row group. */
#pragma once

#include "readers/formats/arrow_c_data.h"

#include "pipeline/loader/format.h"

/* Opens a sample that has a `table`. */
Decoder *columnar_open(const Decoding *decoding, const Sample *sample, Error *error);

/* The columns that the decoder needs, or NULL if it is of another format. */
const Projection *columnar_projection(const Decoder *decoder);

/* A row group that is matched to the fields. It is freed once it has been released, and the
 * decoders of its rows have been closed. */
typedef struct ColumnarRows ColumnarRows;

/* Takes the row group over. */
ColumnarRows *columnar_rows_create(const Decoder *decoder, RowGroup *group);
void columnar_rows_release(ColumnarRows *rows);

/* A decoder for the rows from `first` on. It decodes only while the file's decoder is open. */
Decoder *columnar_rows_decoder(ColumnarRows *rows, int64_t first);

void row_group_free(RowGroup *group);
