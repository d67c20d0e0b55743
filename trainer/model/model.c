#include "trainer/model/model.h"

#include "pipeline/base/memory.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const SPARSE_NAMES[SPARSE_KINDS] = {"wide", "embedding"};

Parameter *model_add_parameter(Model *model, const char *name, size_t rows, size_t columns,
                               bool is_bias, Error *error)
{
    if (model->parameter_count == MOST_PARAMETERS)
        return error_usage(error, "the model has more than %d tensors; lower model.layers",
                           MOST_PARAMETERS),
               NULL;
    Parameter *parameter = &model->parameters[model->parameter_count++];
    *parameter = (Parameter){.rows = rows,
                             .columns = columns,
                             .layer = (model->parameter_count - 1) / 2,
                             .rate_factor = 1,
                             .is_bias = is_bias};
    snprintf(parameter->name, sizeof parameter->name, "%s", name);

    size_t floats = 0, most = model->options.most_floats;
    for (const Parameter *at = model->parameters; most && at <= parameter; at++)
        floats += at->rows * at->columns;
    if (floats > most)
        return error_set(error, "model.json describes a larger %s than model.safetensors holds",
                         name),
               NULL;
    return parameter;
}

static bool allocate_parameters(Model *model, Error *error)
{
    Device *device = model->device;
    size_t states = rule_states(model->options.rules[KIND_DENSE]);
    for (Parameter *at = model->parameters; at < model->parameters + model->parameter_count; at++) {
        size_t bytes = at->rows * at->columns * sizeof(float);
        if (!(at->value = device->allocate(device, bytes, error)))
            return false;
        if (parameter_is_learned(at) &&
            !(at->state = device->allocate(device, bytes * states, error)))
            return false;
    }
    return true;
}

static size_t lay_out_row(Model *model, Group group, const Segment starts[SPARSE_KINDS])
{
    size_t widths[SPARSE_KINDS] = {model->spec.row_layouts[group].has_wide ? model->outputs : 0,
                                   model->spec.row_layouts[group].dim};
    size_t floats = 0;
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
        Segment *segment = &model->embeddings[group].segments[kind];
        *segment = starts[kind];
        segment->offset = floats;
        segment->width = widths[kind];
        floats += widths[kind] * (1 + rule_states(model->options.rules[kind]));
    }
    bool is_on_host = model->device->is_host || model->options.rows_on_host ||
                      model->config->table.placement == TABLE_PLACEMENT_HOST;
    if (model->options.row_precision == ROW_PRECISION_FP32 || !is_on_host)
        return floats + model->options.extra_floats;
    model->embeddings[group].precision = model->options.row_precision;
    return embeddings_quantized_floats(&model->embeddings[group]);
}

/* Each table's share of the memory is by its features and the size of its rows. */
bool model_add_tables(Model *model, const Segment starts[SPARSE_KINDS], const Devices *devices,
                      Error *error)
{
    size_t floats[GROUPS];
    double shares[GROUPS], total = 0;
    for (Group group = 0; group < GROUPS; group++) {
        floats[group] = lay_out_row(model, group, starts);
        total += shares[group] = (double)model->spec.sizes[group] * (double)(floats[group] + 6);
    }
    for (Group group = 0; group < GROUPS; group++) {
        Embeddings *embeddings = &model->embeddings[group];
        TablePolicy policy = model->options.policy;
        if (!model->spec.sizes[group])
            continue;
        policy.max_memory =
            (uint64_t)((double)(policy.max_memory ? policy.max_memory : machine_memory()) *
                       shares[group] / total);
        embeddings->seed = random_mix(model->options.seed);
        if (!(embeddings->table = table_create(floats[group], policy, error)))
            return false;
        embeddings_place(embeddings, devices, model->config->table.placement,
                         model->options.rows_on_host);
        model->collator.spare_floats[group] = embeddings_staged_words(embeddings);
    }
    return true;
}

static bool freeze(Model *model, const char *pattern, Error *error)
{
    Bytes names = {0};
    bool matched = false;
    for (size_t i = model_has_sparse_features(model) ? 0 : SPARSE_KINDS;
         i < SPARSE_KINDS + model->parameter_count; i++) {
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

DeviceOptions model_device_options(const Config *config, uint32_t gpu)
{
    return (DeviceOptions){.device = config->job.device,
                           .plugin = config->job.device_plugin,
                           .precision = config->train.precision,
                           .kernels = config->job.cuda_kernels,
                           .uses_graphs = config->job.cuda_graphs,
                           .times_kernels = config->job.cuda_timing,
                           .threads = config->job.threads,
                           .gpu = gpu};
}

Model *model_create(const Config *config, json_t *files, const ModelOptions *options,
                    const Devices *devices, Error *error)
{
    const Task *task = task_of(config);
    Model *model = memory_allocate(1, sizeof *model);
    model->config = config;
    model->task = task;
    model->type = config->model.type;
    model->options = *options;
    model->device = devices->chosen;
    model->files = json_incref(files);
    model->outputs = 1;
    model->knows_values = true;
    model->main_kind = KIND_DENSE;
    model->collator =
        (Collator){.collate = task->collate,
                   .model = model,
                   .device = model->device,
                   .host = devices->host,
                   .micro_batches = config->train.accumulate,
                   .counts = options->policy.admit_after > 1,
                   .drops = config->model.dropout > 0 || config->model.embedding_dropout > 0};
    bool built = task_check_model_type(config, error) &&
                 task->build_schema(&model->schema, config, error) && task->build(model, error);
    for (size_t i = 0; built && i < config->train.freeze.count; i++)
        built = freeze(model, config->train.freeze.items[i], error);
    built = built && model_check_fits(model, error) && allocate_parameters(model, error);
    if (built && (!task->fill || task->fill(model, devices, error)))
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
        device->release(device, model->parameters[i].int8);
    }
    device->release(device, model->moments);
    for (Group group = 0; group < GROUPS; group++)
        embeddings_free(&model->embeddings[group]);
    if (model->body)
        model->task->destroy(model);
    json_decref(model->files);
    feature_spec_free(&model->spec);
    store_destroy(model->store);
    schema_free(&model->schema);
    input_layout_free(&model->layout);
    value_counts_free(&model->values);
    free(model);
}

Decoding model_decoding(const Model *model)
{
    return (Decoding){.config = model->config,
                      .schema = model->store ? &model->store->plan->input : &model->schema,
                      .trained = *model->layout.format ? &model->layout : NULL,
                      .codec = model->codec,
                      .formats = model->task->formats};
}

Features *model_collate_nothing(const Model *model, Features *features)
{
    if (!features->slice.offsets)
        examples_init(&features->slice, &model->schema);
    features_collate(&model->collator, &features->slice, features);
    return features;
}

size_t model_id_count(const Model *model)
{
    size_t count = 0;
    for (Group group = 0; group < GROUPS; group++)
        count += model->embeddings[group].table ? model->embeddings[group].table->count : 0;
    return count;
}

void model_restamp_tables(Model *model, uint64_t clock)
{
    for (Group group = 0; group < GROUPS; group++)
        if (model->embeddings[group].table)
            table_restamp(model->embeddings[group].table, clock);
}
