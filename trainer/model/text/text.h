/* The part of a Model that makes it one for texts. It has no tables: all its weights are
 * parameters. */
#pragma once

#include "trainer/model/model.h"
#include "trainer/model/text/model_config.h"

enum { MOST_LAYERS = 48 };

typedef struct Attending {
    Layer query, key, value, output_projection, norm;
    Layer position; /* these three are ERNIE-Doc's */
    Parameter *content_bias, *position_bias;
} Attending;

typedef struct TextLayer {
    Attending self, across;
    Layer inner, outer, norm;
} TextLayer;

/* An encoder, or a decoder. */
typedef struct Stack {
    Parameter *words, *positions, *segments;
    Layer embedding_norm, position_norm, last_norm;
    TextLayer *layers;
} Stack;

typedef struct TextModel {
    json_t *files; /* from the name of each of its companions to the content */
    ModelConfig shape;
    TextCodec codec;

    Stack stacks[2];
    Layer pooler, head;
    Address addresses[MOST_PARAMETERS];

    /* ERNIE-Doc's, on the device: for each distance, from the furthest back, its row of
     * `places`; */
    Choice distances;
    float *memory; /* and [lanes][layers][codec.memory][width], while it trains */
    size_t first_lane, lanes;
} TextModel;

/* The codec that these files and this config describe, without a model. Close it even if that
 * fails. */
bool text_codec_open(TextCodec *codec, ModelConfig *shape, const json_t *files,
                     const Config *config, Error *error);
void text_codec_close(TextCodec *codec);

/* Its weights are not yet set. */
bool text_model_build(Model *model, json_t *files, Error *error);
void text_model_free(Model *model);

/* Gives a parameter its first value. */
void text_model_initialise(const Model *model, const Parameter *parameter);

/* How many floats a lane remembers. */
static inline size_t text_lane_floats(const TextModel *text)
{
    return text->shape.layers * text->codec.memory * text->shape.width;
}

/* Runs a batch that the pass has been sent, piece by piece, and tallies its loss. When learning, it
 * leaves the gradients on the pass. */
typedef struct TextRun {
    Softmax loss; /* its smoothing, scale, loss_scale and tally */
    bool is_learning;
    uint64_t seed; /* of the dropout */
    float *memory;
} TextRun;

/* Returns the last piece's logits; or NULL for a translator, whose are never whole. */
Tensor *text_run(Pass *pass, TextRun run);
