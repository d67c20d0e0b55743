#include "trainer/tasks/ctr/guess_sparse.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/init/column_names.h"
#include "trainer/tasks/init/settings.h"

#include <math.h>
#include <stdlib.h>

/* No label is this, so the reader counts each of them as a negative value. */
#define UNSEEN_LABEL "label unseen"

typedef struct Reading {
    ColumnSample *sample;
    SparseGuess *guess;
} Reading;

static Column *add_column(ColumnSample *sample, const char *name)
{
    Column *column = &sample->columns[sample->count++];
    *column = (Column){.name = string_copy(name), .bare_name = string_copy(name)};
    return column;
}

static int compare_names(const void *one, const void *other)
{
    const char *a = ((const Column *)one)->name, *b = ((const Column *)other)->name;
    return strverscmp(a, b);
}

/* The label comes first. libsvm's qid comes last. */
static void list_fields(ColumnSample *sample)
{
    const Strings *names = &sample->key_names.names;
    sample->columns = memory_allocate(names->count + 3, sizeof(Column));
    if (column_sample_has_format(sample, "libsvm ")) {
        add_column(sample, "label");
        column_decide(add_column(sample, "features"), "categories",
                      "all the indices, scaled by their values");
        column_decide(add_column(sample, "qid"), "group", "the query that each line belongs to");
        return;
    }
    ColumnNames found = column_names_choose(names, names);
    bool is_vw = column_sample_has_format(sample, "vw "), is_taken = false;
    for (size_t i = 0; i < found.count; i++) {
        is_taken |= !strcasecmp(found.columns[i].name, "label");
        column_decide(&found.columns[i], "categories", "%s, scaled by their values",
                      is_vw ? "a namespace's features" : "a field's indices");
    }
    qsort(found.columns, found.count, sizeof(Column), compare_names);
    add_column(sample, is_taken ? "the label" : "label");
    memcpy(sample->columns + 1, found.columns, found.count * sizeof(Column));
    sample->count += found.count;
    sample->notes = found.notes;
    free(found.columns);
}

static bool note_batch(void *context, const Batch *batch, Error *error)
{
    (void)error;
    const Reading *reading = context;
    const Examples *examples = &batch->examples;
    reading->sample->bad += batch->gap_count;
    reading->sample->rows += examples->count;
    for (size_t id = 0; id < examples->offsets[examples->count]; id++)
        reading->guess->largest = fmaxf(reading->guess->largest, fabsf(examples->values[id]));
    for (size_t row = 0; row < examples->count; row++)
        reading->guess->has_groups |= examples->contexts[row].group != 0;
    return true;
}

static bool read_values(const InitRequest *request, SparseGuess *guess, Error *error)
{
    ColumnSample *sample = request->sample;
    Config listed = {0}, config = *request->config;
    Schema schema = {0};
    for (size_t i = 0; i < sample->count; i++)
        config_add(&listed, "fields", sample->columns[i].name,
                   i ? sample->columns[i].role : UNSEEN_LABEL, "init", error);
    config.model.bucket_values = true;
    config.data.negative_label = (Strings){0};
    Browsing browsing = {.decoding = {.config = &config, .schema = &schema, .is_quiet = true},
                         .names = request->inputs,
                         .most = SAMPLE_ROWS,
                         .each = note_batch,
                         .context = &(Reading){sample, guess}};
    sample->rows = sample->bad = 0;
    bool read = schema_build(&schema, &listed, error) && browse(&browsing, error);
    value_counts_add(&guess->counts, &browsing.values);
    browsing_free(&browsing);
    schema_free(&schema);
    config_free(&listed);
    return read;
}

static void measure_label(Column *label, const ValueCounts *counts)
{
    label->values = memory_allocate(counts->negative_count, sizeof(Value));
    label->most = 1;
    for (size_t i = 0; i < counts->negative_count; i++) {
        const NegativeLabel *seen = &counts->negatives[i];
        label->values[label->distinct++] = (Value){.text = seen->text, .count = seen->count};
        label->total += seen->count;
    }
    column_measure(label);
}

static bool refuse_labels(const Column *label, const char *input, Error *error)
{
    Bytes shown = {0};
    for (size_t i = 0; i < label->distinct; i++)
        bytes_print(&shown, "%s%s", i ? ", " : "", label->values[i].text);
    error_usage(error, "%s has labels such as %s, and a click label has two values", input,
                shown.size ? shown.data : "");
    bytes_free(&shown);
    return error_hint(error, "Say which are positive, as in: 'fields.%s=label >= 3'", label->name);
}

bool guess_sparse(const InitRequest *request, LabelRule *rule, SparseGuess *guess, Error *error)
{
    ColumnSample *sample = request->sample;
    list_fields(sample);
    if (!read_values(request, guess, error))
        return false;
    if (column_sample_has_format(sample, "libsvm ") && !guess->has_groups)
        column_free(&sample->columns[--sample->count]);
    Column *label = sample->columns;
    const char *stated = settings_given(request->config, "fields", label->name);
    if (stated) {
        column_decide(label, stated, "as it was given");
        return true;
    }
    measure_label(label, &guess->counts);
    return guess_label_rule(label, guess->has_groups, rule) ||
           refuse_labels(label, request->inputs->items[0], error);
}
