/* The collective strategy. Every trainer has all the layers, and the rows of some of the keys. In
 * a step, each trainer sends its keys to their owners and receives their rows. In the backward
 * pass the layers' gradients are all-reduced as they become ready, and the rows' gradients are
 * sent back to the owners. */
#include "dist/collectives.h"
#include "pipeline/base/memory.h"
#include "trainer/distributed/embedding_shard.h"
#include "trainer/distributed/strategies.h"

#include <stdlib.h>

/* An all-reduce bucket: large enough to amortise the latency, and small enough to start early. */
enum { BUCKET_FLOATS = 1 << 16 };

typedef struct Route {
    Exchange exchange;
    Collectives *collectives;
    const size_t *asked, *own; /* where each rank's keys start: in the shard, and in the batch */
} Route;

typedef struct Collective {
    Strategy strategy;
    Collectives *collectives;
    EmbeddingShard shard;
    Route routes[GROUPS];
    double *moments;     /* of this trainer's batch */
    const double *given; /* the whole job's moments, in the staging buffer */
    size_t unreduced;    /* the parameters below this index have not been all-reduced yet */
} Collective;

static void move_rows(const Exchange *exchange, float *from, float *to, size_t width,
                      bool is_backward)
{
    const Route *route = (const Route *)exchange;
    route->collectives->all_to_all(route->collectives,
                                   (Parts){from, is_backward ? route->own : route->asked},
                                   (Parts){to, is_backward ? route->asked : route->own}, width);
}

static bool exchange_keys(Collective *self, const Features *features, const BatchTotals *totals,
                          bool learning, Error *error)
{
    Learner *learner = self->strategy.learner;
    ProcessGroup *processes = self->strategy.processes;
    uint32_t ranks = processes->all.end;
    memset(self->moments, 0, 3 * learner->model->spec.numbers * sizeof(double));
    if (learning)
        moments_add(self->moments, features, learner->model->spec.numbers);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        KeyRequest asked[GROUPS];
        Bytes draft = wire_begin();
        key_requests_of(learner->model, features, rank, asked);
        embedding_shard_put(&draft, learner->model, processes->mode, totals, self->moments, asked);
        messenger_send(processes->messenger, rank, KIND_KEYS, &draft);
    }
    embedding_shard_clear(&self->shard);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        Message keys;
        if (!process_group_take(processes, rank, KIND_KEYS, &keys, error))
            return false;
        embedding_shard_add(&self->shard, &keys);
        if (!process_group_finish(processes, &keys, error))
            return false;
    }
    return true;
}

/* Looks up the keys that the trainers have sent. A device gets one staging buffer in each step, so
 * the batch's buffer is copied to the front of the shard's. */
static bool look_up_shard(Collective *self, Features *features, bool learning, Error *error)
{
    Learner *learner = self->strategy.learner;
    Pass *pass = &learner->pass;
    size_t moments = 3 * learner->model->spec.numbers * sizeof(double),
           batch = pass->tape.device->is_host ? 0 : features->size;
    if (!embedding_shard_look_up(&self->shard, learning, batch + moments, error))
        return false;
    profile_add(&learner->profile, PHASE_TABLE);
    char *staging = pass->looked_up->staging;
    memcpy(staging, features->staging, batch);
    self->given = memcpy(staging + batch, self->shard.moments, moments);
    if (learning)
        learner_send(learner, &self->shard.totals, self->strategy.peers);
    else
        pass_send(pass);
    pass->features = features;
    pass->device_offset +=
        batch ? (ptrdiff_t)((uintptr_t)staging - (uintptr_t)features->staging) : 0;
    pass->learns_moments = false;
    return true;
}

static bool begin(Strategy *strategy, Features *features, BatchTotals *totals, Error *error)
{
    Collective *self = (Collective *)strategy;
    if (!features_check(features, error) || !exchange_keys(self, features, totals, true, error))
        return false;
    *totals = self->shard.totals;
    totals->is_first = learner_needs_biases(strategy->learner);
    if (!totals->rows && !self->shard.disagrees)
        return true;
    return look_up_shard(self, features, true, error);
}

static void fetch(RemoteTables *remote, Pass *pass)
{
    Collective *self = (Collective *)remote;
    const Model *model = pass->model;
    size_t words = 3 * model->spec.numbers * sizeof(double) / sizeof(float);
    model->device->copy_columns(model->device,
                                &(Columns){1, words, words, words,
                                           staged_at(self->given, pass->looked_up_offset),
                                           .to = (float *)model->moments});
    self->unreduced = model->parameter_count;
    for (Group group = 0; group < GROUPS; group++) {
        const Ids *ids = &pass->features->groups[group];
        self->routes[group] =
            (Route){{move_rows}, self->collectives, self->shard.starts[group], ids->starts};
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            Tensor *asked = embedding_shard_rows(&self->shard, group, kind);
            pass->vectors[group][kind] = asked
                                             ? tape_exchange(&pass->tape, asked, ids->bags.distinct,
                                                             &self->routes[group].exchange)
                                             : NULL;
        }
    }
}

static void reduce_from(Collective *self, size_t first, size_t fewest)
{
    const Pass *pass = &self->strategy.learner->pass;
    float *start = pass->parameters[first].gradient;
    const float *end = self->unreduced < pass->model->parameter_count
                           ? pass->parameters[self->unreduced].gradient
                           : pass->gradients + pass->gradient_count;
    if (first == self->unreduced || (size_t)(end - start) < fewest)
        return;
    self->collectives->all_reduce(self->collectives, start, (size_t)(end - start));
    self->unreduced = first;
}

/* The last layers are ready first, and their gradients are contiguous. */
static void reduce_what_is_ready(void *context)
{
    Collective *self = context;
    const Pass *pass = &self->strategy.learner->pass;
    size_t first = self->unreduced;
    while (first && !pass->parameters[first - 1].is_pending &&
           !pass->model->parameters[first - 1].is_shared)
        first--;
    reduce_from(self, first, first ? BUCKET_FLOATS : 1);
}

/* Only a row's owner sees its gradient overflow in fp16, but every rank must skip the step. */
static bool agree_on_overflow(Learner *learner, ProcessGroup *processes, Error *error)
{
    Device *device = learner->devices.chosen;
    LossScale scale = {0};
    device->download(device, &scale, learner->optimizer.loss_scale, sizeof scale);
    process_group_order(processes, processes->all, KIND_KEYS, &(uint64_t){scale.overflowed},
                        sizeof(uint64_t));
    for (uint32_t rank = 0; rank < processes->all.end; rank++) {
        Message message;
        if (rank == processes->launch.rank)
            continue;
        if (!process_group_take(processes, rank, KIND_KEYS, &message, error))
            return false;
        scale.overflowed |= wire_get_count(&message) != 0;
        if (!process_group_finish(processes, &message, error))
            return false;
    }
    device->upload(device, learner->optimizer.loss_scale, &scale, sizeof scale);
    return true;
}

static bool update(Strategy *strategy, Error *error)
{
    Collective *self = (Collective *)strategy;
    Learner *learner = strategy->learner;
    ProcessGroup *processes = strategy->processes;
    reduce_from(self, 0, 1);
    self->collectives->finish(self->collectives);
    optimizer_unscale(&learner->optimizer, &learner->pass);
    if (learner->optimizer.loss_scale && !agree_on_overflow(learner, processes, error))
        return false;
    optimizer_update(&learner->optimizer, &learner->pass);
    return messenger_is_healthy(processes->messenger, error);
}

static bool look_up(RemoteTables *remote, Features *features, Error *error)
{
    Collective *self = (Collective *)remote;
    ProcessGroup *processes = self->strategy.processes;
    if (process_group_is_leader(self->strategy.processes))
        process_group_order(processes, processes->all, ORDER_SCORE, NULL, 0);
    return features_check(features, error) &&
           exchange_keys(self, features, &(BatchTotals){0}, false, error) &&
           look_up_shard(self, features, false, error);
}

static void sum(RemoteTables *remote, float *values, size_t count)
{
    Collectives *collectives = ((Collective *)remote)->collectives;
    collectives->all_reduce(collectives, values, count);
    collectives->finish(collectives);
}

static bool assist(Strategy *strategy, Error *error)
{
    Learner *learner = strategy->learner;
    if (!look_up(&strategy->remote, learner_empty_batch(learner), error))
        return false;
    pass_open(&learner->pass, false);
    return pass_is_healthy(&learner->pass, error);
}

static void start(Strategy *strategy)
{
    embedding_shard_start(&((Collective *)strategy)->shard);
}

static void close_collective(Strategy *strategy)
{
    Collective *self = (Collective *)strategy;
    if (!strategy->learner->lender) {
        messenger_on_failure(strategy->processes->messenger, NULL, NULL);
        strategy->processes->collectives = NULL;
        self->collectives->close(self->collectives);
    }
    embedding_shard_free(&self->shard);
    free(self->moments);
    free(self);
}

/* A challenger uses the champion's collectives. */
Strategy *collective_open(Learner *learner, ProcessGroup *processes, Error *error)
{
    Collectives *collectives = processes->collectives;
    if (!learner->lender)
        collectives = collectives_open(processes->messenger, learner->devices.chosen,
                                       learner->settings->config, error);
    if (!collectives)
        return NULL;
    Collective *self = memory_allocate(1, sizeof *self);
    self->strategy =
        (Strategy){{look_up, fetch, sum}, learner,        processes,       1, begin, update,
                   close_collective,      .start = start, .assist = assist};
    self->collectives = collectives;
    self->moments = memory_allocate(3 * learner->model->spec.numbers, sizeof(double));
    embedding_shard_init(&self->shard, learner, processes);
    messenger_on_failure(processes->messenger, collectives->abort, collectives);
    processes->collectives = collectives;
    learner->pass.tape.backward_hook = reduce_what_is_ready;
    learner->pass.tape.hook_context = self;
    return &self->strategy;
}
