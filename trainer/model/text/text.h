/* The body of a text model: a Transformer encoder, perhaps a decoder, and the task's head. It has
 * no embedding tables, so all its weights are parameters. */
#pragma once

#include "readers/text/codec.h"
#include "trainer/model/model.h"
#include "trainer/model/text/model_config.h"

typedef struct AttentionWeights {
    Layer query, key, value, output_projection, norm;
    Layer query_key_value; /* ModernBERT has this in place of the first three */
    Layer position;        /* only ERNIE-Doc has this and the next two */
    Parameter *content_bias, *position_bias;
} AttentionWeights;

typedef struct TextLayer {
    AttentionWeights self, cross;
    Layer inner, outer, norm;
} TextLayer;

/* An encoder, or a decoder. */
typedef struct Stack {
    Parameter *words, *positions, *segments;
    Parameter *relative_bias; /* MPNet's */
    Parameter *angles[2];     /* of rotary positions, for global layers and for local ones */
    Layer embedding_norm, position_norm, last_norm;
    TextLayer *layers;
} Stack;

/* A linear layer's LoRA adapter: `a` is [rank][inputs], and `b` is [outputs][rank]. */
typedef struct Adapter {
    Parameter *a, *b;
} Adapter;

struct Builder;
struct Forward;
struct MicroBatch;
struct Packer;
typedef struct TextModel TextModel;

/* Task.variant of a text task: where it differs from the other text tasks. */
typedef struct TextHead {
    const TextRecords *records;
    bool has_decoder;

    /* Sets the codec's labels and the lengths of its windows. `settings` is the config.json. */
    bool (*configure)(TextCodec *codec, const ModelConfig *shape, const json_t *settings,
                      const Config *config, Error *error);

    /* Adds the parameters that follow the encoder's. */
    void (*build)(struct Builder *builder, TextModel *text);

    /* Adds the labels and whatever else the head reads, to a micro-batch that has its tokens. */
    void (*collate)(const struct Packer *packer, struct MicroBatch *batch);

    /* Runs a micro-batch through the network and the loss. Returns the logits, or NULL if they are
     * computed in blocks and not kept. */
    Tensor *(*run)(struct Forward *forward, Softmax loss);

    /* The rest may be NULL. A head that has `read_files` takes its settings from other files than
     * config.json, and fits any encoder. That function is called before `configure`. */
    bool (*read_files)(TextCodec *codec, const ModelConfig *shape, const json_t *files,
                       const Config *config, Error *error);

    /* For a head whose examples are not single sequences, or whose loss spans micro-batches. These
     * replace text_collate and text_loss. */
    Collate *collate_batch;
    void (*loss)(struct Pass *pass, const LossOptions *options);

    /* Adds to what Task.describe has written. */
    void (*describe)(const Model *model, json_t *metadata);
} TextHead;

struct TextModel {
    const TextHead *task;
    ModelConfig shape;
    TextCodec codec;

    Stack stacks[2];
    Layer pooler, pooler_norm, head;
    ParameterId parameter_ids[MOST_PARAMETERS];
    Adapter adapters[MOST_PARAMETERS]; /* by the index of the weight; zeroed if it has none */

    /* ERNIE-Doc's state, on the device. `distances` gives the row of the position table for each
     * relative distance, starting with the furthest back. In training, `memory` is
     * [lanes][layers][codec.memory][width]. */
    RowSelection distances;
    float *memory;
    size_t first_lane, lanes;

    /* For training: the codec that this process reads with, and what that has counted. */
    TextCodec training_codec;
    _Atomic uint64_t counts[TEXT_COUNTS];
    size_t most_tokens; /* in a micro-batch so far */
};

static inline TextModel *text_model(const Model *model)
{
    return model->body;
}

/* The number of floats in one lane's memory. */
static inline size_t text_lane_floats(const TextModel *text)
{
    return text->shape.layers * text->codec.memory * text->shape.width;
}
