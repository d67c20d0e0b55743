/* The task ctr: the probability of a click, or the value of a target, from categories and numbers.
 */
#include "pipeline/base/memory.h"
#include "trainer/model/ctr/collate.h"
#include "trainer/model/ctr/encodings.h"
#include "trainer/model/ctr/network.h"
#include "trainer/model/ctr/predictor.h"
#include "trainer/model/io/metadata.h"

#include <stdlib.h>

static bool build_schema(Schema *schema, const Config *config, Error *error)
{
    if (!schema_build(schema, config, error))
        return false;
    bool has_texts = schema->roles & (ROLE_TEXT | ROLE_ANSWER | ROLE_OFFSET | ROLE_END);
    for (size_t i = 0; i < schema->count; i++)
        has_texts |= schema->fields[i].is_per_word;
    if (has_texts)
        return error_usage(
            error, "[fields] has texts, so job.task must be classify, mrc, tag or translate");
    return true;
}

static bool add_input_stage(Model *model, Error *error)
{
    CtrModel *ctr = ctr_model(model);
    Device *device = model->device;
    const FeatureSpec *spec = &model->spec;
    ctr->slots = device->allocate(device, POOLINGS * spec->count * sizeof(BagSlot), error);
    if (!ctr->slots)
        return false;
    model->moments = device->allocate(device, 3 * spec->numbers * sizeof(double), error);
    if (!model->moments)
        return false;
    model->buffers[model->buffer_count++] =
        (ModelBuffer){"numbers.moments", model->moments, 3, spec->numbers, .is_double = true};
    BagSlot *slots = memory_allocate(POOLINGS * spec->count, sizeof *slots);
    for (size_t i = 0; i < spec->count; i++) {
        const Feature *feature = &spec->features[i];
        uint32_t dim = (uint32_t)spec->row_layouts[feature->group].dim;
        if (dim && !(feature->is_sequence && spec->needs.attention))
            slots[POOLING_CONCATENATED * spec->count + i] = (BagSlot){feature->column, dim};
        slots[POOLING_SUMMED * spec->count + i].width = dim;
        if (!dim || !feature->is_sequence)
            slots[POOLING_WIDE * spec->count + i].width = model->schema.labels;
    }
    device->upload(device, ctr->slots, slots, POOLINGS * spec->count * sizeof *slots);
    free(slots);
    return true;
}

static bool read_label_weights(Model *model, Error *error)
{
    Tower *towers = ctr_model(model)->towers;
    const char *given = model->config->train.label_weights;
    for (size_t i = 0; i < model->schema.labels; i++)
        towers[i].loss_weight = 1;
    if (!given)
        return true;
    Strings weights = {0};
    strings_split(&weights, given, ',');
    bool valid = weights.count == model->schema.labels;
    for (size_t i = 0; valid && i < weights.count; i++) {
        char *end;
        float weight = towers[i].loss_weight = strtof(weights.items[i], &end);
        valid = *weights.items[i] && !*end && weight >= 0 && weight < 1e9F;
    }
    strings_free(&weights);
    if (!valid)
        return error_usage(error, "train.label_weights needs a number for each of the %u labels",
                           model->schema.labels);
    return true;
}

static bool add_towers(Model *model, Error *error)
{
    CtrModel *ctr = ctr_model(model);
    if (!read_label_weights(model, error))
        return false;
    for (size_t i = 0; i < model->schema.labels; i++) {
        if (!ctr->network->build(model, &ctr->towers[i], error))
            return false;
        if (!schema_is_target(&model->schema, i))
            model->output_biases[i] = ctr->towers[i].output_bias;
        ctr->towers[i].scale.deviation = 1;
    }
    return true;
}

/* Estimates a batch's memory: its activations, their gradients, and its rows in the ring. */
static bool check_batch_fits(const Model *model, Error *error)
{
    const Config *config = model->config;
    double floats = 3 * (double)(model->spec.deep_columns + model->spec.numbers) +
                    48 * (double)model->spec.count;
    for (size_t i = 0; i < model->parameter_count; i++)
        floats += model->parameters[i].is_bias ? 2 * (double)model->parameters[i].columns : 0;
    double fitting = model_memory_left(model) / (floats * sizeof(float) * 1.5);
    if ((double)config->train.batch_size <= fitting)
        return true;
    error_usage(error, "a batch of %zu examples does not fit in the memory of %s",
                (size_t)config->train.batch_size, model->device->description);
    return error_hint(error, "Lower train.batch_size to %.0f or less.", fitting * 0.9);
}

static bool build(Model *model, Error *error)
{
    CtrModel *ctr = model->body = memory_allocate(1, sizeof *ctr);
    const Network *network = ctr->network = network_find(model->config->model.type);
    model->outputs = model->schema.labels;
    if (plan_is_needed(model->config, &model->schema) &&
        !(model->store = store_create(model->config, &model->schema, error)))
        return false;
    if (!feature_spec_build(&model->spec, model->config, &model->schema, network->needs, error))
        return false;
    if (schema_is_target(&model->schema, 0) && model->config->data.negatives < 1)
        return error_usage(error, "data.negatives samples by the first label, which is a target");
    if (!add_input_stage(model, error) || !add_towers(model, error))
        return false;
    model->main_kind = ctr->towers[0].depth || ctr->towers[0].gate.weight ? KIND_DENSE : KIND_WIDE;
    return true;
}

static bool fill(Model *model, const Devices *devices, Error *error)
{
    if (!check_batch_fits(model, error))
        return false;
    towers_fill(model);
    return model_add_tables(model, ctr_model(model)->network->starts, devices, error);
}

static void destroy(Model *model)
{
    model->device->release(model->device, ctr_model(model)->slots);
    free(model->body);
}

static void describe(const Model *model, json_t *metadata)
{
    const Config *config = model->config;
    json_t *settings = json_object_get(metadata, "model");
    if (model->spec.embedding_dim) {
        Bytes text = {0};
        metadata_add_count(settings, "embedding_dim", model->spec.embedding_dim);
        bytes_append(&text, "", 0);
        for (size_t i = 0; i < config->model.hidden.count; i++)
            bytes_print(&text, "%s%u", i ? "," : "", config->model.hidden.items[i]);
        metadata_add(settings, "hidden", text.data);
        bytes_free(&text);
    }
    if (model->spec.numbers)
        metadata_add(settings, "bucket_numbers", config->model.bucket_numbers ? "true" : "false");
    if (config->model.bucket_values)
        metadata_add(settings, "bucket_values", "true");
    if (string_equals(config->model.type, "dcn2")) {
        metadata_add_count(settings, "cross_layers", config->model.cross_layers);
        metadata_add_count(settings, "cross_rank", config->model.cross_rank);
    }
    if (string_equals(config->model.type, "mmoe"))
        metadata_add_count(settings, "experts", config->model.experts);
    if (config->model.quantiles)
        metadata_add_count(settings, "quantiles", config->model.quantiles);
    for (size_t i = 0; i < config->model.field_dim.count; i++)
        metadata_add(settings, "field_dim", config->model.field_dim.items[i]);
    metadata_add(settings, "mean_pooled", config->model.mean_pooled);
    metadata_add(settings, "wide_only", config->model.wide_only);
    metadata_add(settings, "deep_only", config->model.deep_only);
    for (size_t i = 0; i < config->model.cross.count; i++)
        metadata_add(settings, "cross", config->model.cross.items[i]);
    json_t *data = metadata_add_given(json_array(), config, "data", "unlabelled");
    for (size_t i = 0; i < config->data.negative_label.count; i++)
        metadata_add(data, "negative_label", config->data.negative_label.items[i]);
    json_object_set_new(metadata, "data", data);
    encodings_describe(model, metadata);
}

static void add_loss(Pass *pass, const LossOptions *options, size_t label, Tensor *output)
{
    const Model *model = pass->model;
    const Features *features = pass->features;
    const Tower *tower = &ctr_model(model)->towers[label];
    const float *labels = staged_at(features->labels + label * features->rows, pass->device_offset);
    const float *weights = staged_at(features->weights, pass->device_offset);
    MetricAccumulator *accumulator = options->accumulator ? options->accumulator + label : NULL;
    if (schema_is_target(&model->schema, label)) {
        tape_regression_loss(&pass->tape, output,
                             (Regression){.targets = labels,
                                          .weights = weights,
                                          .mean = tower->scale.mean,
                                          .deviation = tower->scale.deviation,
                                          .scale = tower->loss_weight,
                                          .loss_scale = options->loss_scale,
                                          .accumulator = accumulator});
        return;
    }
    double negatives = label == 0 ? model->config->data.negatives : 1;
    tape_logistic_loss(&pass->tape, output,
                       (Logistic){.labels = labels,
                                  .weights = weights,
                                  .scale = tower->loss_weight,
                                  .loss_scale = options->loss_scale,
                                  .accumulator = accumulator,
                                  .negative_rate = negatives < 1 ? (float)negatives : 0});
}

static void loss(Pass *pass, const LossOptions *options)
{
    Tensor *outputs[MOST_LABELS] = {0};
    towers_forward(pass, options->is_learning, outputs);
    for (size_t i = 0; i < pass->model->outputs; i++)
        add_loss(pass, options, i, outputs[i]);
    tape_backward(&pass->tape);
}

const Task task_ctr = {.name = "ctr",
                       .model_types = ALL_NETWORKS(AS_CHOICE),
                       .build_schema = build_schema,
                       .collate = ctr_collate,
                       .build = build,
                       .fill = fill,
                       .destroy = destroy,
                       .describe = describe,
                       .recall = encodings_recall,
                       .loss = loss,
                       .open_predictor = ctr_predictor_open};
