#include "trainer/model/io/metadata.h"

#include "pipeline/base/memory.h"
#include "readers/formats/scan.h"
#include "trainer/model/io/model_dir.h"

#include <stdlib.h>

/* Besides [fields], [model] and any section that is named after the task, these keys are all that
 * model.json may set. Any other is refused, so that a model from elsewhere cannot run a
 * data.pipe_command. */
#define DATA_KEYS "max_seq_len,doc_stride,max_query_length,unlabelled,word_column"
#define TRAIN_KEYS "repeat_input,eval_all"
#define PARITY_KEYS TRAIN_KEYS ",batch_size"
#define ANSWER_KEYS "n_best,max_length,null_threshold,language,beam,length_penalty,bleu_tokenizer"

/* The version of the rules by which cells become values. See docs/formats.md. */
enum { VALUE_RULES = 2 };

static const struct {
    const char *name, *keys;
} SECTIONS[] = {{"fields", NULL},
                {"features", NULL},
                {"lookups", NULL},
                {"model", NULL},
                {"data", DATA_KEYS ",negative_label,explode"},
                {"train", PARITY_KEYS},
                {"answer", ANSWER_KEYS}};

/* Settings are lists of [key, value], since their order matters and a key may repeat. */
void metadata_add(json_t *settings, const char *key, const char *value)
{
    if (value)
        json_array_append_new(settings, json_pack("[oo]", json_text(key), json_text(value)));
}

void metadata_add_count(json_t *settings, const char *key, uint64_t count)
{
    char *text = string_format("%zu", (size_t)count);
    metadata_add(settings, key, text);
    free(text);
}

json_t *metadata_add_given(json_t *settings, const Config *config, const char *section,
                           const char *keys)
{
    Strings names = {0};
    strings_split(&names, keys, ',');
    for (size_t i = 0; i < names.count; i++) {
        const char *value = NULL;
        for (const Setting *at = config->settings; at < config->settings + config->setting_count;
             at++)
            if (!strcmp(at->section, section) && !strcmp(at->key, names.items[i]))
                value = *at->value ? at->value : NULL;
        metadata_add(settings, names.items[i], value);
    }
    strings_free(&names);
    return settings;
}

void metadata_add_usage(json_t *metadata, const Config *config)
{
    json_t *usage = json_pack(
        "{so so so}", "data", metadata_add_given(json_array(), config, "data", DATA_KEYS), "train",
        metadata_add_given(json_array(), config, "train",
                           config->model.parity ? PARITY_KEYS : TRAIN_KEYS),
        "answer", metadata_add_given(json_array(), config, "answer", ANSWER_KEYS));
    json_object_update_new(metadata, usage);
}

static void add_number(json_t *settings, const char *key, double number, const char *unit)
{
    char *text = string_format("%.17g%s", number, unit);
    metadata_add(settings, key, text);
    free(text);
}

/* The tables are among the tensors, so a model does not name their inputs. */
static void describe_features(const FeaturePlan *plan, json_t *metadata)
{
    json_t *features = json_array(), *lookups = json_array();
    int64_t delay = 0;
    bool has_rate = false;
    for (const PlannedFeature *at = plan->features; at < plan->features + plan->feature_count;
         at++) {
        metadata_add(features, at->field->name, at->field->derived->definition);
        delay = MAXIMUM(delay, at->rule.delay);
        has_rate |= at->kind == DERIVED_RATE;
    }
    if (delay)
        add_number(features, "delay", (double)delay, "ms");
    if (has_rate)
        add_number(features, "smoothing", plan->smoothing, "");
    for (size_t i = 0; i < plan->lookup_count; i++)
        metadata_add(lookups, plan->lookups[i].key->name, "saved");
    json_object_update_new(metadata,
                           json_pack("{so so}", "features", features, "lookups", lookups));
}

json_t *metadata_of(const Model *model)
{
    json_t *fields = json_array(), *settings = json_array();
    metadata_add(settings, "type", model->config->model.type);
    for (size_t i = 0; !model->schema.has_default_names && i < model->schema.count; i++)
        if (!model->schema.fields[i].derived)
            metadata_add(fields, model->schema.fields[i].name, model->schema.fields[i].declaration);
    json_t *metadata =
        json_pack("{si ss so so si}", "version", MODEL_DIR_VERSION, "task", model->config->job.task,
                  "fields", fields, "model", settings, "value_rules",
                  model->schema.has_version_1_values ? 1 : VALUE_RULES);
    if (model->store)
        describe_features(model->store->plan, metadata);
    input_layout_save(&model->layout, metadata);
    if (model->knows_values)
        json_object_set_new(metadata, "values",
                            value_counts_save(&model->values, &model->schema, true));
    if (model->task->describe)
        model->task->describe(model, metadata);
    for (size_t i = 0; i < model->schema.exploded.count; i++)
        metadata_add(json_object_get(metadata, "data"), "explode", model->schema.exploded.items[i]);
    return metadata;
}

/* Part 0 of a setting is its key, and part 1 its value. */
static char *copy_part(const json_t *settings, size_t index, size_t part)
{
    return json_copy_text(json_array_get(json_array_get(settings, index), part));
}

static bool is_listed(const char *keys, const char *key)
{
    for (Slice rest = {keys, strlen(keys)}; rest.size;)
        if (slice_is(slice_take(&rest, ','), key))
            return true;
    return false;
}

/* `keys` is NULL if the model may set any key of the section. */
static bool configure_section(const json_t *metadata, const char *name, const char *keys,
                              const char *origin, Config *config, Error *error)
{
    const json_t *settings = json_object_get(metadata, name);
    bool added = true;
    for (size_t i = 0; added && i < json_array_size(settings); i++) {
        char *key = copy_part(settings, i, 0), *value = copy_part(settings, i, 1);
        if (!keys || is_listed(keys, key))
            added = config_add(config, name, key, value, origin, error);
        else
            added = error_set(error, "%s: a model may not set %s.%s", origin, name, key);
        free(key);
        free(value);
    }
    return added;
}

bool metadata_configure(const json_t *metadata, const char *origin, Config *config, Error *error)
{
    const char *task = json_get_string(metadata, "task");
    bool added = config_add(config, "job", "task", task, origin, error);
    for (size_t i = 0; added && i < COUNT_OF(SECTIONS); i++)
        added =
            configure_section(metadata, SECTIONS[i].name, SECTIONS[i].keys, origin, config, error);
    for (const Task *const *known = TASKS; added && *known; known++)
        if (!strcmp(task, (*known)->name))
            added = configure_section(metadata, task, NULL, origin, config, error);
    return added;
}

/* Formats each setting as "key = value". Ignored columns are left out, since they may differ. */
static void format_settings(const json_t *settings, Strings *lines)
{
    for (size_t i = 0; i < json_array_size(settings); i++) {
        char *key = copy_part(settings, i, 0), *value = copy_part(settings, i, 1);
        char *line = string_format("%s = %s", key, value);
        if (strcmp(value, "ignore") != 0)
            strings_add(lines, line);
        free(key);
        free(value);
        free(line);
    }
}

static bool check_section(const json_t *saved, const json_t *current, const char *section,
                          Error *error)
{
    Strings saved_settings = {0}, current_settings = {0};
    format_settings(json_object_get(saved, section), &saved_settings);
    format_settings(json_object_get(current, section), &current_settings);
    size_t i = 0;
    while (i < saved_settings.count && i < current_settings.count &&
           !strcasecmp(saved_settings.items[i], current_settings.items[i]))
        i++;
    bool same = i == saved_settings.count && i == current_settings.count;
    if (!same)
        error_usage(error, "[%s] is not as the model was trained: it had %s, where there is now %s",
                    section, i < saved_settings.count ? saved_settings.items[i] : "nothing more",
                    i < current_settings.count ? current_settings.items[i] : "nothing more");
    strings_free(&saved_settings);
    strings_free(&current_settings);
    return same;
}

bool metadata_check_task(const json_t *metadata, const Config *config, Error *error)
{
    const char *task = json_get_string(metadata, "task");
    if (string_equals(config->job.task, task))
        return true;
    return error_usage(error, "the model's task is %s, not %s", task, config->job.task);
}

bool metadata_check(const json_t *metadata, const Model *model, Error *error)
{
    if (!metadata_check_task(metadata, model->config, error))
        return false;
    json_t *current = metadata_of(model);
    bool same = check_section(metadata, current, "fields", error) &&
                check_section(metadata, current, "features", error) &&
                check_section(metadata, current, "lookups", error) &&
                check_section(metadata, current, "model", error);
    json_decref(current);
    return same;
}

/* Returns metadata whose "model" list has only the settings with these keys. */
static json_t *select_settings(const json_t *metadata, const char *keys)
{
    const json_t *settings = json_object_get(metadata, "model");
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const char *key = json_string_value(json_array_get(json_array_get(settings, i), 0));
        if (key && is_listed(keys, key))
            json_array_append(kept, json_array_get(settings, i));
    }
    return json_pack("{so}", "model", kept);
}

bool metadata_check_keys(const json_t *metadata, const Model *model, const char *keys, Error *error)
{
    json_t *current = metadata_of(model), *saved_settings = select_settings(metadata, keys),
           *current_settings = select_settings(current, keys);
    bool same = metadata_check_task(metadata, model->config, error) &&
                check_section(saved_settings, current_settings, "model", error);
    json_decref(current);
    json_decref(saved_settings);
    json_decref(current_settings);
    return same;
}

/* Version 1 had no escapes in the separator of `categories`. The declaration has it as written. */
static void keep_separator_as_written(Field *field)
{
    static const char ROLE[] = "categories \"";
    const char *start = strstr(field->declaration, ROLE);
    if (!start || !strchr(start, '\\'))
        return;
    start += strlen(ROLE);
    const char *end = strstr(start + 1, "\", ");
    free(field->separator);
    field->separator = string_slice(start, end ? (size_t)(end - start) : strlen(start) - 1);
}

bool metadata_follow_value_rules(const json_t *metadata, Model *model, Error *error)
{
    uint64_t rules = json_get_count(metadata, "value_rules");
    if (rules > VALUE_RULES)
        return error_usage(error, "the model reads values by the rules of a newer release");
    if (!metadata || rules == VALUE_RULES)
        return true;
    model->schema.has_version_1_values = true;
    for (Field *field = model->schema.fields; field < model->schema.fields + model->schema.count;
         field++) {
        keep_separator_as_written(field);
        if (field->comparison)
            field_drop_comparison(field);
    }
    return true;
}

void metadata_copy_layout(const json_t *metadata, Model *model)
{
    input_layout_load(&model->layout, metadata);
    value_counts_load(&model->values, &model->schema, json_object_get(metadata, "values"));
    model->knows_values = json_object_get(metadata, "values");
}
