#include "trainer/model/io/row_column.h"

#include "pipeline/base/half.h"
#include "pipeline/base/memory.h"
#include "trainer/model/embedding/quantize.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct ScaleName {
    char text[sizeof((ManifestEntry){0}.name) + sizeof "_scale"];
} ScaleName;

static ScaleName name_scales(const ManifestEntry *entry)
{
    ScaleName name;
    snprintf(name.text, sizeof name.text, "%s_scale", entry->name);
    return name;
}

static RowColumn column_of(const ManifestEntry *entry, RowPrecision precision)
{
    if (!entry->is_row_weights)
        return (RowColumn){0};
    return (RowColumn){.precision = kind_precision(entry->kind, precision),
                       .width = entry->columns};
}

static Element element_of(const ManifestEntry *entry, const RowColumn *column)
{
    if (column->precision == ROW_PRECISION_FP32)
        return entry->element;
    return column->precision == ROW_PRECISION_FP16 ? ELEMENT_F16 : ELEMENT_I8;
}

RowColumn row_column_declare(TensorFile *file, const ManifestEntry *entry, RowPrecision precision,
                             size_t rows)
{
    RowColumn column = column_of(entry, precision);
    column.values =
        tensors_declare(file, entry->name, element_of(entry, &column), rows, entry->columns);
    if (column.precision == ROW_PRECISION_INT8)
        column.scales = tensors_declare(file, name_scales(entry).text, ELEMENT_F16, rows, FLAT);
    column.row_bytes = column.width ? column.width * sizeof(float) : column.values.row_bytes;
    return column;
}

bool row_column_write(const TensorFile *file, const RowColumn *column, size_t first, size_t count,
                      const void *rows, Error *error)
{
    if (column->precision == ROW_PRECISION_FP32)
        return tensors_write(file, column->values, first, count, rows, error);
    void *values = memory_resize(NULL, count, column->values.row_bytes);
    uint16_t *scales = memory_resize(NULL, count, sizeof *scales);
    bool written = quantize(column->precision, column->width, count, rows, values, scales);
    if (!written) {
        error_set(error, "a weight of the table is beyond %.0f, so the model was not published",
                  (double)HALF_LARGEST);
        error_hint(error, "Lower the learning rate, or set publish.precision = fp32.");
    }
    if (written)
        written = tensors_write(file, column->values, first, count, values, error);
    if (written && column->precision == ROW_PRECISION_INT8)
        written = tensors_write(file, column->scales, first, count, scales, error);
    free(values);
    free(scales);
    return written;
}

bool row_column_find(const TensorFile *file, const ManifestEntry *entry, RowPrecision precision,
                     size_t rows, RowColumn *column, Error *error)
{
    *column = column_of(entry, precision);
    if (entry->precision != ROW_PRECISION_FP32 && entry->precision != precision)
        return error_set(error, "%s has %s rows, and the loaded model has %s rows", file->path,
                         CHOICE_NAME(ROW_PRECISION_CHOICES, precision),
                         CHOICE_NAME(ROW_PRECISION_CHOICES, entry->precision));
    if (!tensors_find(file, entry->name, element_of(entry, column), rows, entry->columns,
                      &column->values, error))
        return false;
    if (column->precision == ROW_PRECISION_INT8 &&
        !tensors_find(file, name_scales(entry).text, ELEMENT_F16, column->values.rows, FLAT,
                      &column->scales, error))
        return false;
    column->is_dequantized =
        column->precision != ROW_PRECISION_FP32 && entry->precision != precision;
    column->row_bytes = column->is_dequantized
                            ? column->width * sizeof(float)
                            : column->values.row_bytes + column->scales.row_bytes;
    return true;
}

/* Puts each row's scale, if it has one, before its values. */
static bool read_vectors(const TensorFile *file, const RowColumn *column, size_t first,
                         size_t count, char *vectors, Error *error)
{
    if (column->precision != ROW_PRECISION_INT8)
        return tensors_read(file, column->values, first, count, vectors, error);
    size_t width = column->width;
    char *values = memory_resize(NULL, count, width);
    uint16_t *scales = memory_resize(NULL, count, sizeof *scales);
    bool read = tensors_read(file, column->values, first, count, values, error) &&
                tensors_read(file, column->scales, first, count, scales, error);
    for (size_t i = 0; read && i < count; i++, vectors += SCALE_BYTES + width) {
        memcpy(vectors, &scales[i], SCALE_BYTES);
        memcpy(vectors + SCALE_BYTES, values + i * width, width);
    }
    free(values);
    free(scales);
    return read;
}

bool row_column_read(const TensorFile *file, const RowColumn *column, size_t first, size_t count,
                     void *rows, Error *error)
{
    if (!column->is_dequantized)
        return read_vectors(file, column, first, count, rows, error);
    size_t size = quantized_bytes(column->precision, column->width);
    char *vectors = memory_resize(NULL, count, size);
    bool read = read_vectors(file, column, first, count, vectors, error);
    for (size_t i = 0; read && i < count; i++)
        dequantize(column->precision, column->width, vectors + i * size,
                   (float *)rows + i * column->width);
    free(vectors);
    return read;
}
