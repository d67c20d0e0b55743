#include "trainer/tasks/parquet_output.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "readers/arrow/load.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { GROUP_ROWS = 1 << 17, GROUP_BYTES = 64 << 20 };

/* The values are the formats of Arrow's C data interface. */
typedef enum ValueType { TYPE_TEXT = 'u', TYPE_FLOAT = 'f', TYPE_DOUBLE = 'g' } ValueType;

typedef struct OutputColumn {
    char *name;
    char format[2];
    size_t rows;
    Bytes validity, values, texts; /* a text's value is its offset */

    /* What the plugin is given. */
    ArrowSchema schema;
    ArrowArray array;
    const void *buffers[3];
} OutputColumn;

struct ParquetOutput {
    const char *name;
    Patience patience;
    Path draft;
    const WriterCalls *calls;
    ParquetWriter *writer; /* NULL before the first row group */
    OutputColumn *columns;
    size_t count, capacity;
    size_t next;        /* the column that is likely to get the next value */
    size_t rows, bytes; /* of this row group */
    Error misfit;       /* its kind is ERROR_NONE until a value fits no column */
};

ParquetOutput *parquet_output_open(const char *name, Patience patience, Error *error)
{
    if (object_store_is_url(name) && !object_store_check_url(name, error))
        return NULL;
    const ArrowPlugin *plugin = arrow_load("writing Parquet", error);
    if (!plugin)
        return NULL;
    Path draft = temporary_template();
    int descriptor;
    if (object_store_is_url(name)) {
        descriptor = mkstemp(draft.text);
        if (descriptor < 0)
            error_system(error, "cannot create %s", draft.text);
    } else {
        snprintf(draft.text, sizeof draft.text, "%s.%d~", name, (int)getpid());
        descriptor = file_begin(draft.text, error);
    }
    if (descriptor < 0)
        return NULL;
    close(descriptor);
    ParquetOutput *output = memory_allocate(1, sizeof *output);
    *output = (ParquetOutput){
        .name = name, .patience = patience, .draft = draft, .calls = plugin->writer};
    return output;
}

/* `value` is NULL for a null. */
static void append(OutputColumn *column, const void *value, size_t size)
{
    static const char ZEROS[sizeof(double)];
    if (column->rows % 8 == 0)
        bytes_append(&column->validity, ZEROS, 1);
    if (value)
        ((uint8_t *)column->validity.data)[column->rows / 8] |= (uint8_t)(1 << column->rows % 8);
    column->rows++;
    if (*column->format == TYPE_TEXT) {
        bytes_append(&column->values, &(int32_t){(int32_t)column->texts.size}, sizeof(int32_t));
        bytes_append(&column->texts, value ? value : "", size);
    } else {
        bytes_append(&column->values, value ? value : ZEROS,
                     *column->format == TYPE_FLOAT ? sizeof(float) : sizeof(double));
    }
}

static void fill_with_nulls(OutputColumn *column, size_t rows)
{
    while (column->rows < rows)
        append(column, NULL, 0);
}

static OutputColumn *find_column(ParquetOutput *output, const char *name, ValueType type)
{
    for (size_t tried = 0; tried < output->count; tried++) {
        OutputColumn *column = &output->columns[output->next++ % output->count];
        if (!strcmp(column->name, name))
            return column;
    }
    if (output->writer)
        return NULL;
    ARRAY_RESERVE(output->columns, output->capacity, output->count + 1);
    output->columns[output->count] =
        (OutputColumn){.name = string_copy(name), .format = {(char)type}};
    return &output->columns[output->count++];
}

static void put(ParquetOutput *output, const char *name, ValueType type, const void *value,
                size_t size)
{
    OutputColumn *column = find_column(output, name, type);
    if (!column || *column->format != (char)type || column->rows > output->rows) {
        error_set(&output->misfit, "the predictions differ in their column %s", name);
        return;
    }
    fill_with_nulls(column, output->rows);
    append(column, value, size);
    output->bytes += size;
}

void parquet_output_text(ParquetOutput *output, const char *column, Slice text)
{
    put(output, column, TYPE_TEXT, text.text, text.size);
}

void parquet_output_float(ParquetOutput *output, const char *column, float number)
{
    put(output, column, TYPE_FLOAT, isnan(number) ? NULL : &number, sizeof number);
}

void parquet_output_double(ParquetOutput *output, const char *column, double number)
{
    put(output, column, TYPE_DOUBLE, isnan(number) ? NULL : &number, sizeof number);
}

/* The output owns all the memory that it lends to the plugin. */
static void release_schema(ArrowSchema *schema)
{
    schema->release = NULL;
}

static void release_array(ArrowArray *array)
{
    array->release = NULL;
}

static bool open_writer(ParquetOutput *output, Error *error)
{
    ArrowSchema **children = memory_allocate(output->count, sizeof(ArrowSchema *));
    for (size_t i = 0; i < output->count; i++) {
        OutputColumn *column = &output->columns[i];
        column->schema = (ArrowSchema){.format = column->format,
                                       .name = column->name,
                                       .flags = ARROW_FLAG_NULLABLE,
                                       .release = release_schema};
        children[i] = &column->schema;
    }
    ArrowSchema schema = {.format = "+s",
                          .name = "",
                          .n_children = (int64_t)output->count,
                          .children = children,
                          .release = release_schema};
    output->writer = output->calls->open(output->draft.text, &schema, error);
    free((void *)children);
    return output->writer;
}

static ArrowArray *complete_array(OutputColumn *column, size_t rows)
{
    bool is_text = *column->format == TYPE_TEXT;
    fill_with_nulls(column, rows);
    if (is_text)
        bytes_append(&column->values, &(int32_t){(int32_t)column->texts.size}, sizeof(int32_t));
    column->buffers[0] = column->validity.data;
    column->buffers[1] = column->values.data;
    column->buffers[2] = column->texts.data;
    column->array = (ArrowArray){.length = (int64_t)rows,
                                 .null_count = -1,
                                 .n_buffers = 2 + is_text,
                                 .buffers = column->buffers,
                                 .release = release_array};
    return &column->array;
}

static bool write_group(ParquetOutput *output, Error *error)
{
    if (!output->writer && !open_writer(output, error))
        return false;
    if (!output->rows)
        return true;
    ArrowArray **children = memory_allocate(output->count, sizeof(ArrowArray *));
    for (size_t i = 0; i < output->count; i++)
        children[i] = complete_array(&output->columns[i], output->rows);
    ArrowArray rows = {.length = (int64_t)output->rows,
                       .n_buffers = 1,
                       .n_children = (int64_t)output->count,
                       .buffers = (const void *[]){NULL},
                       .children = children,
                       .release = release_array};
    bool is_written = output->calls->write(output->writer, &rows, error);
    free((void *)children);
    for (OutputColumn *column = output->columns; column < output->columns + output->count; column++)
        column->rows = column->validity.size = column->values.size = column->texts.size = 0;
    output->rows = output->bytes = 0;
    return is_written;
}

bool parquet_output_end_row(ParquetOutput *output, Error *error)
{
    bool is_full = ++output->rows == GROUP_ROWS || output->bytes >= GROUP_BYTES;
    if (output->misfit.kind != ERROR_NONE)
        *error = output->misfit;
    else if (!is_full || write_group(output, error))
        return true;
    return error_prefix(error, "%s", output->name);
}

static bool complete_file(ParquetOutput *output, Error *error)
{
    if (!write_group(output, error))
        return false;
    ParquetWriter *writer = output->writer;
    output->writer = NULL;
    if (!output->calls->close(writer, error))
        return false;
    if (object_store_is_url(output->name))
        return object_store_upload(output->draft.text, output->name, output->patience, error);
    return file_move(output->draft.text, output->name, error);
}

bool parquet_output_close(ParquetOutput *output, bool is_complete, Error *error)
{
    if (is_complete && !complete_file(output, error))
        is_complete = error_prefix(error, "%s", output->name);
    if (output->writer)
        output->calls->close(output->writer, &(Error){0});
    unlink(output->draft.text);
    for (size_t i = 0; i < output->count; i++) {
        free(output->columns[i].name);
        bytes_free(&output->columns[i].validity);
        bytes_free(&output->columns[i].values);
        bytes_free(&output->columns[i].texts);
    }
    free(output->columns);
    free(output);
    return is_complete;
}
