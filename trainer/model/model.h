/* A model is what every task's network is made of: dense parameters, embedding tables, and the
 * optimiser state of both. The task builds it, and keeps its own parts in `body`. A Pass runs it.
 */
#pragma once

#include "kernels/int8.h"
#include "pipeline/features/store.h"
#include "trainer/model/embedding/placement.h"
#include "trainer/model/task.h"

enum { MOST_PARAMETERS = 1280, MOST_BUFFERS = 4 };

/* What a parameter's rows or columns stand for, where that depends on the fields. */
typedef enum Axis { AXIS_FIXED, AXIS_NUMBERS, AXIS_INPUT, AXIS_PAIRS } Axis;

/* What score.precision = int8 does with a parameter. One that only linear layers read needs no
 * fp32 copy then. */
typedef enum Int8Use { INT8_UNUSED, INT8_REPLACES_FP32, INT8_BESIDE_FP32 } Int8Use;

typedef struct Parameter {
    char name[96];
    size_t rows, columns; /* a layer's weight is [outputs][inputs], and its bias one row */
    float *value, *state; /* on the device. Only a parameter that is learned has state */
    Int8Weights *int8;    /* or NULL */
    Int8Use int8_use;
    size_t layer;
    Axis axes[2];
    float rate_factor;
    bool is_bias, is_frozen;
    bool is_shared; /* by several parts of the network, so its gradient is final only at the end */
    bool is_constant; /* part of the network's definition: never trained, and never saved */
    bool is_hidden; /* the weight of a linear layer within a Transformer's layers, or its adapter */
    bool is_adapter; /* a matrix of a LoRA adapter */
} Parameter;

/* The bias may be NULL. */
typedef struct Layer {
    Parameter *weight, *bias;
} Layer;

/* A matrix on the device that is saved with the model, and is not learned by gradient. */
typedef struct ModelBuffer {
    const char *name;
    void *memory;
    size_t rows, columns;
    bool is_double;

    /* If not 0, the buffer is training state that the trainers divide by rows. Only checkpoints
     * have it, and this process holds the rows from `first_row` on. */
    size_t all_rows, first_row;
} ModelBuffer;

/* How a model is going to be trained. Zeroed, it is a model for scoring. */
typedef struct ModelOptions {
    bool is_trained;
    UpdateRule rules[KINDS];
    TablePolicy policy; /* its memory is divided among the tables */
    uint64_t seed;
    size_t most_floats;  /* if not 0, a file is to fill the model, and cannot hold more weights */
    double memory_taken; /* the model_host_memory of the other models in this process */

    /* For scoring: the precision of the file's rows. A table that stays on the host keeps it. */
    RowPrecision row_precision;

    /* For a model that is spread over processes. */
    Partition rows;      /* the keys that it takes from a file, by partition_of_key */
    bool rows_on_host;   /* and current there after each step, whatever table.placement says */
    size_t extra_floats; /* of state at the end of each row, for Downpour */
    Partition lanes;     /* the lanes of a batch whose memory it keeps; with no size, none */
} ModelOptions;

typedef struct Model {
    const Config *config;
    const Task *task;
    const char *type; /* model.type, unless the model's own files say otherwise */
    ModelOptions options;
    Device *device;
    void *body;                /* the task's own */
    struct Model *next_member; /* the next model of its ensemble, or NULL */

    /* How its inputs are read. */
    Schema schema;
    FeatureStore *store; /* NULL without [features] and [lookups] */
    json_t *files;       /* its config.json and tokenizer, as in hf_files.h; or NULL */
    const Codec *codec;  /* NULL if the fields are decoded to ids and numbers */
    Collator collator;
    InputLayout layout; /* of its first training input; without a format until one has been read */
    ValueCounts values; /* the labels and lists that its training data had */
    bool knows_values;  /* false if part of its training left no such record */

    size_t outputs; /* how many losses it has, each with its own metrics; up to MOST_LABELS */

    /* The first batch sets each of these that is not NULL to the logit of its label's rate. */
    Parameter *output_biases[MOST_LABELS];

    Parameter parameters[MOST_PARAMETERS];
    size_t parameter_count;
    const Parameter *word_table; /* NULL, or a large parameter that only tape_gather reads */
    ModelBuffer buffers[MOST_BUFFERS];
    size_t buffer_count;
    bool is_int8;                 /* model_quantize_layers has been called */
    bool keeps_state_in_trainers; /* from batch to batch, so parameter servers cannot train it */

    /* Its sparse features, if it has any. */
    FeatureSpec spec;
    Embeddings embeddings[GROUPS]; /* without a table where the group is empty */
    bool frozen[SPARSE_KINDS];
    double *moments; /* on the device: those of the numbers, as in Standardize */
    Kind main_kind;  /* of the weights that do most of its work */
} Model;

/* From the keys of [job], and train.precision. */
DeviceOptions model_device_options(const Config *config, uint32_t gpu);

/* Has the config's task build it, and applies train.freeze. The config and the devices outlive it.
 * `files` may be NULL. */
Model *model_create(const Config *config, json_t *files, const ModelOptions *options,
                    const Devices *devices, Error *error);
void model_destroy(Model *model);

/* Fails unless the parameters and buffers that the task has declared fit, with what training adds
 * to them. The error gives the sizes. */
bool model_check_fits(const Model *model, Error *error);

/* What the model takes of the host's memory, without its tables, in bytes. */
double model_host_memory(const Model *model);

/* What an allocated model and its gradients leave of the device's memory, in bytes. */
double model_memory_left(const Model *model);

/* For Task.build. The parameter gets its memory, as zeros, once the whole model is known to fit. */
Parameter *model_add_parameter(Model *model, const char *name, size_t rows, size_t columns,
                               bool is_bias, Error *error);

/* For Task.fill: adds a table for each group of model->spec. New rows are drawn as `starts` say.
 */
bool model_add_tables(Model *model, const Segment starts[SPARSE_KINDS], const Devices *devices,
                      Error *error);

/* For labelled records. It follows the layout that the model has at the time of the call. */
Decoding model_decoding(const Model *model);

/* A batch of no examples, for a process that has none in this step. */
Features *model_collate_nothing(const Model *model, Features *features);

size_t model_id_count(const Model *model);

/* table_restamp, for each of its tables. */
void model_restamp_tables(Model *model, uint64_t clock);

static inline bool model_has_sparse_features(const Model *model)
{
    return model->spec.count > 0;
}

/* publish.precision, which a model without tables ignores. */
static inline RowPrecision model_published_precision(const Model *model)
{
    return model_has_sparse_features(model) ? model->config->publish.precision : ROW_PRECISION_FP32;
}

/* NULL if it has none. */
static inline const Parameter *model_first_output_bias(const Model *model)
{
    for (size_t i = 0; i < model->outputs; i++)
        if (model->output_biases[i])
            return model->output_biases[i];
    return NULL;
}

static inline bool parameter_is_learned(const Parameter *parameter)
{
    return !parameter->is_frozen && !parameter->is_constant;
}

/* Whether this group has weights of this kind that are learned. */
static inline bool model_learns(const Model *model, Group group, Kind kind)
{
    return model->embeddings[group].segments[kind].width && model->embeddings[group].table &&
           !model->frozen[kind];
}
