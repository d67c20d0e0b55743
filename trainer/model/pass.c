#include "trainer/model/pass.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

bool pass_begin(Pass *pass, Model *model, Features *features, bool learning, uint64_t clock,
                Error *error)
{
    if (!features_check(features, error))
        return false;
    for (Group group = 0; group < GROUPS; group++)
        if (model->embeddings[group].table &&
            !embeddings_locate(&model->embeddings[group], learning, clock, features,
                               &features->groups[group], &pass->lookups[group], error))
            return false;
    pass->model = model;
    pass->features = pass->looked_up = features;
    pass->learns_moments = learning;
    return true;
}

static void stage(Pass *pass, size_t bytes)
{
    Device *device = pass->tape.device;
    const char *staging = pass->features->staging;
    pass->device_offset = pass->looked_up_offset =
        (ptrdiff_t)((uintptr_t)device->stage(device, staging, bytes) - (uintptr_t)staging);
}

void pass_send(Pass *pass)
{
    stage(pass, pass->features->size);
    pass->tape.step = NULL;
}

void pass_send_step(Pass *pass, const StepDescriptor *step)
{
    Features *features = pass->features;
    const void *pinned = memcpy(features->staging + features->size, step, sizeof *step);
    stage(pass, features->size + sizeof *step);
    pass->step = *step;
    pass->tape.step = staged_at(pinned, pass->device_offset);
}

bool pass_begin_scoring(Pass *pass, Model *model, Features *features, Error *error)
{
    if (pass->remote)
        return pass->remote->look_up(pass->remote, features, error);
    if (!pass_begin(pass, model, features, false, 0, error))
        return false;
    pass_send(pass);
    return true;
}

bool pass_is_healthy(const Pass *pass, Error *error)
{
    for (const Pass *member = pass; member; member = member->next_member)
        if (member->tape.error.kind) {
            *error = member->tape.error;
            return false;
        }
    return pass->tape.device->is_healthy(pass->tape.device, error);
}

static size_t gradient_floats(const Parameter *parameter)
{
    if (!parameter_is_learned(parameter))
        return 0;
    return round_up(parameter->rows * parameter->columns, CACHE_LINE / sizeof(float));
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
        if (pass->gradients && tape->device->uses[OPTIMIZATION_FUSED_OPTIMIZER])
            weight_table_open(&pass->updated, tape->device, model->parameter_count, &tape->error);
    }
    for (size_t i = 0, start = 0; i < model->parameter_count; i++) {
        const Parameter *at = &model->parameters[i];
        bool is_trained = learning && parameter_is_learned(at) && pass->gradients;
        pass->parameters[i] = (Tensor){.rows = at->rows,
                                       .columns = at->columns,
                                       .type = TENSOR_FP32,
                                       .data = at->value,
                                       .int8 = at->int8,
                                       .gradient = pass->gradients ? pass->gradients + start : NULL,
                                       .is_trained = is_trained,
                                       .is_pending = is_trained};
        if (at == model->word_table && pass->used_words.is_used)
            pass->parameters[i].used_rows = &pass->used_words;
        start += gradient_floats(at);
    }
}

static size_t rounded_numbers(const Parameter *parameter)
{
    return round_up(parameter->rows * parameter->columns, CACHE_LINE / sizeof(uint16_t));
}

/* The copy is made in every pass, so it is current however the weights have been changed. */
static void round_parameters(Pass *pass)
{
    const Model *model = pass->model;
    Tape *tape = &pass->tape;
    Device *device = tape->device;
    size_t numbers = 0;
    for (size_t i = 0; i < model->parameter_count; i++)
        numbers += rounded_numbers(&model->parameters[i]);
    if (!pass->rounded && tape_is_healthy(tape))
        pass->rounded = device->allocate(device, numbers * sizeof *pass->rounded, &tape->error);
    if (!tape_is_healthy(tape) ||
        !weight_table_open(&pass->rounding, device, model->parameter_count, &tape->error))
        return;
    uint16_t *rounded = pass->rounded;
    for (size_t i = 0; i < model->parameter_count; i++) {
        const Parameter *at = &model->parameters[i];
        weight_table_add(&pass->rounding, (WeightTensor){.weights = at->value,
                                                         .rounded = rounded,
                                                         .count = at->rows * at->columns});
        pass->parameters[i].rounded = rounded;
        rounded += rounded_numbers(at);
    }
    WeightList list = weight_table_send(&pass->rounding, device);
    device->round_weights(device, &list);
}

void pass_reopen(Pass *pass)
{
    tape_begin(&pass->tape, pass->tape.is_learning);
    for (size_t i = 0; i < pass->model->parameter_count; i++)
        pass->parameters[i].is_pending = pass->parameters[i].is_trained;
}

size_t pass_add_members(Pass *pass)
{
    size_t members = 1;
    for (; pass->model->next_member; pass = pass->next_member, members++) {
        pass->next_member = memory_allocate(1, sizeof *pass);
        pass->next_member->model = pass->model->next_member;
        tape_init(&pass->next_member->tape, pass->tape.device);
    }
    return members;
}

static void free_one(Pass *pass)
{
    if (pass->gradients)
        pass->tape.device->release(pass->tape.device, pass->gradients);
    if (pass->rounded)
        pass->tape.device->release(pass->tape.device, pass->rounded);
    free(pass->used_words.is_used);
    weight_table_free(&pass->updated, pass->tape.device);
    weight_table_free(&pass->rounding, pass->tape.device);
    arena_free(&pass->lasting, pass->tape.device);
    tape_free(&pass->tape);
}

void pass_free(Pass *pass)
{
    for (Pass *member = pass->next_member, *next; member; member = next) {
        next = member->next_member;
        free_one(member);
        free(member);
    }
    free_one(pass);
}

void pass_open(Pass *pass, bool learning)
{
    const Model *model = pass->model;
    tape_begin(&pass->tape, learning);
    add_parameters(pass, learning);
    bool is_only_pooled = !model->spec.needs.squares && !model->spec.needs.attention &&
                          !(model->config->model.embedding_dropout > 0);
    VectorUse uses[SPARSE_KINDS] = {{!model->frozen[KIND_WIDE], true},
                                    {!model->frozen[KIND_EMBEDDING], is_only_pooled}};
    for (Group group = 0; pass->looked_up && group < GROUPS; group++) {
        if (model->embeddings[group].table)
            embeddings_gather(&model->embeddings[group], pass->looked_up_offset, uses, &pass->tape,
                              &pass->lookups[group]);
        memcpy((void *)pass->vectors[group], (void *)pass->lookups[group].vectors,
               sizeof pass->vectors[group]);
    }
    if (pass->remote)
        pass->remote->fetch(pass->remote, pass);
    if (pass->tape.activation_type != TENSOR_FP32 && !model_has_sparse_features(model))
        round_parameters(pass);
}

Tensor *pass_parameter(Pass *pass, const Parameter *parameter)
{
    return parameter ? &pass->parameters[parameter - pass->model->parameters] : NULL;
}

Tensor *pass_layer(Pass *pass, Layer layer, Tensor *x, Activation activation)
{
    Tensor *weight = pass_parameter(pass, layer.weight), *bias = pass_parameter(pass, layer.bias);
    if (x->varying)
        return tape_split_linear(&pass->tape, x, weight, bias, activation);
    return tape_linear(&pass->tape, x, weight, bias, activation);
}

Bags bags_staged(const Ids *ids, ptrdiff_t device_offset)
{
    Bags bags = ids->bags;
    bags.ids = ids->padded_ids;
    bags.distinct = ids->padded_distinct;
    bags.offsets = staged_at(bags.offsets, device_offset);
    bags.indices = staged_at(bags.indices, device_offset);
    bags.fields = staged_at(bags.fields, device_offset);
    bags.values = staged_at(bags.values, device_offset);
    bags.use_offsets = staged_at(bags.use_offsets, device_offset);
    bags.uses = staged_at(bags.uses, device_offset);
    bags.use_rows = staged_at(bags.use_rows, device_offset);
    return bags;
}
