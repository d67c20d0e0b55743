/* A trainer whose weights are on parameter servers: it pulls them before each step, and pushes its
 * gradients after. pserver.h describes the messages. Since those to one server stay in order, a
 * pull sees this trainer's last push, except in async mode, where it is sent a step ahead. */
#include "pipeline/base/memory.h"
#include "trainer/distributed/embedding_shard.h"
#include "trainer/distributed/pserver.h"

#include <stdlib.h>

typedef struct Answer {
    Message message;
    const float *rows[GROUPS][SPARSE_KINDS];
} Answer;

typedef struct Client {
    Strategy strategy;
    Answer *answers; /* the latest, by server */
    double *moments;
    Round round; /* this trainer's own part of it */
} Client;

static void pull(Client *self, const Features *features, bool learning)
{
    Job *job = self->strategy.job;
    Round round = learning ? round_of(job->model, features) : (Round){0};
    memset(self->moments, 0, 3 * job->model->spec.numbers * sizeof(double));
    if (learning)
        moments_add(self->moments, features, job->model->spec.numbers);
    for (uint32_t server = 0; server < job->processes->launch.servers; server++) {
        Asked asked[GROUPS];
        Bytes draft = wire_draft();
        asked_of(job, features, server, asked);
        wire_put_count(&draft, learning);
        embedding_shard_put(&draft, job, &round, self->moments, asked);
        messenger_send(job->processes->messenger, server, KIND_PULL, &draft);
    }
}

static bool await_rows(Client *self, const Features *features, Round *round, Error *error)
{
    Job *job = self->strategy.job;
    for (uint32_t server = 0; server < job->processes->launch.servers; server++) {
        Answer *answer = &self->answers[server];
        Message *message = &answer->message;
        Asked asked[GROUPS];
        wire_close(message);
        if (!process_group_take(job, server, KIND_ROWS, message, error))
            return false;
        pserver_read_weights(job, message, round);
        asked_of(job, features, server, asked);
        for (Group group = 0; group < GROUPS; group++)
            for (Kind kind = 0; kind < SPARSE_KINDS; kind++)
                answer->rows[group][kind] = wire_take(
                    message,
                    asked[group].count * job->model->embeddings[group].segments[kind].width,
                    sizeof(float));
        if (message->is_malformed || message->at != message->frame.size)
            return process_group_finish(job, message, error);
    }
    job_spend(job, PHASE_TABLE);
    return true;
}

static void send_batch(Job *job, Features *features)
{
    job->pass.features = features;
    job->pass.learns_moments = false;
    pass_send(&job->pass);
}

static void request(Strategy *strategy, Features *features)
{
    if (features->staging)
        pull((Client *)strategy, features, true);
}

static bool begin(Strategy *strategy, Features *features, Round *round, Error *error)
{
    Client *self = (Client *)strategy;
    self->round = *round;
    if (!features_are_whole(features, error))
        return false;
    if (!strategy->request)
        pull(self, features, true);
    if (!await_rows(self, features, round, error))
        return false;
    if (round->rows)
        send_batch(strategy->job, features);
    return true;
}

static bool look_up(Remote *remote, Features *features, Error *error)
{
    Client *self = (Client *)remote;
    if (!features_are_whole(features, error))
        return false;
    pull(self, features, false);
    if (!await_rows(self, features, &(Round){0}, error))
        return false;
    send_batch(self->strategy.job, features);
    return true;
}

static void fetch(Remote *remote, Pass *pass)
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
                 vectors->data && server < self->strategy.job->processes->launch.servers; server++)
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

static void push(const Client *self, uint32_t server, const LossScale *scale)
{
    Job *job = self->strategy.job;
    const Pass *pass = &job->pass;
    Bytes draft = wire_draft();
    Asked asked[GROUPS];
    asked_of(job, pass->features, server, asked);
    if (job->processes->mode != MODE_SYNC)
        embedding_shard_put(&draft, job, &self->round, NULL, asked);
    for (size_t i = 0; i < job->model->parameter_count; i++)
        if (pserver_has(job, server, &job->model->parameters[i]))
            put_gradient(pass->tape.device, &draft, pass->parameters[i].gradient,
                         pass->parameters[i].rows * pass->parameters[i].columns, scale);
    for (Group group = 0; group < GROUPS; group++)
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            const Tensor *vectors = pass->vectors[group][kind];
            if (model_learns(job->model, group, kind))
                put_gradient(pass->tape.device, &draft,
                             vectors->gradient +
                                 pass->features->groups[group].starts[server] * vectors->columns,
                             asked[group].count * vectors->columns, scale);
        }
    messenger_send(job->processes->messenger, server, KIND_PUSH, &draft);
}

static bool update(Strategy *strategy, Error *error)
{
    Job *job = strategy->job;
    Device *device = job->devices.chosen;
    LossScale scale = {0};
    optimizer_unscale(&job->optimizer, &job->pass);
    if (job->optimizer.loss_scale) {
        device->download(device, &scale, job->optimizer.loss_scale, sizeof scale);
        device->rescale(device, job->optimizer.loss_scale);
    }
    for (uint32_t server = 0; server < job->processes->launch.servers; server++)
        push((Client *)strategy, server, &scale);
    return device->is_healthy(device, error);
}

/* An answer to a pull shows that the pushes before it have been applied. */
static bool settle(Strategy *strategy, Error *error)
{
    Job *job = strategy->job;
    Features *nothing = features_of_nothing(&job->model->collator, &job->processes->nothing);
    if (!features_are_whole(nothing, error))
        return false;
    pull((Client *)strategy, nothing, false);
    return await_rows((Client *)strategy, nothing, &(Round){0}, error);
}

static void close_client(Strategy *strategy)
{
    Client *self = (Client *)strategy;
    for (uint32_t server = 0; server < strategy->job->processes->launch.servers; server++)
        wire_close(&self->answers[server].message);
    free(self->answers);
    free(self->moments);
    free(self);
}

Strategy *pserver_client_open(Job *job)
{
    const ProcessGroup *processes = job->processes;
    Client *self = memory_allocate(1, sizeof *self);
    self->strategy = (Strategy){{look_up, fetch},
                                job,
                                processes->mode == MODE_SYNC ? 1 : processes->launch.trainers,
                                begin,
                                update,
                                close_client,
                                .request = processes->mode == MODE_ASYNC ? request : NULL,
                                .settle = settle};
    self->answers = memory_allocate(processes->launch.servers, sizeof(Answer));
    self->moments = memory_allocate(3 * job->model->spec.numbers, sizeof(double));
    return &self->strategy;
}
