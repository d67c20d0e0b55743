#include "trainer/tasks/prediction_rows.h"

#include "readers/formats/names.h"

#include <stdlib.h>

static Slice id_of(const Examples *examples, size_t example)
{
    Slice note;
    note.size = examples_note(examples, example, &note.text);
    if (!note.size--)
        return (Slice){0};
    const char *before = memrchr(note.text, '\0', note.size);
    Slice id = slice_between(before ? before + 1 : note.text, slice_end(note));
    return id.size ? id : (Slice){0};
}

static void put_probabilities(ParquetOutput *output, const Schema *schema, const float *values,
                              size_t width, Bytes *name)
{
    if (width == 1) {
        parquet_output_float(output, "probability", *values);
        return;
    }
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (!(field->roles & ROLE_LABEL))
            continue;
        name->size = 0;
        bytes_print(name, "probability.%s", field->name);
        parquet_output_float(output, name->data, values[field->label]);
    }
}

/* An object's members get dotted names, and a list stays JSON. */
static void put_json(ParquetOutput *output, json_t *value, Bytes *name)
{
    size_t prefix = name->size;
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member) {
        name->size = prefix;
        bytes_print(name, "%s%s", prefix ? "." : "", key);
        put_json(output, member, name);
    }
    if (json_is_string(value)) {
        parquet_output_text(output, name->data,
                            (Slice){json_string_value(value), json_string_length(value)});
    } else if (json_is_number(value)) {
        parquet_output_double(output, name->data, json_number_value(value));
    } else if (json_is_array(value)) {
        Bytes text = {0};
        json_append(&text, value, false);
        parquet_output_text(output, name->data, (Slice){text.data, text.size - 1});
        bytes_free(&text);
    }
}

static void put_line(ParquetOutput *output, const Model *model, Slice line, Bytes *name)
{
    json_t *object = NULL;
    if (string_equals(model->task->missing_line, "null\n"))
        object = json_loadb(line.text, line.size, JSON_ALLOW_NUL, NULL);
    if (!json_is_object(object)) {
        parquet_output_text(output, "prediction", line);
    } else {
        if ((model->schema.roles & ROLE_ID) && !model->schema.has_default_names)
            json_object_del(object, "id");
        name->size = 0;
        put_json(output, object, name);
    }
    json_decref(object);
}

bool prediction_rows_write(ParquetOutput *output, const Model *model, const Batch *batch,
                           const Predictions *predictions, Error *error)
{
    const Field *id = field_with_role(&model->schema, ROLE_ID);
    Slice lines = {predictions->lines.data, predictions->lines.size};
    size_t width = predictions->width, count = batch->examples.count;
    Bytes name = {0};
    bool is_written = true;
    for (size_t example = 0, gap = 0; is_written && example + gap < count + batch->gap_count;) {
        if (gap < batch->gap_count && batch->gaps[gap] == example) {
            gap++;
        } else {
            /* Where id is only one of a task's usual names, the line has it if the input has. */
            if (id && !model->schema.has_default_names)
                parquet_output_text(output, id->name, id_of(&batch->examples, example));
            if (width)
                put_probabilities(output, &model->schema,
                                  predictions->probabilities + example * width, width, &name);
            else
                put_line(output, model, slice_take(&lines, '\n'), &name);
            example++;
        }
        is_written = parquet_output_end_row(output, error);
    }
    bytes_free(&name);
    return is_written;
}
