/* What a text model's config.json says of it. The file is Hugging Face's, or ERNIE-Doc's own. */
#pragma once

#include "kernels/device.h"
#include "pipeline/base/json.h"
#include "trainer/model/task.h"
#include "trainer/model/text/param_names.h"

typedef struct ModelConfig {
    const Family *family;
    size_t layers, width, heads, feed_forward;
    size_t words[2]; /* rows of the source's table, and of the target's */
    size_t segments, positions, first_position, memory;
    Activation activation, pooling; /* of a layer, and of a classifier's pooler */
    float epsilon, spread;
    float dropout, attention_dropout;
    float sequence_head_dropout, token_head_dropout; /* before a head on one token, or on all */
    bool drops_summary,
        skips_attention_dropout; /* dropout comes before the pooler; none follows attention */
    bool is_prenorm, is_tied, is_original;
} ModelConfig;

/* The config.json among these files, parsed. */
json_t *model_config_parse(const json_t *files, Error *error);
bool model_config_read(const json_t *settings, ModelConfig *shape, Error *error);

/* Its file has no fewer. */
double model_config_least_floats(const ModelConfig *shape);

/* For a family: a setting by its name, or else by another. A size that is out of range is 0. */
size_t model_config_size(const json_t *settings, const char *name, const char *other, size_t usual);
float model_config_chance(const json_t *settings, const char *name, const char *other, float usual);

/* The settings of a new model, which [model] describes and whose tables have so many words. */
json_t *model_config_describe(const Config *config, const size_t words[2]);

/* The same model as an ERNIE-Doc, to start from its weights. */
json_t *model_config_add_memory(const ModelConfig *shape, const Config *config);

/* Whether the model has the head of this task; and the classes of a classifier's head. */
bool model_config_has_head(const json_t *settings, const Task *task);
void model_config_labels(const json_t *settings, Strings *labels);

/* Gives it the head of this task, with these classes if there are any. */
void model_config_set_head(json_t *settings, const Family *family, const Task *task,
                           const Strings *labels);
