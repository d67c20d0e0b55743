#include "trainer/tasks/init/column_sample.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/init/column_names.h"
#include "trainer/tasks/init/list_syntax.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/init/words.h"

#include <stdlib.h>

enum { MOST_COLUMNS_SHOWN = 16, LONGEST_VALUE_SHOWN = 24 };

typedef struct Reading {
    ColumnSample *sample;
    const Config *config;
    const Strings *inputs;
    Examples examples; /* they are kept once this has been initialised */
} Reading;

static bool keep_batch(void *context, const Batch *batch, Error *error)
{
    (void)error;
    Reading *reading = context;
    reading->sample->bad += batch->gap_count;
    reading->sample->rows += batch->examples.count;
    if (reading->examples.offsets)
        examples_append(&reading->examples, &batch->examples, 0, batch->examples.count);
    return true;
}

static bool read_rows(Reading *reading, const Schema *schema)
{
    ColumnSample *sample = reading->sample;
    Browsing browsing = {.decoding = {.config = reading->config,
                                      .schema = schema,
                                      .observer = &sample->key_names.observer,
                                      .is_quiet = true},
                         .names = reading->inputs,
                         .most = MINIMUM(SAMPLE_ROWS, SAMPLE_IDS / (schema->count + 1)),
                         .each = keep_batch,
                         .context = reading};
    sample->rows = sample->bad = 0;
    bool read = browse(&browsing, &sample->error);
    input_layout_copy(&sample->layout, &browsing.layout);
    browsing_free(&browsing);
    return read;
}

/* One value of a column, and its row if it is that row's first. */
typedef struct Occurrence {
    uint64_t key;
    uint32_t row;
    bool is_first;
} Occurrence;

static int compare_occurrences(const void *one, const void *other)
{
    uint64_t a = ((const Occurrence *)one)->key, b = ((const Occurrence *)other)->key;
    return (a > b) - (a < b);
}

static void count_values(Column *column, Occurrence *all, KeyNames *key_names)
{
    qsort(all, column->total, sizeof *all, compare_occurrences);
    size_t distinct = 0;
    for (size_t i = 0; i < column->total; i++)
        distinct += !i || all[i].key != all[i - 1].key;
    column->values = memory_allocate(distinct, sizeof(Value));
    column->firsts = memory_allocate(column->rows, sizeof(const Value *));
    for (size_t i = 0; i < column->total; i++) {
        if (!i || all[i].key != all[i - 1].key)
            column->values[column->distinct++] =
                (Value){.key = all[i].key, .text = key_names_find(key_names, all[i].key)};
        Value *value = &column->values[column->distinct - 1];
        value->count++;
        if (all[i].is_first)
            column->firsts[all[i].row] = value;
    }
}

/* A row's ids are in order of field, so each column takes its own from where the last one stopped.
 */
static void fill_column(Column *column, const Field *field, const Examples *examples,
                        uint32_t *cursors, Occurrence *all)
{
    column->rows = examples->count;
    for (uint32_t row = 0; field->roles && row < examples->count; row++) {
        size_t length = 0;
        for (uint32_t *id = &cursors[row];
             *id < examples->offsets[row + 1] && examples->fields[*id] == field->category; ++*id)
            all[column->total++] = (Occurrence){examples->keys[*id], row, !length++};
        if (!length)
            continue;
        column->fewest = column->present++ ? MINIMUM(column->fewest, length) : length;
        column->most = MAXIMUM(column->most, length);
    }
}

static void measure_columns(ColumnSample *sample, const Schema *schema, const Examples *examples)
{
    uint32_t *cursors = memory_allocate(examples->count, sizeof *cursors);
    Occurrence *all = memory_allocate(examples->offsets[examples->count], sizeof *all);
    memcpy(cursors, examples->offsets, examples->count * sizeof *cursors);
    for (size_t i = 0; i < sample->count; i++) {
        Column *column = &sample->columns[i];
        fill_column(column, &schema->fields[i], examples, cursors, all);
        count_values(column, all, &sample->key_names);
        column_measure(column);
        column->list_role = list_syntax_role(column);
    }
    free(cursors);
    free(all);
}

static bool read_values(Reading *reading)
{
    ColumnSample *sample = reading->sample;
    Config listed = {0};
    Schema schema = {0};
    for (const Column *column = sample->columns; column < sample->columns + sample->count; column++)
        config_add(&listed, "fields", column->name, column->is_metadata ? "ignore" : "category",
                   "init", &sample->error);
    Config config = settings_with_fields(reading->config, &listed);
    bool read = schema_build(&schema, &config, &sample->error);
    examples_init(&reading->examples, &schema);
    read = read && read_rows(reading, &schema);
    if (read)
        measure_columns(sample, &schema, &reading->examples);
    examples_free(&reading->examples);
    schema_free(&schema);
    config_free(&listed);
    return read;
}

/* The list of objects that holds the only label, such as items for items.click; or NULL. */
static char *find_labelled_list(const ColumnSample *sample)
{
    const Column *label = NULL;
    for (const Column *column = sample->columns; column < sample->columns + sample->count;
         column++) {
        if (!column->is_boolean || column_label_rank(column) < RANK_OUTCOME)
            continue;
        if (column->most == 1)
            return NULL;
        if (!label && strchr(column->bare_name, '.'))
            label = column;
    }
    return label ? string_slice(label->name, (size_t)(strrchr(label->name, '.') - label->name))
                 : NULL;
}

static void free_columns(ColumnSample *sample)
{
    for (size_t i = 0; i < sample->count; i++)
        column_free(&sample->columns[i]);
    free(sample->columns);
    sample->columns = NULL;
    sample->count = 0;
    bytes_free(&sample->notes);
}

static void read_columns(Reading *reading)
{
    ColumnSample *sample = reading->sample;
    ColumnNames found = column_names_choose(&sample->key_names.names, &sample->layout.columns);
    sample->columns = found.columns;
    sample->count = found.count;
    sample->has_changes = found.has_changes;
    sample->notes = found.notes;
    if (!sample->count)
        error_set(&sample->error, "%s has no columns", reading->inputs->items[0]);
    else if (!read_values(reading))
        free_columns(sample);
}

void column_sample_read(ColumnSample *sample, const Config *config, const Strings *inputs)
{
    *sample = (ColumnSample){0};
    key_names_init(&sample->key_names, true);
    Config plain = *config;
    plain.nested_records = NULL;
    Reading reading = {.sample = sample, .config = &plain, .inputs = inputs};
    if (!read_rows(&reading, &(Schema){0}) || column_sample_is_sparse(sample))
        return;
    read_columns(&reading);
    if (config->data.explode.count || !(sample->exploded = find_labelled_list(sample)))
        return;
    plain.data.explode = (Strings){&sample->exploded, 1, 1};
    free_columns(sample);
    read_columns(&reading);
}

void column_sample_free(ColumnSample *sample)
{
    free_columns(sample);
    free(sample->exploded);
    input_layout_free(&sample->layout);
    key_names_free(&sample->key_names);
}

bool column_sample_has_format(const ColumnSample *sample, const char *formats)
{
    return name_is(sample->layout.format, formats);
}

bool column_sample_is_sparse(const ColumnSample *sample)
{
    return column_sample_has_format(sample, "vw libsvm libffm ");
}

bool column_sample_has_names(const ColumnSample *sample)
{
    return sample->layout.columns.count || column_sample_has_format(sample, "jsonl ");
}

Column *column_sample_find(const ColumnSample *sample, const char *name)
{
    for (size_t i = 0; i < sample->count; i++)
        if (!strcasecmp(sample->columns[i].name, name))
            return &sample->columns[i];
    for (size_t i = 0; i < sample->count; i++)
        if (!strcasecmp(sample->columns[i].bare_name, name))
            return &sample->columns[i];
    return NULL;
}

static void show_column(Bytes *out, const Column *column)
{
    const char *text = column->rows && column->firsts[0] ? column->firsts[0]->text : "";
    size_t size = MINIMUM(strcspn(text, "\r\n"), LONGEST_VALUE_SHOWN);
    while (size && (text[size] & 0xc0) == 0x80)
        size--;
    bytes_print(out, "\n    %.40s [%.*s%s], %zu value%s", column->name, (int)size, text,
                text[size] ? "..." : "", column->distinct, column->distinct == 1 ? "" : "s");
}

bool column_sample_refuse(const ColumnSample *sample, const char *complaint, Error *error)
{
    Bytes shown = {0};
    bool has_cells = *sample->layout.separator.text;
    bytes_print(&shown, "The input is %s", sample->layout.format);
    if (has_cells)
        bytes_print(&shown, " with %s header, split at \"%s\"",
                    sample->layout.columns.count ? "a" : "no",
                    separator_name(sample->layout.separator).text);
    bytes_print(&shown, ". Its first row has %zu column%s:", sample->count,
                sample->count == 1 ? "" : "s");
    for (size_t i = 0; i < MINIMUM(sample->count, MOST_COLUMNS_SHOWN); i++)
        show_column(&shown, &sample->columns[i]);
    error_usage(error, "%s\n  %s%s", complaint, shown.data,
                sample->count > MOST_COLUMNS_SHOWN ? "\n    ..." : "");
    bytes_free(&shown);
    return error_hint(
        error,
        "Name the label with --label NAME, or the task with --task. %sIf a row holds several "
        "examples, or the label has to be worked out, see data.explode and data.pipe_command.",
        has_cells ? "If the row is split wrongly, set data.separator or data.header. " : "");
}

void column_sample_append_fields(const ColumnSample *sample, Bytes *out)
{
    bytes_print(out, "\n[fields]\n%s", sample->notes.size ? sample->notes.data : "");
    for (const Column *column = sample->columns; column < sample->columns + sample->count;
         column++) {
        if (column->warning)
            settings_append_comment(out, "WARNING: %s.", column->warning);
        settings_append(out, column->name, column->role, column->reason);
    }
}
