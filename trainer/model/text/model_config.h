/* The contents of a text model's config.json, in Hugging Face's form or in ERNIE-Doc's. */
#pragma once

#include "kernels/device.h"
#include "pipeline/base/json.h"
#include "trainer/model/task.h"
#include "trainer/model/text/param_names.h"

enum { MOST_LAYERS = 48 };

typedef struct ModelConfig {
    const Family *family;
    size_t layers, width, heads, feed_forward;
    size_t words[2]; /* rows of the source's table, and of the target's */
    size_t segments, positions, first_position, memory;
    Activation activation, pooling; /* of a layer, and of a classifier's pooler */
    float epsilon;                  /* of the layer norms */
    float initializer_range;        /* the standard deviation of new weights */
    float dropout, attention_dropout;
    float sequence_head_dropout, token_head_dropout; /* before a head on one token, or on all */
    float token_class_dropout;                       /* before a classifier of tokens */
    bool has_pooler_dropout;                         /* there is dropout before the pooler */
    bool skips_attention_dropout; /* there is none after the attention's output projection */
    bool is_prenorm, is_tied;
    bool lacks_bias[PARAMETER_KINDS];

    /* As in RoBERTa: the token whose id is first_position - 1 has that position, and is not
     * counted. */
    bool skips_padding_positions;
    bool has_relative_bias;

    /* ModernBERT's. A local layer attends to the tokens that are at most `window` away. */
    bool has_rotary_positions, is_local[MOST_LAYERS];
    uint32_t window;
    float thetas[2]; /* of the global layers' angles, and of the local layers' */
    float embedding_dropout;
    bool has_prediction_head; /* every head starts with the pooler and a norm */
    bool pools_mean;          /* a classifier takes the mean of the tokens, and not the first */

    bool is_original; /* model.parity: the translator reproduces Paddle's */
} ModelConfig;

/* The config.json among these files, parsed. */
json_t *model_config_parse(const json_t *files, Error *error);
bool model_config_read(const json_t *settings, ModelConfig *shape, Error *error);

/* A lower bound on the number of floats in the model's weights file. */
double model_config_least_floats(const ModelConfig *shape);

/* For Family.read: the setting `name`, or else `other`, or else the default. A size that is out of
 * range gives 0. */
double model_config_number(const json_t *settings, const char *name, const char *other,
                           double fallback);
size_t model_config_size(const json_t *settings, const char *name, const char *other,
                         size_t fallback);
float model_config_probability(const json_t *settings, const char *name, const char *other,
                               float fallback);

/* The family that model.type names. */
const Family *model_config_family(const Config *config);

/* The config.json of a new model that [model] describes, with these vocabulary sizes. */
json_t *model_config_describe(const Config *config, const size_t words[2]);

/* The same model as an ERNIE-Doc, to start from its weights. */
json_t *model_config_add_memory(const ModelConfig *shape, const Config *config);

/* Whether the model has the head of this task; and the classes of a classifier's head. */
bool model_config_has_head(const json_t *settings, const Task *task);
size_t model_config_outputs(const json_t *settings);
void model_config_labels(const json_t *settings, Strings *labels);

/* Gives it the head of this task, with these classes if there are any. */
void model_config_set_head(json_t *settings, const Family *family, const Task *task,
                           const Strings *labels);
