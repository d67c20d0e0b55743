#include "trainer/model/ctr/warm_start.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"

#include <stdlib.h>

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

/* Copies a layer's weights to their new positions. A new row, as in a cross layer, keeps its
 * initial weights. */
static void move_parameter(const Model *old, const Parameter *from, const Model *model,
                           const Parameter *to)
{
    size_t *rows = match_axis(&old->spec, from->rows, &model->spec, to->rows, to->axes[0]);
    size_t *columns = match_axis(&old->spec, from->columns, &model->spec, to->columns, to->axes[1]);
    size_t bytes = to->rows * to->columns * sizeof(float);
    float *values = memory_resize(NULL, bytes, 1);
    model->device->download(model->device, values, to->value, bytes);
    for (size_t i = 0; i < to->rows; i++)
        for (size_t j = 0; rows[i] != SIZE_MAX && j < to->columns; j++)
            values[i * to->columns + j] =
                columns[j] == SIZE_MAX ? 0 : from->value[rows[i] * from->columns + columns[j]];
    model->device->upload(model->device, to->value, values, bytes);
    free(values);
    free(rows);
    free(columns);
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

static bool check_fields(const Model *old, const Model *model, Error *error)
{
    for (const Field *field = old->schema.fields; field < old->schema.fields + old->schema.count;
         field++) {
        const Field *now = schema_find(&model->schema, field->name, strlen(field->name));
        if ((field->roles & (ROLE_LABEL | ROLE_NUMBER | ROLE_CATEGORY)) &&
            (!now || strcasecmp(now->declaration, field->declaration) != 0 ||
             now->label != field->label))
            return error_usage(error,
                               "[fields] is not as the model was trained: it had %s = %s, and "
                               "fields can only be added",
                               field->name, field->declaration);
    }
    for (const Feature *one = old->spec.features; one < old->spec.features + old->spec.count; one++)
        for (const Feature *other = model->spec.features;
             other < model->spec.features + model->spec.count; other++)
            if (one->seed == other->seed &&
                (one->width != other->width || old->spec.row_layouts[one->group].has_wide !=
                                                   model->spec.row_layouts[other->group].has_wide))
                return error_usage(error,
                                   "[model] is not as the model was trained: %s had other weights",
                                   one->name);
    return old->schema.labels == model->schema.labels ||
           error_usage(error, "[fields] has other labels than the model was trained for");
}

/* The keys of [model] that neither name fields nor depend on there being numbers. */
#define NETWORK_KEYS "type,bucket_values,embedding_dim,hidden,cross_layers,cross_rank"

bool model_warm_start(Model *model, const ModelDir *dir, const Devices *devices, Error *error)
{
    Config config = {0};
    Devices host = {devices->host, devices->host, devices->pool};
    Model *old = NULL;
    if (metadata_check_keys(dir->model, model, NETWORK_KEYS, error) &&
        metadata_configure(dir->model, MODEL_JSON, &config, error) &&
        task_resolve_config(&config, error))
        old =
            model_create(&config, NULL, &(ModelOptions){.most_floats = model_dir_most_floats(dir)},
                         &host, error);
    bool loaded = old && metadata_follow_value_rules(dir->model, model, error) &&
                  check_fields(old, model, error) && model_load_layers(old, dir, error) &&
                  model_load_rows(model, dir, true, error);
    for (size_t i = 0; loaded && i < model->parameter_count; i++)
        move_parameter(old, &old->parameters[i], model, &model->parameters[i]);
    if (loaded)
        move_moments(old, model);
    model->knows_values = false;
    model_destroy(old);
    config_free(&config);
    return loaded;
}
