#include "trainer/model/ctr/warm_start.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/ctr/encodings.h"
#include "trainer/model/io/delta_chain.h"
#include "trainer/model/io/feature_tensors.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"

#include <stdlib.h>

enum { LEARNED_ROLES = ROLE_LABEL | ROLE_NUMBER | ROLE_CATEGORY };

/* Gives each position along an axis a name that does not depend on which other fields there
 * are. */
static void name_inputs(const FeatureSpec *spec, bool with_embeddings, uint64_t *names)
{
    for (const Feature *at = spec->features; with_embeddings && at < spec->features + spec->count;
         at++)
        for (size_t j = 0; j < at->width; j++)
            *names++ = random_at(at->seed, j + 1);
    for (size_t i = 0; i < spec->numbers; i++)
        *names++ = spec->features[spec->categories + i].seed;
}

/* Names DLRM's pairwise products. The vector of the numbers comes last among the pairs, and is
 * then appended itself. */
static void name_pairs(const FeatureSpec *spec, uint64_t *names)
{
    for (const Feature *one = spec->features, *end = one + spec->count; one <= end; one++)
        for (const Feature *other = spec->features; other < one && (one == end || one->width);
             other++)
            if (other->width)
                *names++ = random_mix(one == end ? 1 : one->seed) + random_mix(other->seed);
    for (size_t j = 0; j < spec->widest; j++)
        *names++ = j;
}

static uint64_t *name_axis(const FeatureSpec *spec, Axis axis, size_t size)
{
    uint64_t *names = memory_allocate(size, sizeof *names);
    for (size_t i = 0; axis == AXIS_FIXED && i < size; i++)
        names[i] = i;
    if (axis == AXIS_PAIRS)
        name_pairs(spec, names);
    else if (axis != AXIS_FIXED)
        name_inputs(spec, axis == AXIS_INPUT, names);
    return names;
}

/* Returns, for each new position, the old position or SIZE_MAX. Each search starts after the
 * previous match. */
static size_t *match_axis(const FeatureSpec *old, size_t old_size, const FeatureSpec *spec,
                          size_t size, Axis axis)
{
    uint64_t *before = name_axis(old, axis, old_size), *now = name_axis(spec, axis, size);
    size_t *positions = memory_allocate(size, sizeof *positions);
    for (size_t i = 0, at = 0; i < size; i++) {
        positions[i] = SIZE_MAX;
        for (size_t tries = 0; tries < old_size && positions[i] == SIZE_MAX;
             tries++, at = (at + 1) % old_size)
            positions[i] = before[at] == now[i] ? at : SIZE_MAX;
    }
    free(before);
    free(now);
    return positions;
}

/* Copies one matrix of a layer to its new positions. A new column is zeros. A new row, as in a
 * cross layer, keeps its initial values. */
static void move_matrix(Device *device, const Parameter *from, const float *saved,
                        const Parameter *to, float *memory, size_t *const positions[2])
{
    const size_t *rows = positions[0], *columns = positions[1];
    size_t bytes = to->rows * to->columns * sizeof(float);
    float *values = memory_resize(NULL, bytes, 1);
    device->download(device, values, memory, bytes);
    for (size_t i = 0; i < to->rows; i++)
        for (size_t j = 0; rows[i] != SIZE_MAX && j < to->columns; j++)
            values[i * to->columns + j] =
                columns[j] == SIZE_MAX ? 0 : saved[rows[i] * from->columns + columns[j]];
    device->upload(device, memory, values, bytes);
    free(values);
}

/* With whatever optimiser state the old model has. A layer that it lacks is left alone. */
static void move_parameter(const Model *old, const Model *model, const Parameter *to)
{
    const Parameter *from = old->parameters, *end = from + old->parameter_count;
    while (from < end && strcasecmp(from->name, to->name) != 0)
        from++;
    if (from == end)
        return;
    size_t *positions[] = {
        match_axis(&old->spec, from->rows, &model->spec, to->rows, to->axes[0]),
        match_axis(&old->spec, from->columns, &model->spec, to->columns, to->axes[1])};
    move_matrix(model->device, from, from->value, to, to->value, positions);
    size_t states = from->state && to->state ? rule_states(old->options.rules[KIND_DENSE]) : 0;
    for (size_t i = 0; i < states; i++)
        move_matrix(model->device, from, from->state + i * from->rows * from->columns, to,
                    to->state + i * to->rows * to->columns, positions);
    free(positions[0]);
    free(positions[1]);
}

static void move_moments(const Model *old, const Model *model)
{
    size_t count = model->spec.numbers, *positions = match_axis(&old->spec, old->spec.numbers,
                                                                &model->spec, count, AXIS_NUMBERS);
    double *moments = memory_allocate(3 * count, sizeof *moments);
    for (size_t i = 0; i < 3 * count; i++)
        moments[i] = positions[i % count] == SIZE_MAX
                         ? 0
                         : old->moments[i / count * old->spec.numbers + positions[i % count]];
    model->device->upload(model->device, model->moments, moments, 3 * count * sizeof *moments);
    free(moments);
    free(positions);
}

/* A label must stay, and so must a feature unless `may_drop`. One that stays keeps its roles. */
static bool check_field(const Field *field, const Schema *schema, bool may_drop, Error *error)
{
    const Field *now = schema_find(schema, field->name, strlen(field->name));
    if (!(field->roles & LEARNED_ROLES))
        return true;
    if (now && !strcasecmp(now->declaration, field->declaration) && now->label == field->label)
        return true;
    if (may_drop && !(field->roles & ROLE_LABEL) && !(now && (now->roles & LEARNED_ROLES)))
        return true;
    return error_usage(error, "[fields] is not as the model was trained: it had %s = %s, and %s",
                       field->name, field->declaration,
                       may_drop ? "only features can be added or dropped"
                                : "fields can only be added");
}

/* A job that continues must also pool and bucket its features as before. */
static bool check_feature(const FeatureSpec *old, const Feature *one, const FeatureSpec *spec,
                          bool continues, Error *error)
{
    bool is_number = (size_t)(one - old->features) - old->categories < old->numbers;
    for (const Feature *other = spec->features; other < spec->features + spec->count; other++) {
        if (one->seed != other->seed)
            continue;
        bool is_same = one->width == other->width && old->row_layouts[one->group].has_wide ==
                                                         spec->row_layouts[other->group].has_wide;
        if (continues)
            is_same &= one->is_averaged == other->is_averaged &&
                       (!is_number || old->buckets_numbers == spec->buckets_numbers);
        if (!is_same)
            return error_usage(
                error, "[model] is not as the model was trained: %s had other weights", one->name);
    }
    return true;
}

static bool check_fields(const Model *old, const Model *model, bool continues, Error *error)
{
    for (size_t i = 0; i < old->schema.count; i++)
        if (!check_field(&old->schema.fields[i], &model->schema, continues, error))
            return false;
    for (size_t i = 0; i < old->spec.count; i++)
        if (!check_feature(&old->spec, &old->spec.features[i], &model->spec, continues, error))
            return false;
    return old->schema.labels == model->schema.labels ||
           error_usage(error, "[fields] has other labels than the model was trained for");
}

/* The keys of [model] that neither name fields nor depend on there being numbers. */
#define NETWORK_KEYS \
    "type,bucket_values,embedding_dim,hidden,cross_layers,cross_rank,experts,quantiles"

/* The saved model, on the host, with its layers and without its rows. `config` outlives it. */
static Model *open_old(const Model *model, const ModelDir *dir, const Devices *devices,
                       bool continues, Config *config, Error *error)
{
    if (!metadata_check_keys(dir->model, model, NETWORK_KEYS, error) ||
        !metadata_configure(dir->model, MODEL_JSON, config, error) ||
        !task_resolve_config(config, error))
        return NULL;
    ModelOptions options = {.most_floats = model_dir_most_floats(dir)};
    if (continues)
        options.rules[KIND_DENSE] = model->options.rules[KIND_DENSE];
    Devices host = {devices->host, devices->host, devices->pool};
    return model_create(config, NULL, &options, &host, error);
}

static bool move_weights(Model *old, Model *model, const ModelDir *dir, bool continues,
                         Error *error)
{
    if (!metadata_follow_value_rules(dir->model, model, error) ||
        !metadata_follow_value_rules(dir->model, old, error) ||
        !check_fields(old, model, continues, error))
        return false;
    if (!model_load_layers(old, dir, error) || !model_load_rows(model, dir, true, error))
        return false;
    for (size_t i = 0; i < model->parameter_count; i++)
        move_parameter(old, model, &model->parameters[i]);
    move_moments(old, model);
    return encodings_recall(model, dir->model, error);
}

static bool start_from(Model *model, const ModelDir *dir, const Devices *devices, Error *error)
{
    Config config = {0};
    Model *old = open_old(model, dir, devices, false, &config, error);
    bool loaded = old && move_weights(old, model, dir, false, error);
    model->knows_values = false;
    model_destroy(old);
    config_free(&config);
    return loaded;
}

/* A delta must name `*head` as its parent. It is then updated to what the next delta must name. */
static bool start_from_folder(Model *model, const char *folder, uint64_t *head,
                              const Devices *devices, Error *error)
{
    ModelDir dir = {0};
    if (!model_dir_open(&dir, folder, false, error))
        return false;
    const json_t *published = json_object_get(dir.model, "published");
    bool is_delta = json_is_true(json_object_get(published, "delta")), started;
    uint64_t parent = json_get_bits(published, "parent");
    if (is_delta && !*head)
        started = error_usage(error, "%s is only a delta; name the folder that holds it", folder);
    else if (is_delta && parent != *head)
        started = error_set(error, "%s does not follow from the version before it", folder);
    else
        started = start_from(model, &dir, devices, error);
    *head = parent && !is_delta ? parent : dir.checksum;
    model_dir_close(&dir);
    return started;
}

bool model_warm_start(Model *model, const char *folder, const Devices *devices, Error *error)
{
    PublishedVersion *links;
    size_t count;
    uint64_t head = 0;
    bool started = delta_chain_list(folder, &links, &count, error);
    if (started && !count)
        started = start_from_folder(model, folder, &head, devices, error);
    size_t first = count ? count - 1 : 0;
    while (first && !links[first].is_base)
        first--;
    for (size_t i = first; started && i < count; i++)
        started = start_from_folder(model, delta_chain_path(folder, links[i]).text, &head, devices,
                                    error);
    free(links);
    return started;
}

static const PlannedFeature *find_planned(const FeatureStore *store, uint64_t field_seed)
{
    for (size_t i = 0; store && i < store->plan->feature_count; i++)
        if (store->plan->features[i].field->seed == field_seed)
            return &store->plan->features[i];
    return NULL;
}

/* A line of [features] that stays must give the same values as before. */
static bool check_derived(const Model *old, const Model *model, Error *error)
{
    for (size_t i = 0; old->store && i < old->store->plan->feature_count; i++) {
        const PlannedFeature *was = &old->store->plan->features[i];
        const PlannedFeature *now = find_planned(model->store, was->field->seed);
        if (!now)
            continue;
        const char *definition = was->field->derived->definition;
        if (strcasecmp(definition, now->field->derived->definition) != 0)
            return error_usage(error,
                               "[features] is not as the model was trained: it had %s = %s; give "
                               "the new definition another name",
                               was->field->name, definition);
        if (was->rule.delay != now->rule.delay ||
            (was->kind == DERIVED_RATE &&
             old->store->plan->smoothing != model->store->plan->smoothing))
            return error_usage(error,
                               "[features] is not as the model was trained: %s had another "
                               "features.delay or features.smoothing",
                               was->field->name);
    }
    return true;
}

static uint64_t first_category(const FeatureSpec *spec)
{
    return spec->categories ? spec->features[0].seed : 0;
}

bool model_carry_over(Model *model, const ModelDir *dir, const Devices *devices, Error *error)
{
    Config config = {0};
    Model *old = open_old(model, dir, devices, true, &config, error);
    bool loaded =
        old && check_derived(old, model, error) && move_weights(old, model, dir, true, error) &&
        model_load_admission_counts(model, dir, error) && feature_tensors_load(model, dir, error);
    if (loaded && model->config->data.dev_share > 0 &&
        first_category(&old->spec) != first_category(&model->spec))
        log_warning("data.dev_share divides the records by their first category, which has "
                    "changed, so dev now has records that have been trained");
    model_destroy(old);
    config_free(&config);
    return loaded;
}
