#include "trainer/tasks/text/convert.h"

#include "pipeline/base/log.h"
#include "readers/formats/names.h"
#include "trainer/tasks/browse.h"

#include <string.h>

typedef struct Conversion {
    RecordWriter *writer;
    Schema schema;
    Bytes text;
} Conversion;

/* Writes a record's JSON into its note. If a field has several values, the first is kept, as in
 * training. */
static bool encode_as_json(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)codec, (void)error;
    Bytes line = {0};
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        const Cell *first = encoding->cells;
        while (first->field != cell->field)
            first++;
        if (first != cell)
            continue;
        bytes_print(&line, line.size ? ", " : "{");
        bytes_append_json(&line, cell->field->name, strlen(cell->field->name));
        bytes_print(&line, cell->field->is_exploded ? ": [" : ": ");
        bytes_append_json(&line, cell->text, cell->size);
        bytes_print(&line, "%s", cell->field->is_exploded ? "]" : "");
    }
    if (line.size)
        memcpy(examples_extend_note(&encoding->block->examples, line.size), line.data, line.size);
    bytes_free(&line);
    return encoding->count || error_set(error, "it has no text");
}

static void append_values(Bytes *line, const Encoding *encoding, const Field *field)
{
    size_t count = 0, written = 0;
    for (size_t i = 0; i < encoding->count; i++)
        count += encoding->cells[i].field == field;
    if (!count)
        return;
    bool is_list = count > 1 || field->many || field->is_exploded;
    bytes_print(line, line->size ? ", " : "{");
    bytes_append_json(line, field->name, strlen(field->name));
    bytes_print(line, is_list ? ": [" : ": ");
    for (const Cell *cell = encoding->cells; written < count; cell++) {
        if (cell->field != field)
            continue;
        bytes_print(line, "%s", written++ ? ", " : "");
        bytes_append_json(line, cell->text, cell->size);
    }
    bytes_print(line, "%s", is_list ? "]" : "");
}

/* A record whose lists are all empty is written with an empty list as its text. */
static bool encode_with_lists(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)codec, (void)error;
    const Schema *schema = encoding->decoding->schema;
    Bytes line = {0};
    for (size_t i = 0; i < schema->count; i++)
        append_values(&line, encoding, &schema->fields[i]);
    if (!line.size) {
        const char *name = field_with_role(schema, ROLE_TEXT)->name;
        bytes_print(&line, "{");
        bytes_append_json(&line, name, strlen(name));
        bytes_print(&line, ": []");
    }
    memcpy(examples_extend_note(&encoding->block->examples, line.size), line.data, line.size);
    bytes_free(&line);
    return true;
}

static bool write_lines(void *context, const Batch *batch, Error *error)
{
    Conversion *conversion = context;
    const Field *weight = field_with_role(&conversion->schema, ROLE_WEIGHT);
    conversion->text.size = 0;
    for (size_t i = 0; i < batch->examples.count; i++) {
        const char *note;
        size_t size = examples_note(&batch->examples, i, &note);
        bytes_append(&conversion->text, note, size);
        if (weight) {
            bytes_print(&conversion->text, ", ");
            bytes_append_json(&conversion->text, weight->name, strlen(weight->name));
            bytes_print(&conversion->text, ": %.9g", batch->examples.contexts[i].weight);
        }
        bytes_print(&conversion->text, "}\n");
    }
    RecordWriter *writer = conversion->writer;
    writer->examples += batch->examples.count;
    writer->bad += batch->gap_count;
    return !batch->examples.count || writer->write(writer, &conversion->text, error);
}

static bool convert(const Config *config, Codec codec, RecordWriter *writer, Error *error)
{
    const Task *task = task_of(config);
    Conversion conversion = {.writer = writer};
    Browsing browsing = {
        .decoding = {config, &conversion.schema, .codec = &codec, .formats = task->formats},
        .names = &config->data.train,
        .most = UINT64_MAX,
        .each = write_lines,
        .context = &conversion};
    bool done = task->build_schema(&conversion.schema, config, error) && browse(&browsing, error);
    if (done && config->data.encoding)
        log_warning("%s is UTF-8, so clear data.encoding to read it", writer->path);
    if (done && config->data.where.count)
        log_warning("%s is already filtered, so clear data.where to read it", writer->path);
    writer->is_synthetic = browsing.synthetic;
    browsing_free(&browsing);
    schema_free(&conversion.schema);
    bytes_free(&conversion.text);
    return done;
}

bool text_convert(const Config *config, RecordWriter *writer, Error *error)
{
    return convert(config, (Codec){.encode = encode_as_json}, writer, error);
}

bool text_convert_lists(const Config *config, RecordWriter *writer, Error *error)
{
    return convert(config, (Codec){.encode = encode_with_lists}, writer, error);
}
