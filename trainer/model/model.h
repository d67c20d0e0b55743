/* A model: its weights, dense and sparse, with their optimiser state. Running it needs a
 * Pass, of which a model on the CPU may have many at once, so long as none of them learns. */
#pragma once

#include "pipeline/base/json.h"
#include "trainer/model/embedding/placement.h"

enum { MOST_PARAMETERS = 1280, MOST_HIDDEN = 16, MOST_CROSS_LAYERS = 8 };

/* What a parameter's rows or columns stand for, where that depends on the fields. */
typedef enum Axis { AXIS_FIXED, AXIS_NUMBERS, AXIS_INPUT, AXIS_PAIRS } Axis;

typedef struct Parameter {
    char name[96];
    size_t rows, columns; /* a layer's weight is [outputs][inputs], and its bias one row */
    float *value, *state; /* on the device */
    size_t layer;
    Axis axes[2];
    float rate_factor;
    bool is_bias, is_frozen;
    bool is_shared; /* by several parts of the network, so its gradient is final only at the end */
    bool is_constant; /* part of the network's definition: never trained, and never saved */
} Parameter;

/* The bias may be NULL. */
typedef struct Layer {
    Parameter *weight, *bias;
} Layer;

/* The layers for one label. A network uses those that it needs. */
typedef struct Tower {
    Layer deep[MOST_HIDDEN], wide, head, difference, bottom[2], crosses[MOST_CROSS_LAYERS][2];
    size_t depth, cross_count;
    Parameter *output_bias; /* which starts at the label's rate; may be NULL */
    float loss_weight;
} Tower;

/* What a model needs to know of how it is trained. Zeroed, it is one for scoring. */
typedef struct Training {
    Rule rules[KINDS];
    TablePolicy policy; /* its memory is shared out among the tables */
    uint64_t seed;
    size_t most_floats; /* of a click model's layers, if a file is to fill them; or 0 */

    /* Where the model is spread over processes. */
    Partition rows;      /* the keys that it takes from a file, by partition_of_key */
    bool rows_on_host;   /* whatever table.placement says */
    size_t extra_floats; /* of state at the end of each row, for Downpour */
    Partition lanes;     /* of a batch, whose memory it keeps; with no size, none */
} Training;

typedef struct Model {
    const Config *config;
    const struct Network *network;
    Training training;
    Schema schema;
    FeatureSpec spec;
    Collator collator;
    Device *device;

    Embeddings embeddings[GROUPS]; /* without a table where the group is empty */
    bool frozen[SPARSE_KINDS];
    BagSlot *slots;  /* on the device, like the moments: side by side, and then all in one place */
    double *moments; /* of the numbers */

    Parameter parameters[MOST_PARAMETERS];
    size_t parameter_count;
    Tower towers[MOST_LABELS];

    struct TextModel *text; /* NULL for a click model */

    /* How its training data were written, so that data without a header are read alike. */
    char *format;
    Strings columns;
} Model;

/* From job.device, job.device_plugin, job.threads and train.precision. */
DeviceOptions model_device_options(const Config *config, uint32_t gpu);

/* Reads [fields], [model], train.freeze and table.placement. The config and devices outlive it. A
 * text model is as its `files` say, which are as in companions.h; a click model has none. */
Model *model_create(const Config *config, json_t *files, const Training *training,
                    const Devices *devices, Error *error);
void model_destroy(Model *model);

/* Whether model.type suits job.task. */
bool model_check_type(const Config *config, Error *error);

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

/* A text model has one. */
static inline size_t model_label_count(const Model *model)
{
    return model->text ? 1 : model->schema.labels;
}

size_t model_id_count(const Model *model);

typedef struct Pass Pass;

/* Where a pass gets its rows, if other processes hold them. */
typedef struct Remote Remote;
struct Remote {
    bool (*look_up)(Remote *remote, Features *features,
                    Error *error);             /* for scoring: begins and sends */
    void (*fetch)(Remote *remote, Pass *pass); /* sets the vectors */
};

/* One batch on its way through a model. Its tape's device is the model's, or another CPU. */
struct Pass {
    Tape tape;
    Model *model;
    Remote *remote; /* or NULL */
    Features *features;
    ptrdiff_t moved; /* from the parcel to the device's copy */
    bool learns_moments;
    uint64_t seed; /* of the dropout */
    size_t label;  /* whose tower is being run */
    Tensor parameters[MOST_PARAMETERS];
    float *gradients; /* those of the parameters, in their order, in one run */
    size_t gradient_count;
    Tensor *vectors[GROUPS][SPARSE_KINDS]; /* by the batch's distinct keys */

    /* The keys that were looked up in this model's own tables: usually the batch's, or else
     * NULL. */
    Features *visited;
    ptrdiff_t visited_moved;
    Lookup lookups[GROUPS];
};

/* Looks up the batch's rows. Only `learning` changes the tables, and only then does `clock`
 * count. */
bool pass_begin(Pass *pass, Model *model, Features *features, bool learning, uint64_t clock,
                Error *error);

/* Starts the batch on its way to the device. */
void pass_send(Pass *pass);

/* False if the tape or the device has failed. It does not wait. */
bool pass_is_healthy(const Pass *pass, Error *error);

/* Starts the tape, and puts the parameters and the visited rows on it. pass_run does this. */
void pass_open(Pass *pass, bool learning);

/* Starts the tape again, for another piece of the batch, whose gradients are then added. */
void pass_reopen(Pass *pass);

/* Frees its tape too. */
void pass_free(Pass *pass);

/* Runs the towers, and tallies each one's loss in `loss.tally`, which has one for each label if it
 * is set. When learning it leaves the gradients on the pass. It may be run again on the same
 * batch. */
void pass_run(Pass *pass, bool learning, Logistic loss);

/* The same bags, where the device has them. */
Bags bags_staged(Bags bags, ptrdiff_t moved);

/* Scores a prepared batch, and waits for the logits, which are [labels][rows]. */
bool pass_score(Pass *pass, Model *model, Features *features, float *logits, Error *error);

float probability_of(float logit);
