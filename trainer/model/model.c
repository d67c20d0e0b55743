#include "trainer/model/ctr/network.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/text.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const SPARSE_NAMES[SPARSE_KINDS] = {"wide", "embedding"};

Parameter *model_add_parameter(Model *model, const char *name, size_t rows, size_t columns,
                               bool is_bias, Error *error)
{
    Device *device = model->device;
    if (model->parameter_count == MOST_PARAMETERS)
        return error_usage(error, "the model has more than %d parameters; lower model.layers",
                           MOST_PARAMETERS),
               NULL;
    Parameter *parameter = &model->parameters[model->parameter_count++];
    *parameter = (Parameter){.rows = rows,
                             .columns = columns,
                             .layer = (model->parameter_count - 1) / 2,
                             .rate_factor = 1,
                             .is_bias = is_bias};
    snprintf(parameter->name, sizeof parameter->name, "%s", name);

    /* A gradient and a copy for saving come on top. */
    size_t bytes = rows * columns * sizeof(float),
           states = rule_states(model->training.rules[KIND_DENSE]);
    size_t floats = 0, most = model->text ? 0 : model->training.most_floats;
    for (const Parameter *at = model->parameters; most && at <= parameter; at++)
        floats += at->rows * at->columns;
    if (floats > most)
        return error_set(error, "model.json describes a larger %s than model.safetensors holds",
                         name),
               NULL;
    if (bytes * (3 + states) > device->memory_available(device))
        error_usage(error, "%s would need %zu MB", parameter->name, bytes * (3 + states) >> 20);
    else if ((parameter->value = device->allocate(device, bytes, error)) &&
             (parameter->state = device->allocate(device, bytes * states, error)))
        return parameter;
    error_hint(error, model->text ? "Choose a smaller model."
                                  : "Lower model.hidden or model.embedding_dim.");
    return NULL;
}

static size_t lay_out_row(Model *model, Group group)
{
    size_t widths[SPARSE_KINDS] = {model->spec.row_layouts[group].has_wide ? model->schema.labels
                                                                           : 0,
                                   model->spec.row_layouts[group].dim};
    size_t floats = 0;
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
        Segment *segment = &model->embeddings[group].segments[kind];
        *segment = model->network->starts[kind];
        segment->offset = floats;
        segment->width = widths[kind];
        floats += widths[kind] * (1 + rule_states(model->training.rules[kind]));
    }
    return floats + model->training.extra_floats;
}

/* Each table's share of the memory is by its features and the size of its rows. */
static bool add_tables(Model *model, const Devices *devices, Error *error)
{
    TablePlacement placement = model->config->table.placement;
    size_t floats[GROUPS];
    double shares[GROUPS], total = 0;
    for (Group group = 0; group < GROUPS; group++) {
        floats[group] = lay_out_row(model, group);
        total += shares[group] = (double)model->spec.sizes[group] * (double)(floats[group] + 6);
    }
    for (Group group = 0; group < GROUPS; group++) {
        Embeddings *embeddings = &model->embeddings[group];
        TablePolicy policy = model->training.policy;
        if (!model->spec.sizes[group])
            continue;
        policy.max_memory =
            (uint64_t)((double)(policy.max_memory ? policy.max_memory : machine_memory()) *
                       shares[group] / total);
        embeddings->seed = random_mix(model->training.seed);
        embeddings->device = model->device;
        embeddings->host = devices->host;
        embeddings->pool = devices->pool;
        embeddings->must_mirror = placement == TABLE_PLACEMENT_DEVICE;
        embeddings->placement = model->device->is_host ? PLACEMENT_SHARED
                                : model->training.rows_on_host || placement == TABLE_PLACEMENT_HOST
                                    ? PLACEMENT_TRAVELLING
                                    : PLACEMENT_MIRRORED;
        model->collator.spare_floats[group] = model->device->is_host ? 0 : floats[group] + 1;
        if (!(embeddings->table = table_create(floats[group], policy, error)))
            return false;
    }
    return true;
}

static bool add_input_stage(Model *model, Error *error)
{
    Device *device = model->device;
    const FeatureSpec *spec = &model->spec;
    if (!(model->slots = device->allocate(device, 2 * spec->count * sizeof(BagSlot), error)) ||
        !(model->moments = device->allocate(device, 3 * spec->numbers * sizeof(double), error)))
        return false;
    BagSlot *slots = memory_allocate(2 * spec->count, sizeof *slots);
    for (size_t i = 0; i < spec->count; i++) {
        uint32_t dim = (uint32_t)spec->row_layouts[spec->features[i].group].dim;
        slots[i] = (BagSlot){dim ? spec->features[i].column : 0, dim};
        slots[spec->count + i] = (BagSlot){0, dim};
    }
    device->upload(device, model->slots, slots, 2 * spec->count * sizeof *slots);
    free(slots);
    return true;
}

static bool freeze(Model *model, const char *pattern, Error *error)
{
    Bytes names = {0};
    bool matched = false;
    for (size_t i = model->text ? SPARSE_KINDS : 0; i < SPARSE_KINDS + model->parameter_count;
         i++) {
        Parameter *parameter = i < SPARSE_KINDS ? NULL : &model->parameters[i - SPARSE_KINDS];
        const char *name = parameter ? parameter->name : SPARSE_NAMES[i];
        if (parameter && parameter->is_constant)
            continue;
        bytes_print(&names, "%s%s", names.size ? ", " : "", name);
        if (!fnmatch(pattern, name, 0))
            matched = *(parameter ? &parameter->is_frozen : &model->frozen[i]) = true;
    }
    if (!matched) {
        error_usage(error, "train.freeze: \"%s\" matches no parameter", pattern);
        error_hint(error, "They are: %s.", names.data);
    }
    bytes_free(&names);
    return matched;
}

/* A batch's activations and their gradients, and its rows in the ring, are known in advance. */
static bool check_batch_fits(const Model *model, Error *error)
{
    const Config *config = model->config;
    double floats = 3 * (double)(model->spec.deep_columns + model->spec.numbers) +
                    48 * (double)model->spec.count;
    for (size_t i = 0; i < model->parameter_count; i++)
        floats += model->parameters[i].is_bias ? 2 * (double)model->parameters[i].columns : 0;
    double fitting =
        (double)model->device->memory_available(model->device) / (floats * sizeof(float) * 1.5);
    if ((double)config->train.batch_size <= fitting)
        return true;
    error_usage(error, "a batch of %zu examples does not fit in the memory of %s",
                (size_t)config->train.batch_size, model->device->description);
    return error_hint(error, "Lower train.batch_size to %.0f or less.", fitting * 0.9);
}

static bool add_towers(Model *model, Error *error)
{
    const char *given = model->config->train.label_weights;
    Strings weights = {0};
    if (given)
        strings_split(&weights, given, ',');
    bool valid = !given || weights.count == model->schema.labels, built = true;
    for (size_t i = 0; valid && built && i < model->schema.labels; i++) {
        char *end = "";
        float weight = model->towers[i].loss_weight = given ? strtof(weights.items[i], &end) : 1;
        valid = !*end && weight >= 0 && weight < 1e9F && (!given || *weights.items[i]);
        built = model->network->build(model, &model->towers[i], error);
    }
    strings_free(&weights);
    return built &&
           (valid ||
            error_usage(error, "train.label_weights needs a number for each of the %u labels",
                        model->schema.labels));
}

static bool build_for_clicks(Model *model, const Devices *devices, Error *error)
{
    return schema_build(&model->schema, model->config, error) &&
           (!(model->schema.roles & (ROLE_TEXT | ROLE_ANSWER | ROLE_OFFSET)) ||
            error_usage(error,
                        "[fields] has texts, so job.task must be classify, mrc or translate")) &&
           feature_spec_build(&model->spec, model->config, &model->schema, model->network->needs,
                              error) &&
           add_tables(model, devices, error) && add_input_stage(model, error) &&
           add_towers(model, error) && check_batch_fits(model, error);
}

bool model_check_type(const Config *config, Error *error)
{
    const char *type = config->model.type, *task = config->job.task;
    return (string_equals(task, "ctr")
                ? network_find(type) != NULL
                : !network_find(type) &&
                      string_equals(task, "translate") == string_equals(type, "transformer")) ||
           error_usage(error, "model.type = %s is not for job.task = %s", type, task);
}

DeviceOptions model_device_options(const Config *config, uint32_t gpu)
{
    return (DeviceOptions){.device = config->job.device,
                           .plugin = config->job.device_plugin,
                           .precision = config->train.precision,
                           .threads = config->job.threads,
                           .gpu = gpu};
}

Model *model_create(const Config *config, json_t *files, const Training *training,
                    const Devices *devices, Error *error)
{
    Model *model = memory_allocate(1, sizeof *model);
    model->config = config;
    model->network = network_find(config->model.type);
    model->training = *training;
    model->device = devices->chosen;
    model->collator =
        (Collator){.spec = &model->spec,
                   .device = model->device,
                   .host = devices->host,
                   .counts = training->policy.admit_after > 1,
                   .pieces = config->train.accumulate,
                   .drops = config->model.dropout > 0 || config->model.embedding_dropout > 0};
    bool built = model_check_type(config, error) &&
                 (config_is_text(config) ? text_model_build(model, files, error)
                                         : build_for_clicks(model, devices, error));
    for (size_t i = 0; built && i < config->train.freeze.count; i++)
        built = freeze(model, config->train.freeze.items[i], error);
    if (built)
        return model;
    model_destroy(model);
    return NULL;
}

void model_destroy(Model *model)
{
    if (!model)
        return;
    Device *device = model->device;
    for (size_t i = 0; i < model->parameter_count; i++) {
        device->release(device, model->parameters[i].value);
        device->release(device, model->parameters[i].state);
    }
    device->release(device, model->slots);
    device->release(device, model->moments);
    for (Group group = 0; group < GROUPS; group++)
        embeddings_free(&model->embeddings[group]);
    text_model_free(model);
    feature_spec_free(&model->spec);
    schema_free(&model->schema);
    strings_free(&model->columns);
    free(model->format);
    free(model);
}

size_t model_id_count(const Model *model)
{
    size_t count = 0;
    for (Group group = 0; group < GROUPS; group++)
        count += model->embeddings[group].table ? model->embeddings[group].table->count : 0;
    return count;
}
