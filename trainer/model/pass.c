#include "trainer/model/ctr/network.h"

#include "pipeline/base/memory.h"

#include <math.h>

bool pass_begin(Pass *pass, Model *model, Features *features, bool learning, uint64_t clock,
                Error *error)
{
    if (!features_are_whole(features, error))
        return false;
    for (Group group = 0; group < GROUPS; group++)
        if (model->embeddings[group].table &&
            !embeddings_locate(&model->embeddings[group], learning, clock, features,
                               &features->groups[group], &pass->lookups[group], error))
            return false;
    pass->model = model;
    pass->features = pass->visited = features;
    pass->learns_moments = learning;
    return true;
}

void pass_send(Pass *pass)
{
    Device *device = pass->tape.device;
    const char *staging = pass->features->staging;
    pass->moved = pass->visited_moved =
        (ptrdiff_t)((uintptr_t)device->stage(device, staging, pass->features->size) -
                    (uintptr_t)staging);
}

bool pass_is_healthy(const Pass *pass, Error *error)
{
    if (pass->tape.error.kind)
        return *error = pass->tape.error, false;
    return pass->tape.device->is_healthy(pass->tape.device, error);
}

static size_t gradient_floats(const Parameter *parameter)
{
    return parameter_is_learned(parameter)
               ? round_up(parameter->rows * parameter->columns, CACHE_LINE / sizeof(float))
               : 0;
}

static void add_parameters(Pass *pass, bool learning)
{
    const Model *model = pass->model;
    Tape *tape = &pass->tape;
    if (learning && !pass->gradients) {
        pass->gradient_count = 0;
        for (size_t i = 0; i < model->parameter_count; i++)
            pass->gradient_count += gradient_floats(&model->parameters[i]);
        pass->gradients = tape->device->allocate(tape->device, pass->gradient_count * sizeof(float),
                                                 &tape->error);
    }
    for (size_t i = 0, start = 0; i < model->parameter_count; i++) {
        const Parameter *at = &model->parameters[i];
        bool is_trained = learning && parameter_is_learned(at) && pass->gradients;
        pass->parameters[i] = (Tensor){
            at->rows,   at->columns, at->value, pass->gradients ? pass->gradients + start : NULL,
            is_trained, false,       is_trained};
        start += gradient_floats(at);
    }
}

void pass_reopen(Pass *pass)
{
    tape_begin(&pass->tape, pass->tape.is_learning);
    for (size_t i = 0; i < pass->model->parameter_count; i++)
        pass->parameters[i].is_awaited = pass->parameters[i].is_trained;
}

void pass_free(Pass *pass)
{
    if (pass->gradients)
        pass->tape.device->release(pass->tape.device, pass->gradients);
    tape_free(&pass->tape);
}

void pass_open(Pass *pass, bool learning)
{
    const Model *model = pass->model;
    tape_begin(&pass->tape, learning);
    add_parameters(pass, learning);
    bool trained[SPARSE_KINDS] = {!model->frozen[KIND_WIDE], !model->frozen[KIND_EMBEDDING]};
    for (Group group = 0; pass->visited && group < GROUPS; group++) {
        if (model->embeddings[group].table)
            embeddings_gather(&model->embeddings[group], &pass->visited->groups[group],
                              pass->visited_moved, trained, &pass->tape, &pass->lookups[group]);
        memcpy((void *)pass->vectors[group], (void *)pass->lookups[group].vectors,
               sizeof pass->vectors[group]);
    }
    if (pass->remote)
        pass->remote->fetch(pass->remote, pass);
}

static void run_towers(Pass *pass, bool learning, Tensor *logits[MOST_LABELS])
{
    const Model *model = pass->model;
    pass_open(pass, learning);
    for (pass->label = 0; pass->label < model->schema.labels; pass->label++) {
        logits[pass->label] = model->network->forward(&model->towers[pass->label], pass);
        pass->learns_moments = false;
    }
}

void pass_run(Pass *pass, bool learning, Logistic loss)
{
    const Features *features = pass->features;
    Tensor *logits[MOST_LABELS] = {0};
    run_towers(pass, learning, logits);
    loss.weights = staged_at(features->weights, pass->moved);
    for (size_t i = 0; i < pass->model->schema.labels; i++) {
        Logistic own = loss;
        own.labels = staged_at(features->labels + i * features->rows, pass->moved);
        own.scale *= pass->model->towers[i].loss_weight;
        own.kept = i ? 0 : loss.kept; /* the first label chose the sample */
        own.accumulator = loss.accumulator ? loss.accumulator + i : NULL;
        tape_logistic_loss(&pass->tape, logits[i], own);
    }
    tape_backward(&pass->tape);
}

Bags bags_staged(Bags bags, ptrdiff_t moved)
{
    bags.offsets = staged_at(bags.offsets, moved);
    bags.indices = staged_at(bags.indices, moved);
    bags.fields = staged_at(bags.fields, moved);
    bags.values = staged_at(bags.values, moved);
    bags.use_offsets = staged_at(bags.use_offsets, moved);
    bags.uses = staged_at(bags.uses, moved);
    bags.use_rows = staged_at(bags.use_rows, moved);
    return bags;
}

bool pass_score(Pass *pass, Model *model, Features *features, float *logits, Error *error)
{
    Device *device = pass->tape.device;
    if (pass->remote ? !pass->remote->look_up(pass->remote, features, error)
                     : !pass_begin(pass, model, features, false, 0, error))
        return false;
    if (!pass->remote)
        pass_send(pass);
    Tensor *results[MOST_LABELS] = {0};
    run_towers(pass, false, results);
    if (!pass_is_healthy(pass, error))
        return false;
    for (size_t i = 0; i < MOST_LABELS && results[i]; i++)
        device->download(device, logits + i * features->rows, results[i]->data,
                         features->rows * sizeof *logits);
    return device->is_healthy(device, error);
}

float probability_of(float logit)
{
    return (float)(1 / (1 + exp(-(double)logit)));
}
