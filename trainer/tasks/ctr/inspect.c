/* `inspect` for click logs: each example's fields as they were decoded, or counts of all. */
#include "trainer/tasks/ctr/commands.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "readers/formats/key_names.h"
#include "trainer/tasks/browse.h"
#include "trainer/tasks/lookup_files.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Inspection {
    Printing *print;
    const Schema *schema;
    KeyNames key_names;
    uint64_t left;
    Bytes text;

    uint64_t examples, bad, ids;
    double positives;
    uint64_t *missing; /* by field */
} Inspection;

/* Prints the fewest digits that parse back to the same float. */
static void append_number(Bytes *out, float number)
{
    char text[32] = "null";
    for (int digits = 6; !isnan(number) && digits <= 9; digits++) {
        snprintf(text, sizeof text, "%.*g", fabsf(number) >= 1e6F ? 9 : digits, number);
        if (strtof(text, NULL) == number)
            break;
    }
    bytes_print(out, "%s", text);
}

static void append_key(Inspection *inspection, uint64_t key)
{
    const char *text = key_names_find(&inspection->key_names, key);
    if (text)
        bytes_append_json(&inspection->text, text, strlen(text));
    else
        bytes_print(&inspection->text, key ? "\"#%016" PRIx64 "\"" : "null", key);
}

/* A category with a value other than 1 is printed as [key, value]. */
static void append_categories(Inspection *inspection, const Field *field, const Examples *examples,
                              size_t row)
{
    Bytes *out = &inspection->text;
    size_t first = examples->offsets[row], end = examples->offsets[row + 1];
    while (first < end && examples->fields[first] < field->category)
        first++;
    while (end > first && examples->fields[end - 1] > field->category)
        end--;
    bool is_list = field->many || end - first > 1;
    bytes_print(out, "%s", is_list ? "[" : first == end ? "null" : "");
    for (size_t id = first; id < end; id++) {
        bool has_value = examples->values[id] != 1;
        bytes_print(out, "%s%s", id > first ? ", " : "", has_value ? "[" : "");
        append_key(inspection, examples->keys[id]);
        if (has_value) {
            bytes_print(out, ", ");
            append_number(out, examples->values[id]);
            bytes_print(out, "]");
        }
    }
    bytes_print(out, "%s", is_list ? "]" : "");
}

static void append_value(Inspection *inspection, const Field *field, const Examples *examples,
                         size_t row)
{
    Bytes *out = &inspection->text;
    const Context *context = &examples->contexts[row];
    if (field->roles & ROLE_LABEL) {
        append_number(out, examples->labels[row * examples->label_width + field->label]);
    } else if (field->roles & ROLE_NUMBER) {
        for (size_t i = 0; i < field->width; i++) {
            bytes_print(out, "%s", i ? ", " : field->width > 1 ? "[" : "");
            append_number(out, examples->numbers[row * examples->number_width + field->number + i]);
        }
        bytes_print(out, "%s", field->width > 1 ? "]" : "");
    } else if (field->roles & ROLE_CATEGORY) {
        append_categories(inspection, field, examples, row);
    } else if (field->roles & ROLE_WEIGHT) {
        append_number(out, context->weight);
    } else if (field->roles & ROLE_TIME) {
        bytes_print(out, context->time == NO_TIME ? "null" : "\"%s\"",
                    context->time == NO_TIME ? "" : timestamp_format(context->time).text);
    } else {
        append_key(inspection, field->roles & ROLE_GROUP ? context->group : context->id);
    }
}

static void append_name(Bytes *out, const char *name, bool first)
{
    bytes_print(out, "%s", first ? "" : ", ");
    bytes_append_json(out, name, strlen(name));
    bytes_print(out, ": ");
}

static bool print_examples(void *context, const Batch *batch, Error *error)
{
    Inspection *inspection = context;
    const Schema *schema = inspection->schema;
    Bytes *out = &inspection->text;
    out->size = 0;
    for (size_t row = 0; row < batch->examples.count && inspection->left;
         row++, inspection->left--) {
        bytes_print(out, "{");
        for (size_t i = 0, shown = 0; i < schema->count; i++)
            if (schema->fields[i].roles) {
                append_name(out, schema->fields[i].name, !shown++);
                append_value(inspection, &schema->fields[i], &batch->examples, row);
            }
        if (!(schema->roles & ROLE_WEIGHT) && batch->examples.contexts[row].weight != 1) {
            append_name(out, "(weight)", false);
            append_number(out, batch->examples.contexts[row].weight);
        }
        bytes_print(out, "}\n");
    }
    return inspection->print(out, error);
}

static bool count_examples(void *context, const Batch *batch, Error *error)
{
    (void)error;
    Inspection *inspection = context;
    const Examples *examples = &batch->examples;
    inspection->examples += examples->count;
    inspection->bad += batch->gap_count;
    inspection->ids += examples_id_count(examples);
    for (size_t row = 0; row < examples->count; row++) {
        size_t id = examples->offsets[row], end = examples->offsets[row + 1];
        inspection->positives +=
            examples->label_width ? examples->labels[row * examples->label_width] : 0;
        for (size_t i = 0; i < inspection->schema->count; i++) {
            const Field *field = &inspection->schema->fields[i];
            size_t before = id;
            while ((field->roles & ROLE_CATEGORY) && id < end &&
                   examples->fields[id] == field->category)
                id++;
            inspection->missing[i] +=
                field->roles & ROLE_NUMBER
                    ? isnan(examples->numbers[row * examples->number_width + field->number]) != 0
                    : (field->roles & ROLE_CATEGORY) && id == before;
        }
    }
    return true;
}

static bool print_counts(Inspection *inspection, const Browsing *browsing, Error *error)
{
    Bytes *out = &inspection->text;
    bytes_print(out,
                "{\"examples\": %" PRIu64 ", \"bad_records\": %" PRIu64
                ", \"positives\": %.15g, \"ids\": %" PRIu64
                ", \"format\": \"%s\", \"synthetic\": %s, \"missing\": {",
                inspection->examples, inspection->bad, inspection->positives, inspection->ids,
                browsing->layout.format, browsing->synthetic ? "true" : "false");
    for (size_t i = 0, shown = 0; i < inspection->schema->count; i++)
        if (inspection->missing[i]) {
            append_name(out, inspection->schema->fields[i].name, !shown++);
            bytes_print(out, "%" PRIu64, inspection->missing[i]);
        }
    json_t *account = browsing_account(browsing);
    bytes_print(out, "},");
    size_t brace = out->size;
    json_append(out, account, false);
    out->data[brace] = ' '; /* its members join those before */
    json_decref(account);
    return inspection->print(out, error);
}

bool ctr_command_schema(Schema *schema, const Config *config, Error *error)
{
    if (!schema_build(schema, config, error))
        return false;
    return schema->count || error_usage(error, "the config needs [fields] and data.train");
}

bool ctr_command_store(FeatureStore **store, const Config *config, const Schema *schema,
                       const DecodeObserver *observer, Error *error)
{
    if (!plan_is_needed(config, schema))
        return true;
    *store = store_create(config, schema, error);
    LookupFiles *files = *store ? lookup_files_open(*store, config, observer, error) : NULL;
    lookup_files_close(files);
    if (files && observer)
        enrich_name_times((*store)->plan->schema, observer->key_text, observer->context);
    return files;
}

bool ctr_inspect(const Config *config, uint64_t count, Printing *print, Error *error)
{
    Schema schema = {0};
    bool done = ctr_command_schema(&schema, config, error);
    Inspection inspection = {.print = print,
                             .schema = &schema,
                             .left = count,
                             .missing = memory_allocate(schema.count, sizeof(uint64_t))};
    key_names_init(&inspection.key_names, false);
    Browsing browsing = {.decoding = {.config = config,
                                      .schema = &schema,
                                      .observer = count ? &inspection.key_names.observer : NULL},
                         .names = &config->data.train,
                         .as_training = config->data.clicks.count,
                         .most = count ? count : UINT64_MAX,
                         .each = count ? print_examples : count_examples,
                         .context = &inspection};
    FeatureStore *store = NULL;
    done = done && ctr_command_store(&store, config, &schema, browsing.decoding.observer, error);
    if (done && store) {
        browsing.features = (FeatureOptions){.store = store, .use = FEATURES_ADVANCE};
        browsing.decoding.schema = &store->plan->input;
    }
    done = done && browse(&browsing, error);
    if (done && !count)
        done = print_counts(&inspection, &browsing, error);

    browsing_free(&browsing);
    free(inspection.missing);
    bytes_free(&inspection.text);
    key_names_free(&inspection.key_names);
    store_destroy(store);
    schema_free(&schema);
    return done;
}
