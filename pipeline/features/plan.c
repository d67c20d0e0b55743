#include "pipeline/features/plan.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

static bool is_lookup(const Setting *setting)
{
    return !strcmp(setting->section, "lookups") && *setting->value;
}

bool plan_is_needed(const Config *config, const Schema *schema)
{
    for (size_t i = 0; i < config->setting_count; i++)
        if (is_lookup(&config->settings[i]))
            return true;
    return schema->count && schema->fields[schema->count - 1].derived;
}

static const Field *find_field(const FeaturePlan *plan, const char *name, Error *error)
{
    const Field *field = schema_find(plan->schema, name, strlen(name));
    if (field && field->index < plan->schema->count)
        return field;
    error_usage(error, "[fields] does not list %s", name);
    error_hint(error, "A field that should serve only as a key may be listed as ignore.");
    return NULL;
}

/* Gives the field a category if it has none. A label would leak into its own record's features. */
static bool use_as_key(FeaturePlan *plan, const Field *field, uint16_t *category, Error *error)
{
    if ((field->roles & ROLE_LABEL) || (field->derived && derived_has_state(field->derived)))
        return error_usage(error, "%s is a label or has a state of its own, so it cannot be a key",
                           field->name);
    if (plan->categories[field->index] == NO_CATEGORY)
        plan->categories[field->index] = (uint16_t)plan->category_count++;
    *category = plan->categories[field->index];
    return true;
}

static bool plan_keys(FeaturePlan *plan, PlannedFeature *feature, const Derived *derived,
                      Error *error)
{
    for (size_t i = 0; i < derived->keys.count; i++) {
        const Field *key = find_field(plan, derived->keys.items[i], error);
        if (!key || !use_as_key(plan, key, &feature->keys[feature->key_count++], error))
            return false;
    }
    if (!derived->subject)
        return true;
    const Field *subject = find_field(plan, derived->subject, error);
    if (subject && derived->kind == DERIVED_HISTORY)
        return use_as_key(plan, subject, &feature->item, error);
    if (subject && !(subject->roles & ROLE_TIME))
        return error_usage(error, "%s does not have the role time", subject->name);
    return subject;
}

static int64_t find_delay(const Config *config)
{
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "features") && !strcmp(at->key, "delay") && *at->value &&
            strcasecmp(at->value, "auto") != 0)
            return llround(config->features.delay * 1000);
    return config->data.clicks.count ? llround(config->join.window * 1000) : 0;
}

static bool plan_feature(FeaturePlan *plan, const Config *config, const Field *field, Error *error)
{
    const Derived *derived = field->derived;
    PlannedFeature *feature = &plan->features[plan->feature_count++];
    bool uses_labels = derived->kind == DERIVED_RATE || derived->kind == DERIVED_HISTORY;
    *feature = (PlannedFeature){
        .field = field,
        .kind = derived->kind,
        .rule = {derived->half_life, uses_labels ? find_delay(config) : 0, derived->length},
        .seed = field_name_seed(derived->definition, strlen(derived->definition))};
    plan->has_times |= !derived_has_state(derived);
    plan->has_state |= derived_has_state(derived);
    for (const PlannedFeature *other = plan->features; other < feature; other++)
        if (other->seed == feature->seed)
            return error_usage(error, "it is the same as %s", other->field->name);
    if (uses_labels && !plan->schema->labels)
        return error_usage(error, "it needs a label");

    /* A join takes the times of its messages. A model that it has saved has no data.train. */
    bool has_times =
        (plan->schema->roles & ROLE_TIME) || config->data.clicks.count || !config->data.train.count;
    if (!has_times && (feature->rule.half_life || feature->rule.delay))
        return error_usage(error, "%s needs a field with the role time",
                           feature->rule.half_life ? "a half-life" : "features.delay");
    return plan_keys(plan, feature, derived, error);
}

static bool plan_lookup(FeaturePlan *plan, const Setting *setting, Error *error)
{
    if (plan->lookup_count == MOST_LOOKUPS)
        return error_usage(error, "there are more than %d lookups", MOST_LOOKUPS);
    PlannedLookup *lookup = &plan->lookups[plan->lookup_count++];
    *lookup = (PlannedLookup){find_field(plan, setting->key, error), setting->value, 0, NULL};
    if (lookup->key && lookup->key->derived)
        return error_usage(error,
                           "features are computed after lookups, so one cannot be a table's key");
    return lookup->key && use_as_key(plan, lookup->key, &lookup->category, error);
}

bool plan_build(FeaturePlan *plan, const Config *config, const Schema *schema, Error *error)
{
    Interval age = config->table.evict_after;
    *plan =
        (FeaturePlan){.schema = schema,
                      .categories = memory_allocate(schema->count, sizeof(uint16_t)),
                      .category_count = schema->categories,
                      .features = memory_allocate(schema->count, sizeof(PlannedFeature)),
                      .has_late_labels = config->data.clicks.count,
                      .smoothing = config->features.smoothing,
                      .limits = {config->features.max_memory, age.steps * config->train.batch_size,
                                 llround(age.seconds * 1000)}};
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        plan->categories[field->index] =
            field->roles & ROLE_CATEGORY ? field->category : NO_CATEGORY;
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (is_lookup(at) && !plan_lookup(plan, at, error))
            return error_prefix(error, "%s: lookup %s", at->origin, at->key);
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if (field->derived && !plan_feature(plan, config, field, error))
            return error_prefix(error, "feature %s", field->name);
    return plan->feature_count <= MOST_DERIVED ||
           error_usage(error, "there are more than %d features", MOST_DERIVED);
}

static void free_bindings(FeaturePlan *plan)
{
    free(plan->input.fields);
    free(plan->input.slots);
    plan->input = (Schema){0};
    for (size_t i = 0; i < plan->lookup_count; i++) {
        free((void *)plan->lookups[i].fields);
        plan->lookups[i].fields = NULL;
    }
}

void plan_free(FeaturePlan *plan)
{
    free_bindings(plan);
    free(plan->categories);
    free(plan->features);
}

/* The key of this lookup, or of an earlier one, has to be known before the table is read. */
bool plan_may_look_up(const FeaturePlan *plan, const PlannedLookup *lookup, const Field *field)
{
    for (const PlannedLookup *earlier = plan->lookups; earlier <= lookup; earlier++)
        if (earlier->key == field)
            return false;
    return field->index < plan->schema->count && !field->derived && !field->conditions &&
           !(field->roles & ~(unsigned)(ROLE_NUMBER | ROLE_CATEGORY)) &&
           (field->roles || plan->categories[field->index] != NO_CATEGORY);
}

static void bind_lookup(FeaturePlan *plan, PlannedLookup *lookup, const LookupTable *table,
                        bool *is_looked_up)
{
    const Schema *schema = plan->schema;
    lookup->fields = memory_allocate(table->column_count, sizeof(const Field *));
    for (size_t i = 0; i < table->column_count; i++)
        for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
            if (field->seed == table->columns[i].seed && field->width == table->columns[i].width &&
                !is_looked_up[field->index] && plan_may_look_up(plan, lookup, field)) {
                lookup->fields[i] = field;
                is_looked_up[field->index] = true;
            }
}

void plan_derive_input(FeaturePlan *plan, LookupTable *const *tables)
{
    const Schema *schema = plan->schema;
    free_bindings(plan);
    bool *is_looked_up = memory_allocate(schema->named_count, sizeof *is_looked_up);
    for (size_t i = 0; i < plan->lookup_count; i++)
        bind_lookup(plan, &plan->lookups[i], tables[i], is_looked_up);

    Schema *input = &plan->input;
    *input = *schema;
    input->fields = memory_allocate(schema->named_count, sizeof(Field));
    input->slots = NULL;
    input->count = input->named_count = 0;
    input->categories = plan->category_count;
    input->is_partial = true;
    input->has_key_fields = plan->category_count > schema->categories;
    for (size_t i = 0; i < schema->named_count; i++) {
        Field field = schema->fields[i];
        if (field.derived || is_looked_up[i])
            continue;
        if (i < schema->count && plan->categories[i] != NO_CATEGORY &&
            !(field.roles & ROLE_CATEGORY)) {
            field.roles |= ROLE_CATEGORY;
            field.category = plan->categories[i];
            field.is_key_only = true;
        }
        input->fields[input->named_count++] = field;
        input->count += i < schema->count;
    }
    schema_index(input);
    free(is_looked_up);
}
