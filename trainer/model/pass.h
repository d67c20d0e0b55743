/* The state of one batch's forward and backward pass. A model on the CPU may have many passes at
 * once, if none of them is training. */
#pragma once

#include "trainer/model/model.h"
#include "trainer/model/weight_table.h"

typedef struct Pass Pass;

/* Where a pass gets its embedding rows, if other processes hold them. */
typedef struct RemoteTables RemoteTables;
struct RemoteTables {
    /* For scoring, in place of pass_begin and pass_send. */
    bool (*look_up)(RemoteTables *remote, Features *features, Error *error);
    void (*fetch)(RemoteTables *remote, Pass *pass); /* sets Pass.vectors */

    /* Replaces floats on the device by their sum over the trainers, which all call it before their
     * backward pass. NULL unless the trainers have collectives. */
    void (*sum)(RemoteTables *remote, float *values, size_t count);
};

struct Pass {
    Tape tape; /* its device is the model's, or another CPU */
    Model *model;
    Pass *next_member;    /* for Model.next_member, if the pass runs the whole ensemble */
    RemoteTables *remote; /* or NULL */
    Features *features;
    ptrdiff_t device_offset; /* the staging buffer's address on the device, minus the host's */
    bool learns_moments;
    StepDescriptor step; /* the host's copy of Tape.step */
    size_t output;       /* the model output that is being computed */
    Tensor *shared[2];   /* what the first output's forward pass leaves for the others */
    Tensor parameters[MOST_PARAMETERS];
    float *gradients; /* those of the parameters, in their order, in one array */
    size_t gradient_count;
    UsedRows used_words; /* of Model.word_table; the optimiser opens it */
    bool is_alone;       /* no other process adds to the gradients */
    WeightTable updated; /* for the optimiser; open on a GPU once there are gradients */
    uint16_t *rounded;   /* the parameters in 16 bits, if the activations are */
    WeightTable rounding;
    Arena lasting; /* device memory that a task keeps from one micro-batch to the next */
    Tensor *vectors[GROUPS][SPARSE_KINDS]; /* the rows of the batch's distinct keys */

    /* The keys that were looked up in this process's own tables, or NULL. They are the batch's
     * keys, or else those that other processes requested. */
    Features *looked_up;
    ptrdiff_t looked_up_offset;
    Lookup lookups[GROUPS];
};

/* Looks up the batch's rows. Only `learning` changes the tables, and only then is `clock` used. */
bool pass_begin(Pass *pass, Model *model, Features *features, bool learning, uint64_t clock,
                Error *error);

/* Starts to copy the batch to the device. */
void pass_send(Pass *pass);

/* The same for a batch that is trained on. The step's descriptor goes in the same copy, and becomes
 * the tape's. */
void pass_send_step(Pass *pass, const StepDescriptor *step);

/* pass_begin and pass_send, for a batch that is only scored, wherever its rows are held. */
bool pass_begin_scoring(Pass *pass, Model *model, Features *features, Error *error);

/* Starts the tape, and puts the parameters and the batch's rows on it. A task does this before it
 * runs its network, and may do it again for the same batch. */
void pass_open(Pass *pass, bool learning);

/* Starts the tape again for another micro-batch, whose gradients are added to those before. */
void pass_reopen(Pass *pass);

/* A parameter as a tensor of the open pass. NULL for NULL. */
Tensor *pass_parameter(Pass *pass, const Parameter *parameter);
Tensor *pass_layer(Pass *pass, Layer layer, Tensor *x, Activation activation);

/* The ids' bags as the device takes them: with padded counts, and pointers to its own copy. */
Bags bags_staged(const Ids *ids, ptrdiff_t device_offset);

/* Gives the pass, which has its model and its tape, a pass for each further member of the model's
 * ensemble. Returns the number of members, which is 1 for a single model. */
size_t pass_add_members(Pass *pass);

/* False if a member's tape or the device has failed. It does not wait for the device. */
bool pass_is_healthy(const Pass *pass, Error *error);

/* Frees its tape too, and the further members' passes. */
void pass_free(Pass *pass);
