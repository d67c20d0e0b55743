/* A trainer whose weights are on parameter servers: it pulls them before each step, and pushes its
 * gradients after. pserver.h describes the messages. Messages to one server stay in order, so a
 * pull sees this trainer's last push, except in async mode, where the pull is sent a step
 * ahead. */
#include "dist/bf16.h"
#include "pipeline/base/memory.h"
#include "trainer/distributed/embedding_shard.h"
#include "trainer/distributed/pserver.h"
#include "trainer/distributed/strategies.h"

#include <stdlib.h>

typedef struct Answer {
    Message message;
    const float *rows[GROUPS][SPARSE_KINDS];
} Answer;

typedef struct Client {
    Strategy strategy;
    Bytes unrounded; /* a gradient on its way to bf16 */
    Answer *answers; /* the latest, by server */
    double *moments;
    BatchTotals totals; /* of this trainer's own batch */
} Client;

static void pull(Client *self, const Features *features, bool learning)
{
    Learner *learner = self->strategy.learner;
    ProcessGroup *processes = self->strategy.processes;
    BatchTotals totals = learning ? batch_totals(learner->model, features) : (BatchTotals){0};
    memset(self->moments, 0, 3 * learner->model->spec.numbers * sizeof(double));
    if (learning)
        moments_add(self->moments, features, learner->model->spec.numbers);
    for (uint32_t server = 0; server < processes->launch.servers; server++) {
        KeyRequest asked[GROUPS];
        Bytes draft = pserver_begin_message(learner);
        key_requests_of(learner->model, features, server, asked);
        wire_put_count(&draft, learning);
        embedding_shard_put(&draft, learner->model, processes->mode, &totals, self->moments, asked);
        messenger_send(processes->messenger, server, KIND_PULL, &draft);
    }
}

static bool await_rows(Client *self, const Features *features, BatchTotals *totals, Error *error)
{
    Learner *learner = self->strategy.learner;
    ProcessGroup *processes = self->strategy.processes;
    for (uint32_t server = 0; server < processes->launch.servers; server++) {
        Answer *answer = &self->answers[server];
        Message *message = &answer->message;
        KeyRequest asked[GROUPS];
        wire_close(message);
        if (!process_group_take(processes, server, KIND_ROWS, message, error))
            return false;
        pserver_read_weights(learner->model, processes, message, totals);
        key_requests_of(learner->model, features, server, asked);
        for (Group group = 0; group < GROUPS; group++)
            for (Kind kind = 0; kind < SPARSE_KINDS; kind++)
                answer->rows[group][kind] = wire_take(
                    message,
                    asked[group].count * learner->model->embeddings[group].segments[kind].width,
                    sizeof(float));
        if (message->is_malformed || message->at != message->frame.size)
            return process_group_finish(processes, message, error);
    }
    profile_add(&learner->profile, PHASE_TABLE);
    return true;
}

static void set_batch(Learner *learner, Features *features)
{
    learner->pass.features = features;
    learner->pass.learns_moments = false;
}

static void request(Strategy *strategy, Features *features)
{
    if (features->staging)
        pull((Client *)strategy, features, true);
}

static bool begin(Strategy *strategy, Features *features, BatchTotals *totals, Error *error)
{
    Client *self = (Client *)strategy;
    self->totals = *totals;
    if (!features_check(features, error))
        return false;
    if (!strategy->request)
        pull(self, features, true);
    if (!await_rows(self, features, totals, error))
        return false;
    if (totals->rows) {
        set_batch(strategy->learner, features);
        learner_send(strategy->learner, totals, strategy->peers);
    }
    return true;
}

static bool look_up(RemoteTables *remote, Features *features, Error *error)
{
    Client *self = (Client *)remote;
    if (!features_check(features, error))
        return false;
    pull(self, features, false);
    if (!await_rows(self, features, &(BatchTotals){0}, error))
        return false;
    set_batch(self->strategy.learner, features);
    pass_send(&self->strategy.learner->pass);
    return true;
}

static void fetch(RemoteTables *remote, Pass *pass)
{
    const Client *self = (Client *)remote;
    Device *device = pass->tape.device;
    for (Group group = 0; group < GROUPS; group++)
        for (Kind kind = 0; pass->model->embeddings[group].table && kind < SPARSE_KINDS; kind++) {
            const Ids *ids = &pass->features->groups[group];
            size_t width = pass->model->embeddings[group].segments[kind].width;
            Tensor *vectors = pass->vectors[group][kind] =
                tape_tensor(&pass->tape, ids->bags.distinct, width, NULL,
                            model_learns(pass->model, group, kind));
            for (uint32_t server = 0;
                 vectors->data && server < self->strategy.processes->launch.servers; server++)
                device->upload(device, vectors->data + ids->starts[server] * width,
                               self->answers[server].rows[group][kind],
                               (ids->starts[server + 1] - ids->starts[server]) * width *
                                   sizeof(float));
        }
}

/* In fp16 a step that has overflowed sends zeros. */
static void put_gradient(Device *device, Bytes *draft, const float *from, size_t count,
                         const LossScale *scale)
{
    float *to = wire_add(draft, count, sizeof *to);
    if (scale->overflowed)
        memset(to, 0, count * sizeof *to);
    else
        device->download(device, to, from, count * sizeof *to);
}

static void put_layer_gradient(Client *self, Bytes *draft, const Tensor *parameter,
                               const LossScale *scale)
{
    const Learner *learner = self->strategy.learner;
    size_t count = parameter->rows * parameter->columns;
    if (!pserver_takes_bf16(learner, self->strategy.processes)) {
        put_gradient(learner->devices.chosen, draft, parameter->gradient, count, scale);
        return;
    }
    self->unrounded.size = 0;
    put_gradient(learner->devices.chosen, &self->unrounded, parameter->gradient, count, scale);
    bf16_narrow(wire_add(draft, count, sizeof(uint16_t)), (const float *)self->unrounded.data,
                count);
}

static void push(Client *self, uint32_t server, const LossScale *scale)
{
    Learner *learner = self->strategy.learner;
    ProcessGroup *processes = self->strategy.processes;
    const Pass *pass = &learner->pass;
    Bytes draft = pserver_begin_message(learner);
    KeyRequest asked[GROUPS];
    key_requests_of(learner->model, pass->features, server, asked);
    if (processes->mode != MODE_SYNC)
        embedding_shard_put(&draft, learner->model, processes->mode, &self->totals, NULL, asked);
    for (size_t i = 0; i < learner->model->parameter_count; i++)
        if (pserver_has(processes, server, &learner->model->parameters[i]))
            put_layer_gradient(self, &draft, &pass->parameters[i], scale);
    for (Group group = 0; group < GROUPS; group++)
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            const Tensor *vectors = pass->vectors[group][kind];
            if (model_learns(learner->model, group, kind))
                put_gradient(pass->tape.device, &draft,
                             vectors->gradient +
                                 pass->features->groups[group].starts[server] * vectors->columns,
                             asked[group].count * vectors->columns, scale);
        }
    messenger_send(processes->messenger, server, KIND_PUSH, &draft);
}

static bool update(Strategy *strategy, Error *error)
{
    Learner *learner = strategy->learner;
    ProcessGroup *processes = strategy->processes;
    Device *device = learner->devices.chosen;
    LossScale scale = {0};
    optimizer_unscale(&learner->optimizer, &learner->pass);
    if (learner->optimizer.loss_scale) {
        device->download(device, &scale, learner->optimizer.loss_scale, sizeof scale);
        device->rescale(device, learner->optimizer.loss_scale);
    }
    for (uint32_t server = 0; server < processes->launch.servers; server++)
        push((Client *)strategy, server, &scale);
    return device->is_healthy(device, error);
}

/* An answer to a pull shows that the pushes before it have been applied. */
static bool settle(Strategy *strategy, Error *error)
{
    Learner *learner = strategy->learner;
    Features *nothing = learner_empty_batch(learner);
    if (!features_check(nothing, error))
        return false;
    pull((Client *)strategy, nothing, false);
    return await_rows((Client *)strategy, nothing, &(BatchTotals){0}, error);
}

static void close_client(Strategy *strategy)
{
    Client *self = (Client *)strategy;
    for (uint32_t server = 0; server < strategy->processes->launch.servers; server++)
        wire_close(&self->answers[server].message);
    free(self->answers);
    bytes_free(&self->unrounded);
    free(self->moments);
    free(self);
}

Strategy *pserver_client_open(Learner *learner, ProcessGroup *processes)
{
    Client *self = memory_allocate(1, sizeof *self);
    self->strategy = (Strategy){{look_up, fetch, NULL},
                                learner,
                                processes,
                                processes->mode == MODE_SYNC ? 1 : processes->launch.trainers,
                                begin,
                                update,
                                close_client,
                                .request = processes->mode == MODE_ASYNC ? request : NULL,
                                .settle = settle};
    self->answers = memory_allocate(processes->launch.servers, sizeof(Answer));
    self->moments = memory_allocate(3 * learner->model->spec.numbers, sizeof(double));
    return &self->strategy;
}
