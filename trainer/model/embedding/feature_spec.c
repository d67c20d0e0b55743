#include "trainer/model/embedding/feature_spec.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <stdlib.h>
#include <string.h>

enum { WIDEST_EMBEDDING = 4096 };

static const Field *find_field(const Schema *schema, const char *key, const char *name,
                               Error *error)
{
    const Field *field = schema_find(schema, name, strlen(name));
    if (field && (field->roles & (ROLE_CATEGORY | ROLE_NUMBER)))
        return field;
    error_usage(error, "model.%s: \"%s\" is not a category or number of [fields]", key, name);
    return NULL;
}

static void add_fields(FeatureSpec *spec, const Config *config, const Schema *schema, Group usual)
{
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (field->roles & ROLE_CATEGORY)
            spec->features[field->category] =
                (Feature){.name = string_copy(field->name), .group = usual, .seed = field->seed};
        for (uint32_t i = 0; i < field->width; i++)
            spec->features[spec->categories + field->number + i] =
                (Feature){.name = field->width > 1 ? string_format("%s[%u]", field->name, i)
                                                   : string_copy(field->name),
                          .group = config->model.bucket_numbers ? usual : GROUP_NONE,
                          .seed = random_at(field->seed, i)};
    }
}

/* What a key of [model] does to each feature of the fields that it lists. */
typedef bool Change(FeatureSpec *spec, Feature *feature, size_t value, Error *error);

static bool restrict_feature(FeatureSpec *spec, Feature *feature, size_t group, Error *error)
{
    (void)error;
    bool adds_wide = group == GROUP_WIDE && !spec->needs.wide && feature->group == GROUP_DEEP;
    if (feature->group == GROUP_BOTH || adds_wide)
        feature->group = (Group)group;
    else if (feature->group != group)
        feature->group = GROUP_NONE;
    return true;
}

static bool average_feature(FeatureSpec *spec, Feature *feature, size_t unused, Error *error)
{
    (void)unused, (void)error;
    spec->averages = true;
    feature->is_averaged = true;
    return true;
}

static bool size_feature(FeatureSpec *spec, Feature *feature, size_t dim, Error *error)
{
    RowLayout wanted = {spec->row_layouts[feature->group].has_wide, dim};
    if (!spec->row_layouts[feature->group].dim)
        return true;
    Group group = 0;
    while (group < spec->group_count && (spec->row_layouts[group].has_wide != wanted.has_wide ||
                                         spec->row_layouts[group].dim != dim))
        group++;
    if (group == GROUPS)
        return error_usage(error, "model.field_dim has more than %d sizes", GROUPS - GROUP_SIZED);
    spec->group_count += group == spec->group_count;
    feature->group = group;
    spec->row_layouts[group] = wanted;
    return true;
}

static bool change_fields(FeatureSpec *spec, const Schema *schema, const char *key,
                          const char *list, Change *change, size_t value, Error *error)
{
    Strings pieces = {0}, names = {0};
    bool valid = true;
    if (list)
        strings_split(&pieces, list, ',');
    for (size_t i = 0; valid && i < pieces.count; i++)
        valid = schema_expand_range(pieces.items[i], &names, error);
    for (size_t i = 0; valid && i < names.count; i++) {
        const Field *field = find_field(schema, key, names.items[i], error);
        valid = field != NULL;
        if (valid && (field->roles & ROLE_CATEGORY))
            valid = change(spec, &spec->features[field->category], value, error);
        for (uint32_t j = 0; valid && j < field->width; j++)
            valid =
                change(spec, &spec->features[spec->categories + field->number + j], value, error);
    }
    strings_free(&pieces);
    strings_free(&names);
    return valid;
}

static bool size_fields(FeatureSpec *spec, const Schema *schema, const char *text, Error *error)
{
    const char *colon = strrchr(text, ':');
    char *end = NULL;
    unsigned long dim = colon ? strtoul(colon + 1, &end, 10) : 0;
    if (!dim || dim > WIDEST_EMBEDDING || *end)
        return error_usage(
            error, "model.field_dim: \"%s\" is not fields and a size, such as C1,C5..C9: 16", text);
    char *list = string_slice(text, (size_t)(colon - text));
    bool valid = change_fields(spec, schema, "field_dim", list, size_feature, dim, error);
    free(list);
    return valid;
}

/* Puts a sequence in the table of the field whose rows it shares. */
static bool share_rows(FeatureSpec *spec, const Schema *schema, const Field *field, Error *error)
{
    Feature *sequence = &spec->features[field->category];
    sequence->is_sequence = true;
    sequence->shared = schema_find(schema, field->shared, strlen(field->shared))->category;
    const Feature *shared = &spec->features[sequence->shared];
    size_t dim = spec->row_layouts[sequence->group].dim;
    if (!dim)
        return true;
    if (!spec->row_layouts[shared->group].dim)
        return error_usage(error, "model.wide_only lists %s, so it must list its sequence %s too",
                           shared->name, sequence->name);
    if (dim != spec->embedding_dim && dim != spec->row_layouts[shared->group].dim)
        return error_usage(error, "model.field_dim: the sequence %s takes its width from %s",
                           sequence->name, shared->name);
    sequence->group = shared->group;
    spec->shares_rows = true;
    return true;
}

/* A number takes part in a cross through its bucket. */
static bool add_cross(FeatureSpec *spec, const Schema *schema, const char *text, Error *error)
{
    Feature *cross = &spec->features[spec->count++];
    *cross = (Feature){.name = string_copy(text), .group = GROUP_WIDE};
    Strings names = {0};
    strings_split(&names, text, '*');
    bool valid = true;
    if (names.count < 2 || names.count > MOST_CROSSED)
        valid = error_usage(error, "model.cross: \"%s\" is not a product of 2 to %d fields", text,
                            MOST_CROSSED);
    for (size_t i = 0; valid && i < names.count; i++) {
        const Field *field = find_field(schema, "cross", names.items[i], error);
        valid = field != NULL;
        if (valid && field->width > 1)
            valid = error_usage(error, "model.cross: %s holds several numbers", field->name);
        if (!valid)
            break;
        cross->crossed[cross->crossed_count++] = field->roles & ROLE_CATEGORY
                                                     ? field->category
                                                     : (uint16_t)(spec->categories + field->number);
        cross->seed = random_at(cross->seed, field->seed);
    }
    for (const Feature *other = spec->features; valid && other < cross; other++)
        if (other->seed == cross->seed)
            valid = error_usage(error, "model.cross: %s is listed twice", text);
    strings_free(&names);
    return valid;
}

static bool check_fields(const Schema *schema, size_t features, Error *error)
{
    if (!schema->count) {
        error_usage(error, "the config has no [fields]");
        return error_hint(error, "`pipeline init DATA` writes a config for a file.");
    }
    if (!schema->labels || schema->labels > MOST_LABELS)
        return error_usage(error, "[fields] must have one label, or up to %d, and has %u",
                           MOST_LABELS, schema->labels);
    if (!schema->categories && !schema->numbers)
        return error_usage(error, "[fields] has no category and no number to learn from");
    if (features > UINT16_MAX)
        return error_usage(error, "there are more than %d features", UINT16_MAX);
    return true;
}

static void lay_out(FeatureSpec *spec)
{
    spec->is_plain = !spec->buckets_values;
    for (const Feature *feature = spec->features; feature < spec->features + spec->count; feature++)
        spec->widest = MAXIMUM(spec->widest, spec->row_layouts[feature->group].dim);
    spec->widest = spec->widest ? spec->widest : spec->embedding_dim;
    for (size_t i = 0; i < spec->count; i++) {
        Feature *feature = &spec->features[i];
        size_t dim = spec->row_layouts[feature->group].dim;
        spec->is_plain &= !feature->is_sequence || dim;
        spec->is_plain &=
            feature->group == (i < spec->categories ? spec->features[0].group : GROUP_NONE);
        if (feature->group == GROUP_NONE)
            continue;
        spec->sizes[feature->group]++;
        feature->column = (uint32_t)spec->deep_columns;
        feature->width = (uint32_t)(dim && spec->needs.equal_widths ? spec->widest : dim);
        spec->deep_columns += feature->width;
    }
}

bool feature_spec_build(FeatureSpec *spec, const Config *config, const Schema *schema, Needs needs,
                        Error *error)
{
    const __typeof__(config->model) *model = &config->model;
    size_t fields = (size_t)schema->categories + schema->numbers,
           dim = needs.embeddings ? model->embedding_dim : 0;
    *spec = (FeatureSpec){
        .features = memory_allocate(fields + model->cross.count, sizeof(Feature)),
        .count = fields,
        .categories = schema->categories,
        .numbers = schema->numbers,
        .embedding_dim = dim,
        .needs = needs,
        .buckets_values = model->bucket_values,
        .row_layouts =
            {[GROUP_BOTH] = {true, dim}, [GROUP_WIDE] = {true, 0}, [GROUP_DEEP] = {false, dim}},
        .group_count = GROUP_SIZED};
    Group usual = GROUP_WIDE;
    if (dim)
        usual = needs.wide ? GROUP_BOTH : GROUP_DEEP;
    add_fields(spec, config, schema, usual);
    bool valid =
        check_fields(schema, fields + model->cross.count, error) &&
        change_fields(spec, schema, "wide_only", model->wide_only, restrict_feature, GROUP_WIDE,
                      error) &&
        change_fields(spec, schema, "deep_only", model->deep_only, restrict_feature, GROUP_DEEP,
                      error) &&
        change_fields(spec, schema, "mean_pooled", model->mean_pooled, average_feature, 0, error);
    for (size_t i = 0; valid && i < model->field_dim.count; i++)
        valid = size_fields(spec, schema, model->field_dim.items[i], error);
    for (size_t i = 0; valid && i < schema->count; i++)
        if (schema->fields[i].shared)
            valid = share_rows(spec, schema, &schema->fields[i], error);
    for (size_t i = 0; valid && i < model->cross.count; i++)
        valid = add_cross(spec, schema, model->cross.items[i], error);
    lay_out(spec);
    return valid;
}

void feature_spec_free(FeatureSpec *spec)
{
    for (size_t i = 0; i < spec->count; i++)
        free(spec->features[i].name);
    free(spec->features);
}
