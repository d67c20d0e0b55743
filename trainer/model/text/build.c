#include "trainer/model/text/build.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/init.h"

#include <math.h>
#include <stdlib.h>

struct Builder {
    Model *model;
    const ModelConfig *shape;
    Address at;
    Error error;
};

/* As in ERNIE-Doc, the top layer's rate has decayed once already, and the tables' the most. */
static float rate_factor(const Builder *builder, Member member)
{
    double layers = (double)builder->shape->layers;
    double depth = member <= MEMBER_SEGMENTS ? layers + 1
                   : member >= MEMBER_QUERY && member <= MEMBER_LAYER_NORM
                       ? layers - builder->at.layer
                       : 0;
    return builder->at.is_decoder ? 1
                                  : (float)pow(builder->model->config->train.layer_decay, depth);
}

/* With no rows it is a vector, which weight decay leaves alone. */
static Parameter *add(Builder *builder, Member member, bool is_bias, size_t rows, size_t columns)
{
    Model *model = builder->model;
    Address address = builder->at;
    address.member = member;
    address.is_bias = is_bias;
    Parameter *parameter =
        builder->error.kind
            ? NULL
            : model_add_parameter(model, param_name(builder->shape->family, address).text,
                                  MAXIMUM(rows, 1), columns, !rows, &builder->error);
    if (parameter) {
        text_model(model)->addresses[parameter - model->parameters] = address;
        parameter->rate_factor = rate_factor(builder, member);
    }
    return parameter;
}

Layer builder_add_linear(Builder *builder, Member member, size_t inputs, size_t outputs)
{
    bool has_bias = member != MEMBER_OUTPUT &&
                    (!builder->shape->is_original || member > MEMBER_OUTPUT_PROJECTION);
    Parameter *weight = add(builder, member, false, outputs, inputs);
    return (Layer){weight, has_bias ? add(builder, member, true, 0, outputs) : NULL};
}

static Layer add_norm(Builder *builder, Member member)
{
    Parameter *gain = add(builder, member, false, 0, builder->shape->width);
    return (Layer){gain, add(builder, member, true, 0, builder->shape->width)};
}

static void add_attention(Builder *builder, Attending *attending, bool is_across)
{
    size_t width = builder->shape->width;
    builder->at.is_across = is_across;
    attending->query = builder_add_linear(builder, MEMBER_QUERY, width, width);
    attending->key = builder_add_linear(builder, MEMBER_KEY, width, width);
    attending->value = builder_add_linear(builder, MEMBER_VALUE, width, width);
    if (builder->shape->family == FAMILY_ERNIE_DOC) {
        attending->position = builder_add_linear(builder, MEMBER_RELATIVE_POSITION, width, width);
        attending->content_bias = add(builder, MEMBER_CONTENT_BIAS, true, 0, width);
        attending->position_bias = add(builder, MEMBER_POSITION_BIAS, true, 0, width);
    }
    attending->output_projection =
        builder_add_linear(builder, MEMBER_OUTPUT_PROJECTION, width, width);
    attending->norm = add_norm(builder, MEMBER_ATTENTION_NORM);
}

static void add_embeddings(Builder *builder, Stack *stack)
{
    const ModelConfig *shape = builder->shape;
    bool translates = shape->family == FAMILY_TRANSLATOR,
         is_relative = shape->family == FAMILY_ERNIE_DOC;
    Parameter *shared = shape->is_tied ? text_model(builder->model)->stacks[0].words : NULL;
    stack->words = shared ? shared
                          : add(builder, MEMBER_WORDS, false, shape->words[builder->at.is_decoder],
                                shape->width);
    stack->positions =
        add(builder, MEMBER_POSITIONS, false,
            is_relative ? 2 * shape->positions + shape->memory : shape->positions, shape->width);
    stack->segments = shape->segments
                          ? add(builder, MEMBER_SEGMENTS, false, shape->segments, shape->width)
                          : NULL;
    if (shared)
        shared->is_shared = true;
    if (translates && stack->positions)
        *(shape->is_original ? &stack->positions->is_frozen : &stack->positions->is_constant) =
            true;
    if (!translates)
        stack->embedding_norm = add_norm(builder, MEMBER_EMBEDDING_NORM);
    if (is_relative)
        stack->position_norm = add_norm(builder, MEMBER_POSITION_NORM);
}

static void add_stack(Builder *builder, Stack *stack, bool is_decoder)
{
    const ModelConfig *shape = builder->shape;
    builder->at = (Address){.is_decoder = is_decoder};
    add_embeddings(builder, stack);
    stack->layers = memory_allocate(shape->layers, sizeof(TextLayer));
    for (TextLayer *layer = stack->layers; builder->at.layer < shape->layers;
         builder->at.layer++, layer++) {
        add_attention(builder, &layer->self, false);
        if (is_decoder)
            add_attention(builder, &layer->across, true);
        layer->inner = builder_add_linear(builder, MEMBER_INNER, shape->width, shape->feed_forward);
        layer->outer = builder_add_linear(builder, MEMBER_OUTER, shape->feed_forward, shape->width);
        layer->norm = add_norm(builder, MEMBER_LAYER_NORM);
    }
    if (shape->is_prenorm)
        stack->last_norm = add_norm(builder, MEMBER_LAST_NORM);
}

void builder_add_decoder(Builder *builder, TextModel *text)
{
    add_stack(builder, &text->stacks[1], true);
}

/* The rows for keys that lie before the query start at the length that the model was made for. The
 * original starts them at max_seq_len, so that its weights mean something else when that
 * changes. */
static bool add_memory(Model *model, Error *error)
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
    text->distances = (Choice){count, copy, NULL};

    Partition share = model->options.lanes;
    for (uint32_t rank = 0; share.size && rank <= share.rank; rank++) {
        text->first_lane += text->lanes;
        text->lanes = (text->codec.lanes + share.size - 1 - rank) / share.size;
    }
    if (!copy)
        return false;
    text->memory =
        device->allocate(device, text->lanes * text_lane_floats(text) * sizeof(float), error);
    model->keeps_state_in_trainers = text->codec.memory > 0;
    if (text->lanes)
        model->buffers[model->buffer_count++] = (ModelBuffer){"memory",
                                                              text->memory,
                                                              text->lanes,
                                                              text_lane_floats(text),
                                                              .all_rows = text->codec.lanes,
                                                              .first_row = text->first_lane};
    return text->memory;
}

static bool check_fits(const Model *model, Error *error)
{
    const ModelConfig *shape = &text_model(model)->shape;
    if (!model->device->is_host && shape->width / shape->heads > WIDEST_HEAD)
        return error_usage(error,
                           "a head is %zu wide, and CUDA takes up to %d; set job.device = cpu",
                           shape->width / shape->heads, WIDEST_HEAD);
    return shape->layers <= MOST_LAYERS ||
           error_usage(error, "the model has %zu layers, and %d are the most", shape->layers,
                       MOST_LAYERS);
}

bool text_model_build(Model *model, const Devices *devices, Error *error)
{
    (void)devices;
    TextModel *text = model->body = memory_allocate(1, sizeof *text);
    text->task = model->task->variant;
    model->codec = &text->codec.codec;
    model->options.most_floats = 0; /* pretrained_check_size has judged the size already */
    if (!text_codec_open(&text->codec, &text->shape, model->files, model->config, error) ||
        !check_fits(model, error))
        return false;
    Builder builder = {.model = model, .shape = &text->shape};
    add_stack(&builder, &text->stacks[0], false);
    text->task->build(&builder, text);
    if (builder.error.kind)
        return *error = builder.error, false;
    for (size_t i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].is_constant)
            text_model_initialise(model, &model->parameters[i]);
    return text->shape.family != FAMILY_ERNIE_DOC || add_memory(model, error);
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
