#include "pipeline/config/schema.h"

#include "pipeline/base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *digits_before(const char *start, const char *end)
{
    while (end > start && isdigit((unsigned char)end[-1]))
        end--;
    return end;
}

bool schema_expand_range(const char *name, Strings *names, Error *error)
{
    const char *dots = strstr(name, ".."), *end = name + strlen(name);
    const char *low = dots ? digits_before(name, dots) : NULL;
    const char *high = dots ? digits_before(dots + 2, end) : NULL;
    int stem = dots ? (int)(low - name) : 0;
    bool is_range = dots && low < dots && high < end &&
                    (high == dots + 2 ||
                     (high - dots - 2 == stem && !strncasecmp(name, dots + 2, (size_t)stem)));
    if (!is_range) {
        strings_add(names, name);
        return true;
    }
    unsigned long first = strtoul(low, NULL, 10), last = strtoul(high, NULL, 10);
    if (first > last || last - first >= MAX_FIELDS)
        return error_usage(error, "%s is not a rising range of at most %d names", name, MAX_FIELDS);
    for (unsigned long i = 0; i <= last - first; i++) {
        char *one = string_format("%.*s%0*lu", stem, name, (int)(dots - low), first + i);
        strings_add(names, one);
        free(one);
    }
    return true;
}

/* The slot that has this seed's field, or else the empty one that would. */
static uint16_t *slot_of(const Schema *schema, uint64_t seed)
{
    for (uint64_t at = seed;; at++) {
        uint16_t *slot = &schema->slots[at & (schema->slot_count - 1)];
        if (!*slot || schema->fields[*slot - 1].seed == seed)
            return slot;
    }
}

void schema_index(Schema *schema)
{
    schema->named_count = MAXIMUM(schema->named_count, schema->count);
    for (schema->slot_count = 16; schema->slot_count < 4 * schema->named_count;)
        schema->slot_count *= 2;
    free(schema->slots);
    schema->slots = memory_allocate(schema->slot_count, sizeof *schema->slots);
    for (size_t i = 0; i < schema->named_count; i++) {
        Field *field = &schema->fields[i];
        field->direct_roles = field->conditions || field->is_exploded ? 0 : field->roles;
        *slot_of(schema, field->seed) = (uint16_t)(i + 1);
    }
}

/* The command line may change a field that the file lists, even one within a range. */
static bool add_field(Schema *schema, size_t *capacity, const char *name, const Setting *setting,
                      Error *error)
{
    Field *field = (Field *)schema_find(schema, name, strlen(name));
    if (field && !setting->overriding)
        return error_usage(error, "it is listed twice");
    if (!field && schema->count == MAX_FIELDS)
        return error_usage(error, "there are more than %d fields", MAX_FIELDS);
    if (field) {
        field_free(field);
    } else {
        ARRAY_RESERVE(schema->fields, *capacity, schema->count + 1);
        field = &schema->fields[schema->count++];
        schema->named_count = schema->count;
    }
    *field = (Field){.name = string_copy(name), .seed = field_name_seed(name, strlen(name))};
    if (2 * schema->count > schema->slot_count)
        schema_index(schema);
    *slot_of(schema, field->seed) = (uint16_t)(field - schema->fields + 1);
    return field_read_roles(field, setting->value, error);
}

static bool add_derived(Schema *schema, size_t *capacity, const Setting *setting, Error *error)
{
    if (schema_find(schema, setting->key, strlen(setting->key)))
        return error_usage(error, "another field has that name");
    Derived *derived = derived_parse(setting->value, error);
    if (!derived)
        return false;
    Setting declared = {.value = derived_declare(derived)};
    bool added = add_field(schema, capacity, setting->key, &declared, error);
    free(declared.value);
    if (added)
        schema->fields[schema->count - 1].derived = derived;
    else
        derived_free(derived);
    return added;
}

static void add_parents(Schema *schema, const char *name)
{
    char *lower = string_lower(name, strlen(name));
    for (const char *dot = lower; (dot = strchr(dot, '.')); dot++) {
        schema->parents = schema->parents ? schema->parents : json_object();
        json_object_setn_new_nocheck(schema->parents, lower, (size_t)(dot - lower), json_true());
    }
    free(lower);
}

bool schema_has_parent(const Schema *schema, const char *name, size_t size)
{
    char lower[256];
    if (!schema->parents || size > sizeof lower)
        return false;
    for (size_t i = 0; i < size; i++)
        lower[i] = (char)tolower((unsigned char)name[i]);
    return json_object_getn(schema->parents, lower, size);
}

static bool check_sequence(const Schema *schema, const Field *field, Error *error)
{
    const Field *shared = schema_find(schema, field->shared, strlen(field->shared));
    if (shared && (shared->roles & ROLE_CATEGORY) && !shared->shared)
        return true;
    return error_usage(error, "field %s is a sequence of %s, which is not a category of [fields]",
                       field->name, field->shared);
}

static bool number_fields(Schema *schema, Error *error)
{
    for (Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (schema->roles & field->roles & (ROLE_WEIGHT | ROLE_GROUP | ROLE_ID | ROLE_TIME))
            return error_usage(error,
                               "field %s: only one field may be the weight, the group, the "
                               "id or the time",
                               field->name);
        if (field->shared && !check_sequence(schema, field, error))
            return false;
        schema->roles |= field->roles;
        field->index = (uint16_t)(field - schema->fields);
        if (field->roles)
            add_parents(schema, field->name);
        field->width = field->roles & ROLE_NUMBER ? field->width : 0;
        field->number = schema->numbers;
        schema->numbers += field->width;
        if (field->roles & ROLE_LABEL)
            field->label = schema->labels++;
        if (field->is_target && field->label < 32)
            schema->targets |= 1U << field->label;
        schema->texts += (field->roles & ROLE_TEXT) != 0;
        if (field->roles & ROLE_CATEGORY)
            field->category = (uint16_t)schema->categories++;
        if (schema->numbers > MAX_NUMBERS)
            return error_usage(error, "the fields hold more than %d numbers", MAX_NUMBERS);
    }
    return true;
}

static bool is_within(const char *name, size_t size, const char *list)
{
    size_t own = strlen(list);
    return size >= own && !strncasecmp(name, list, own) && (size == own || name[own] == '.');
}

bool schema_is_exploded(const Schema *schema, const char *name, size_t size)
{
    for (size_t i = 0; i < schema->exploded.count; i++)
        if (is_within(name, size, schema->exploded.items[i]))
            return true;
    return false;
}

static bool add_condition(Schema *schema, const char *text, Error *error)
{
    Condition *condition = &schema->conditions[schema->condition_count++];
    if (!condition_parse(condition, text, error))
        return error_prefix(error, "data.where = %s", text);
    const char *name = condition->name;
    Field *field = (Field *)schema_find(schema, name, strlen(name));
    if (field && field->derived)
        return error_usage(
            error, "data.where cannot test %s, which is computed from the records that it keeps",
            name);
    if (!field) {
        schema->fields = memory_resize(schema->fields, schema->named_count + 1, sizeof(Field));
        field = &schema->fields[schema->named_count];
        *field = (Field){.name = string_copy(name),
                         .index = (uint16_t)schema->named_count++,
                         .seed = field_name_seed(name, strlen(name))};
    }
    field->conditions |= 1U << (schema->condition_count - 1);
    add_parents(schema, name);
    schema_index(schema);
    return true;
}

static bool add_exploded(Schema *schema, const char *list, Error *error)
{
    bool is_used = false;
    strings_add(&schema->exploded, list);
    for (Field *field = schema->fields; field < schema->fields + schema->named_count; field++)
        if (field_is_read(field) && is_within(field->name, strlen(field->name), list)) {
            is_used = field->is_exploded = true;
            schema->element_conditions |= field->conditions;
        }
    return is_used || error_usage(error,
                                  "data.explode = %s, and [fields] has neither that list nor a key "
                                  "within it, such as %s.id",
                                  list, list);
}

bool schema_add_selection(Schema *schema, const Config *config, Error *error)
{
    const Strings *where = &config->data.where, *explode = &config->data.explode;
    if (!schema->count)
        return true;
    if (where->count > MOST_CONDITIONS)
        return error_usage(error, "data.where may have up to %d conditions", MOST_CONDITIONS);
    schema->conditions = memory_allocate(where->count, sizeof(Condition));
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < where->count; i++)
        is_valid = add_condition(schema, where->items[i], error);
    for (size_t i = 0; is_valid && i < explode->count; i++)
        is_valid = add_exploded(schema, explode->items[i], error);
    schema_index(schema);
    return is_valid;
}

bool schema_build(Schema *schema, const Config *config, Error *error)
{
    if (schema_build_fields(schema, config, error) && schema_add_selection(schema, config, error))
        return true;
    schema_free(schema);
    return false;
}

bool schema_build_fields(Schema *schema, const Config *config, Error *error)
{
    *schema = (Schema){0};
    size_t capacity = 0;
    bool built = true;
    for (size_t i = 0; built && i < config->setting_count; i++) {
        const Setting *setting = &config->settings[i];
        if (strcmp(setting->section, "fields") != 0)
            continue;
        Strings names = {0};
        built = schema_expand_range(setting->key, &names, error) ||
                error_prefix(error, "%s", setting->origin);
        for (size_t j = 0; built && j < names.count; j++)
            built = add_field(schema, &capacity, names.items[j], setting, error) ||
                    error_prefix(error, "%s: field %s", setting->origin, names.items[j]);
        strings_free(&names);
    }
    for (const Setting *at = config->settings;
         built && at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "features") && setting_names_field(at) && *at->value)
            built = add_derived(schema, &capacity, at, error) ||
                    error_prefix(error, "%s: feature %s", at->origin, at->key);
    if (built && number_fields(schema, error))
        return true;
    schema_free(schema);
    return false;
}

void schema_free(Schema *schema)
{
    for (size_t i = 0; i < schema->named_count; i++)
        field_free(&schema->fields[i]);
    for (size_t i = 0; i < schema->condition_count; i++)
        condition_free(&schema->conditions[i]);
    free(schema->conditions);
    strings_free(&schema->exploded);
    free(schema->fields);
    free(schema->slots);
    json_decref(schema->parents);
    *schema = (Schema){0};
}

const Field *schema_find(const Schema *schema, const char *name, size_t size)
{
    size_t slot = schema->count ? *slot_of(schema, field_name_seed(name, size)) : 0;
    return slot ? &schema->fields[slot - 1] : NULL;
}
