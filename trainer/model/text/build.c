#include "trainer/model/text/build.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/init.h"
#include "trainer/model/text/lora.h"

#include <math.h>
#include <stdlib.h>

struct Builder {
    Model *model;
    const ModelConfig *shape;
    ParameterId at;
    bool is_in_stack; /* the layers of heads stay in fp32 under score.precision = int8 */
    Error error;
};

/* Layer-wise learning rate decay, as in ERNIE-Doc: the top layer's rate is decayed once, and the
 * embeddings' most often. */
static float rate_factor(const Builder *builder, ParameterKind kind)
{
    if (builder->at.is_decoder)
        return 1;
    double layers = (double)builder->shape->layers, depth = 0;
    if (kind <= PARAMETER_SEGMENTS)
        depth = layers + 1;
    else if (kind >= PARAMETER_QUERY && kind <= PARAMETER_LAYER_NORM)
        depth = layers - builder->at.layer;
    return (float)pow(builder->model->config->train.layer_decay, depth);
}

/* With `rows` 0 the parameter is a vector, and gets no weight decay. */
static Parameter *add(Builder *builder, ParameterKind kind, bool is_bias, size_t rows,
                      size_t columns)
{
    Model *model = builder->model;
    ParameterId id = builder->at;
    id.kind = kind;
    id.is_bias = is_bias;
    if (builder->error.kind || (is_bias && builder->shape->lacks_bias[kind]))
        return NULL;
    Parameter *parameter = model_add_parameter(model, param_name(builder->shape->family, id).text,
                                               MAXIMUM(rows, 1), columns, !rows, &builder->error);
    if (parameter) {
        text_model(model)->parameter_ids[parameter - model->parameters] = id;
        parameter->rate_factor = rate_factor(builder, kind);
    }
    return parameter;
}

Layer builder_add_linear(Builder *builder, ParameterKind kind, size_t inputs, size_t outputs)
{
    bool has_bias = kind != PARAMETER_OUTPUT &&
                    (!builder->shape->is_original || kind > PARAMETER_OUTPUT_PROJECTION);
    Parameter *weight = add(builder, kind, false, outputs, inputs);
    if (weight)
        text_model(builder->model)->parameter_ids[weight - builder->model->parameters].is_linear =
            true;
    if (weight && builder->is_in_stack) {
        weight->is_hidden = true;
        weight->int8_use = INT8_REPLACES_FP32;
    }
    return (Layer){weight, has_bias ? add(builder, kind, true, 0, outputs) : NULL};
}

Layer builder_add_norm(Builder *builder, ParameterKind kind)
{
    Parameter *gain = add(builder, kind, false, 0, builder->shape->width);
    return (Layer){gain, add(builder, kind, true, 0, builder->shape->width)};
}

void builder_begin_layer(Builder *builder, uint32_t layer)
{
    builder->at.layer = layer;
}

Parameter *builder_add_table(Builder *builder, ParameterKind kind, size_t rows, size_t columns)
{
    return add(builder, kind, false, rows, columns);
}

/* Only the positions of the longest window are computed. */
Parameter *builder_add_angles(Builder *builder, ParameterKind kind)
{
    Parameter *angles = add(builder, kind, false, text_model(builder->model)->codec.longest,
                            builder->shape->width / builder->shape->heads);
    if (angles)
        angles->is_constant = true;
    return angles;
}

void builder_add_pooler(Builder *builder, TextModel *text)
{
    const ModelConfig *shape = builder->shape;
    if (shape->pooling == ACTIVATION_NONE && !builder->error.kind)
        error_usage(&builder->error, "config.json: classifier_activation must be gelu or relu");
    text->pooler = builder_add_linear(builder, PARAMETER_POOLER, shape->width, shape->width);
    if (shape->has_prediction_head)
        text->pooler_norm = builder_add_norm(builder, PARAMETER_POOLER_NORM);
}

void builder_add_token_features(Builder *builder, TextModel *text)
{
    if (builder->shape->has_prediction_head)
        builder_add_pooler(builder, text);
}

static void add_attention(Builder *builder, AttentionWeights *weights, bool is_cross)
{
    size_t width = builder->shape->width;
    builder->at.is_cross = is_cross;
    weights->query = builder_add_linear(builder, PARAMETER_QUERY, width, width);
    weights->key = builder_add_linear(builder, PARAMETER_KEY, width, width);
    weights->value = builder_add_linear(builder, PARAMETER_VALUE, width, width);
    if (builder->shape->family == FAMILY_ERNIE_DOC) {
        weights->position = builder_add_linear(builder, PARAMETER_RELATIVE_POSITION, width, width);
        weights->content_bias = add(builder, PARAMETER_CONTENT_BIAS, true, 0, width);
        weights->position_bias = add(builder, PARAMETER_POSITION_BIAS, true, 0, width);
    }
    weights->output_projection =
        builder_add_linear(builder, PARAMETER_OUTPUT_PROJECTION, width, width);
    weights->norm = builder_add_norm(builder, PARAMETER_ATTENTION_NORM);
}

static void add_embeddings(Builder *builder, Stack *stack)
{
    const ModelConfig *shape = builder->shape;
    bool translates = shape->family == FAMILY_TRANSLATOR,
         is_relative = shape->family == FAMILY_ERNIE_DOC;
    Parameter *shared = shape->is_tied ? text_model(builder->model)->stacks[0].words : NULL;
    stack->words = shared ? shared
                          : add(builder, PARAMETER_WORDS, false,
                                shape->words[builder->at.is_decoder], shape->width);
    stack->positions =
        add(builder, PARAMETER_POSITIONS, false,
            is_relative ? 2 * shape->positions + shape->memory : shape->positions, shape->width);
    if (shape->segments)
        stack->segments = add(builder, PARAMETER_SEGMENTS, false, shape->segments, shape->width);
    if (shape->has_relative_bias)
        stack->relative_bias =
            add(builder, PARAMETER_RELATIVE_BIAS, false, BIAS_BUCKETS, shape->heads);
    if (stack->relative_bias)
        stack->relative_bias->is_shared = true;
    if (shared)
        shared->is_shared = true;
    if (translates && stack->positions) {
        if (shape->is_original)
            stack->positions->is_frozen = true;
        else
            stack->positions->is_constant = true;
    }
    if (!translates)
        stack->embedding_norm = builder_add_norm(builder, PARAMETER_EMBEDDING_NORM);
    if (is_relative)
        stack->position_norm = builder_add_norm(builder, PARAMETER_POSITION_NORM);
}

static void add_usual_stack(Builder *builder, Stack *stack, bool is_decoder)
{
    const ModelConfig *shape = builder->shape;
    add_embeddings(builder, stack);
    for (TextLayer *layer = stack->layers; builder->at.layer < shape->layers;
         builder->at.layer++, layer++) {
        add_attention(builder, &layer->self, false);
        if (is_decoder)
            add_attention(builder, &layer->cross, true);
        layer->inner =
            builder_add_linear(builder, PARAMETER_INNER, shape->width, shape->feed_forward);
        layer->outer =
            builder_add_linear(builder, PARAMETER_OUTER, shape->feed_forward, shape->width);
        layer->norm = builder_add_norm(builder, PARAMETER_LAYER_NORM);
    }
    if (shape->is_prenorm)
        stack->last_norm = builder_add_norm(builder, PARAMETER_LAST_NORM);
}

static void add_stack(Builder *builder, Stack *stack, bool is_decoder)
{
    const ModelConfig *shape = builder->shape;
    builder->at = (ParameterId){.is_decoder = is_decoder};
    stack->layers = memory_allocate(shape->layers, sizeof(TextLayer));
    builder->is_in_stack = true;
    if (shape->family->build)
        shape->family->build(builder, shape, stack);
    else
        add_usual_stack(builder, stack, is_decoder);
    builder->is_in_stack = false;
}

Layer builder_add_dense_module(Builder *builder, uint32_t number, size_t inputs, size_t outputs,
                               bool has_bias)
{
    builder->at = (ParameterId){.layer = number};
    Parameter *weight = add(builder, PARAMETER_DENSE_MODULE, false, outputs, inputs);
    return (Layer){weight,
                   has_bias ? add(builder, PARAMETER_DENSE_MODULE, true, 0, outputs) : NULL};
}

void builder_add_decoder(Builder *builder, TextModel *text)
{
    add_stack(builder, &text->stacks[1], true);
}

static void declare_memory(Model *model)
{
    TextModel *text = text_model(model);
    Partition share = model->options.lanes;
    for (uint32_t rank = 0; share.size && rank <= share.rank; rank++) {
        text->first_lane += text->lanes;
        text->lanes = (text->codec.lanes + share.size - 1 - rank) / share.size;
    }
    model->keeps_state_in_trainers = text->codec.memory > 0;
    if (text->lanes)
        model->buffers[model->buffer_count++] = (ModelBuffer){"memory",
                                                              NULL,
                                                              text->lanes,
                                                              text_lane_floats(text),
                                                              .all_rows = text->codec.lanes,
                                                              .first_row = text->first_lane};
}

/* In the position table, the rows for keys before the query start at the model's maximum length.
 * Paddle's implementation starts them at max_seq_len, so the meaning of its weights changes with
 * that setting. */
static bool allocate_memory(Model *model, Error *error)
{
    TextModel *text = text_model(model);
    Device *device = model->device;
    size_t ahead = text->codec.longest, behind = ahead + text->codec.memory, count = behind + ahead;
    size_t turn = text->codec.is_original ? ahead : text->shape.positions;
    uint32_t *rows = memory_allocate(count, sizeof *rows),
             *copy = device->allocate(device, count * sizeof *rows, error);
    for (size_t i = 0; i < count; i++)
        rows[i] = (uint32_t)(i < behind ? turn - 1 + behind - i : i - behind);
    if (copy)
        device->upload(device, copy, rows, count * sizeof *rows);
    free(rows);
    text->distances = (RowSelection){count, copy, NULL};

    if (!copy)
        return false;
    text->memory =
        device->allocate(device, text->lanes * text_lane_floats(text) * sizeof(float), error);
    if (text->lanes)
        model->buffers[0].memory = text->memory;
    return text->memory;
}

static bool check_fits(const Model *model, Error *error)
{
    const ModelConfig *shape = &text_model(model)->shape;
    if (!model->device->is_host && shape->width / shape->heads > WIDEST_HEAD)
        return error_usage(error,
                           "a head is %zu wide, and CUDA takes up to %d; set job.device = cpu",
                           shape->width / shape->heads, WIDEST_HEAD);
    if (shape->layers > MOST_LAYERS)
        return error_usage(error, "the model has %zu layers, and %d are the most", shape->layers,
                           MOST_LAYERS);
    return true;
}

bool text_model_build(Model *model, Error *error)
{
    TextModel *text = model->body = memory_allocate(1, sizeof *text);
    text->task = model->task->variant;
    model->codec = &text->codec.codec;
    model->options.most_floats = 0; /* pretrained_check_size has checked the size */
    if (!text_codec_open(&text->codec, &text->shape, &model->schema, model->files, model->config,
                         error) ||
        !check_fits(model, error))
        return false;
    Builder builder = {.model = model, .shape = &text->shape};
    add_stack(&builder, &text->stacks[0], false);
    if (!text->task->has_decoder)
        model->word_table = text->stacks[0].words;
    text->task->build(&builder, text);
    if (builder.error.kind) {
        *error = builder.error;
        return false;
    }
    model->type = text->shape.family->type;
    if (text->shape.family == FAMILY_ERNIE_DOC)
        declare_memory(model);
    return lora_add_adapters(model, error);
}

bool text_model_fill(Model *model, const Devices *devices, Error *error)
{
    (void)devices;
    for (size_t i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].is_constant)
            text_model_initialise(model, &model->parameters[i]);
    return text_model(model)->shape.family != FAMILY_ERNIE_DOC || allocate_memory(model, error);
}

void text_model_destroy(Model *model)
{
    TextModel *text = text_model(model);
    model->device->release(model->device, text->memory);
    model->device->release(model->device, (void *)text->distances.numbers);
    text_codec_close(&text->codec);
    free(text->stacks[0].layers);
    free(text->stacks[1].layers);
    free(text);
}
