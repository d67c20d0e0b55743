/* The networks of the task ctr. A network builds a tower's layers, and runs the forward pass over
 * them. A model has one tower for each label. To add a network, add a file to networks/ and its
 * name to ALL_NETWORKS. */
#pragma once

#include "trainer/model/pass.h"

enum { MOST_HIDDEN = 16, MOST_CROSS_LAYERS = 8 };

/* A target's prediction is mean + deviation * its tower's output. */
typedef struct TargetScale {
    float mean, deviation;
    bool is_learned;
} TargetScale;

/* The layers for one label. A network uses those that it needs. */
typedef struct Tower {
    Layer deep[MOST_HIDDEN], wide, head, difference, bottom[2], crosses[MOST_CROSS_LAYERS][2];
    Layer attention[MOST_ATTENDED][2], experts, gate;
    size_t depth, cross_count;
    Parameter *output_bias; /* initialised from the label's mean; may be NULL */
    float loss_weight;
    TargetScale scale; /* if the label is a target */
} Tower;

typedef struct Network {
    const char *name;
    Needs needs;
    Segment starts[SPARSE_KINDS]; /* the center and radius of new rows */
    bool (*build)(Model *model, Tower *tower, Error *error);
    Tensor *(*forward)(const Tower *tower, Pass *pass);
} Network;

const Network *network_find(const char *name);

/* Weights are drawn uniformly from center +- radius, unless they are listed. Biases start at 0. */
typedef struct WeightInit {
    float center, radius;
    const float *listed;
} WeightInit;

/* The ways to pool a batch's ids. */
typedef enum Pooling {
    POOLING_CONCATENATED, /* each feature's embeddings in columns of their own */
    POOLING_SUMMED,       /* all embeddings in the same columns */
    POOLING_WIDE,         /* the wide weights, without those of shared rows */
    POOLINGS
} Pooling;

/* Model.body. */
typedef struct CtrModel {
    const Network *network;
    Tower towers[MOST_LABELS];
    WeightInit inits[MOST_PARAMETERS]; /* by parameter */

    BagSlot *slots; /* on the device: [POOLINGS][features] */
} CtrModel;

static inline CtrModel *ctr_model(const Model *model)
{
    return model->body;
}

/* Gives the layers their first weights. */
void towers_fill(Model *model);

/* Opens the pass, and runs each label's tower. */
void towers_forward(Pass *pass, bool learning, Tensor *logits[MOST_LABELS]);

/* The parts of a Network.build. */

/* The input or output size of a layer. */
typedef struct Width {
    size_t size;
    Axis axis;
} Width;

/* The width of pass_input, and that of pass_numbers. */
Width width_of_input(const Model *model);
Width width_of_numbers(const Model *model);

#define INIT_ZERO ((WeightInit){0})
#define INIT_FAN_IN ((WeightInit){.radius = -1}) /* the radius is 1 / sqrt(inputs) */

bool tower_add_layer(Model *model, const Tower *tower, Layer *layer, const char *name, Width inputs,
                     Width outputs, WeightInit init, Error *error);

/* The layers of model.hidden, after any that experts stand for. `width` becomes that of the last.
 */
bool tower_add_hidden(Model *model, Tower *tower, Width *width, WeightInit init, Error *error);

/* The hidden layers, and then `head`, whose bias is the output's. */
bool tower_add_perceptron(Model *model, Tower *tower, Width width, Error *error);

/* `wide`: a weight for each number, and the output's bias. */
bool tower_add_linear(Model *model, Tower *tower, Error *error);

/* The parts of a Network.forward. */
Tensor *pass_hidden_layer(Pass *pass, Layer layer, Tensor *x); /* with ReLU and model.dropout */
Tensor *pass_hidden(Pass *pass, const Tower *tower, Tensor *x);
Tensor *pass_perceptron(Pass *pass, const Tower *tower, Tensor *x);

/* [rows][1]: the sum of the ids' wide weights. */
Tensor *pass_wide_sum(Pass *pass);

/* [rows][1]: the sum, over all pairs of ids, of their values times the dot product of their
 * embeddings. */
Tensor *pass_pair_sum(Pass *pass);

/* The embeddings of one table's distinct ids, after model.embedding_dropout. */
Tensor *pass_embeddings(Pass *pass, Group group);

/* [rows][deep_columns + spare]: each feature's pooled embedding, then columns of zeros. A sequence
 * that the network attends over is left as zeros too. */
Tensor *pass_embedding_bags(Pass *pass, size_t spare);

/* [rows][numbers], standardised. */
Tensor *pass_numbers(Pass *pass);

/* pass_embedding_bags and pass_numbers, concatenated. */
Tensor *pass_input(Pass *pass);

/* As pass_input, for a network that gives the result only to pass_layer. When candidates are
 * ranked, the context's columns are then not copied into each row. */
Tensor *pass_input_for_layers(Pass *pass);

/* [rows][columns] of zeros. */
Tensor *pass_zeros(Pass *pass, size_t columns);
Tensor *pass_concatenate(Pass *pass, Tensor *left, Tensor *right);

/* Adds x to y in place, as tape_add_into does. */
Tensor *pass_add(Pass *pass, Tensor *y, Tensor *x);
