/* The collective strategy. Every trainer has all the layers, and the rows of some of the keys. A
 * step makes three all-to-alls:
 *
 *   1. The owners send the rows of the keys that each trainer has asked for.
 *   2. After the backward pass, the rows' gradients go back to the owners.
 *   3. Meanwhile each trainer asks for the keys of its next batch; see lookahead.h.
 *
 * The layers' gradients are all-reduced in buckets as they become ready, beside the last two. */
#include "dist/collectives.h"
#include "pipeline/base/memory.h"
#include "trainer/distributed/key_exchange.h"
#include "trainer/distributed/strategies.h"

#include <stdlib.h>

/* An all-reduce bucket: large enough to amortise the latency, and small enough to start early. */
enum { BUCKET_FLOATS = 1 << 16 };

/* The rows of one group and kind, in the order of the shard's requests and of the batch's keys. */
typedef struct Route {
    Tensor *asked, *own;
    const size_t *asked_starts, *own_starts; /* where each rank's rows start */
} Route;

typedef struct Collective {
    Strategy strategy;
    Collectives *collectives;
    EmbeddingShard shard;
    KeyExchange keys;
    MessageExchange overflows;

    Route routes[GROUPS * SPARSE_KINDS];
    RowTransfer transfers[GROUPS * SPARSE_KINDS];
    size_t route_count;
    Tensor exchanged; /* the result of the tape's node that sends the gradients back */

    const double *given; /* the whole job's moments, in the staging buffer */
    size_t unreduced;    /* the parameters below this index have not been all-reduced yet */
} Collective;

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
    if (!features_check(features, error) ||
        !key_exchange_for_step(&self->keys, features, &self->shard, error))
        return false;
    *totals = self->shard.totals;
    totals->is_first = learner_needs_biases(strategy->learner);
    if (!totals->rows && !self->shard.disagrees)
        return true;
    return look_up_shard(self, features, true, error);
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
    bool in_bf16 = pass->model->config->dist.gradient_precision == GRADIENTS_BF16;
    self->collectives->all_reduce(self->collectives, start, (size_t)(end - start), in_bf16);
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

/* The tape runs this once the layers' backward pass is over. */
static void return_gradients(Tape *tape, const TapeNode *node)
{
    Collective *self = node->context;
    Collectives *collectives = self->collectives;
    size_t count = 0;
    for (const Route *route = self->routes; route < self->routes + self->route_count; route++)
        if (route->own->has_gradient)
            self->transfers[count++] =
                (RowTransfer){{route->own->gradient, route->own_starts},
                              {tape_gradient(tape, route->asked), route->asked_starts},
                              route->own->columns};
    if (!count || !tape_is_healthy(tape))
        return;
    reduce_from(self, 0, 1);
    collectives->all_to_all(collectives, self->transfers, count);
    key_exchange_start_next(&self->keys);
    collectives->finish_all_to_all(collectives);
}

static void add_route(Collective *self, Pass *pass, Group group, Kind kind)
{
    const Ids *ids = &pass->features->groups[group];
    Tensor *asked = embedding_shard_rows(&self->shard, group, kind), *own = NULL;
    if (asked) {
        own = tape_tensor(&pass->tape, ids->bags.distinct, asked->columns, NULL, asked->is_trained);
        self->transfers[self->route_count] = (RowTransfer){
            {asked->data, self->shard.starts[group]}, {own->data, ids->starts}, own->columns};
        self->routes[self->route_count++] =
            (Route){asked, own, self->shard.starts[group], ids->starts};
    }
    pass->vectors[group][kind] = own;
}

static void fetch(RemoteTables *remote, Pass *pass)
{
    Collective *self = (Collective *)remote;
    Collectives *collectives = self->collectives;
    const Model *model = pass->model;
    size_t words = 3 * model->spec.numbers * sizeof(double) / sizeof(float);
    model->device->copy_columns(model->device,
                                &(Columns){1, words, words, words,
                                           staged_at(self->given, pass->looked_up_offset),
                                           .to = (float *)model->moments});
    self->unreduced = model->parameter_count;
    self->route_count = 0;
    for (Group group = 0; group < GROUPS; group++)
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++)
            add_route(self, pass, group, kind);
    if (!self->route_count || !tape_is_healthy(&pass->tape))
        return;
    collectives->all_to_all(collectives, self->transfers, self->route_count);
    collectives->finish_all_to_all(collectives);
    if (pass->tape.is_learning)
        tape_record(&pass->tape, (TapeNode){return_gradients, &self->exchanged, .context = self});
}

/* Only a row's owner sees its gradient overflow in fp16, but every rank must skip the step. Without
 * rows, all ranks have the same gradients. */
static bool agree_on_overflow(Collective *self, Error *error)
{
    Learner *learner = self->strategy.learner;
    ProcessGroup *processes = self->strategy.processes;
    MessageExchange *exchange = &self->overflows;
    Device *device = learner->devices.chosen;
    if (!learner->optimizer.loss_scale || !self->route_count)
        return true;
    LossScale scale = {0};
    device->download(device, &scale, learner->optimizer.loss_scale, sizeof scale);
    for (uint32_t rank = 0; rank < processes->all.end; rank++) {
        exchange->drafts[rank] = wire_begin();
        wire_put_count(&exchange->drafts[rank], scale.overflowed);
    }
    message_exchange_start(exchange);
    if (!message_exchange_finish(exchange))
        return messenger_is_healthy(processes->messenger, error);
    for (uint32_t rank = 0; rank < processes->all.end; rank++) {
        scale.overflowed |= wire_get_count(&exchange->messages[rank]) != 0;
        if (!process_group_finish(processes, &exchange->messages[rank], error))
            return false;
    }
    device->upload(device, learner->optimizer.loss_scale, &scale, sizeof scale);
    return true;
}

static bool update(Strategy *strategy, Error *error)
{
    Collective *self = (Collective *)strategy;
    Learner *learner = strategy->learner;
    reduce_from(self, 0, 1);
    key_exchange_start_next(&self->keys);
    self->collectives->finish(self->collectives);
    if (!key_exchange_finish_next(&self->keys, error))
        return false;
    optimizer_unscale(&learner->optimizer, &learner->pass);
    if (!agree_on_overflow(self, error))
        return false;
    optimizer_update(&learner->optimizer, &learner->pass);
    return process_group_is_healthy(strategy->processes, error);
}

static bool look_up(RemoteTables *remote, Features *features, Error *error)
{
    Collective *self = (Collective *)remote;
    ProcessGroup *processes = self->strategy.processes;
    if (process_group_is_leader(self->strategy.processes))
        process_group_order(processes, processes->all, ORDER_SCORE, NULL, 0);
    return features_check(features, error) &&
           key_exchange_for_scoring(&self->keys, features, &self->shard, error) &&
           look_up_shard(self, features, false, error);
}

static void sum(RemoteTables *remote, float *values, size_t count)
{
    Collectives *collectives = ((Collective *)remote)->collectives;
    collectives->all_reduce(collectives, values, count, false);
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
        messenger_watch(strategy->processes->messenger, (Watchdog){0});
        strategy->processes->collectives = NULL;
        self->collectives->close(self->collectives);
    }
    embedding_shard_free(&self->shard);
    key_exchange_free(&self->keys);
    message_exchange_free(&self->overflows);
    free(self);
}

/* A challenger uses the champion's collectives. */
Strategy *collective_open(Learner *learner, ProcessGroup *processes, Error *error)
{
    Collectives *collectives = processes->collectives;
    if (!learner->lender)
        collectives = collectives_open(&processes->host, learner->devices.chosen,
                                       learner->settings->config, error);
    if (!collectives)
        return NULL;
    Collective *self = memory_allocate(1, sizeof *self);
    self->strategy =
        (Strategy){{look_up, fetch, sum}, learner,        processes,       1, begin, update,
                   close_collective,      .start = start, .assist = assist};
    self->collectives = collectives;
    self->exchanged = (Tensor){.is_trained = true, .has_gradient = true};
    key_exchange_init(&self->keys, learner, processes);
    message_exchange_init(&self->overflows, &processes->host);
    embedding_shard_init(&self->shard, learner, processes);
    messenger_watch(processes->messenger,
                    (Watchdog){collectives->poll, collectives->abort, collectives});
    processes->collectives = collectives;
    learner->pass.tape.backward_hook = reduce_what_is_ready;
    learner->pass.tape.hook_context = self;
    return &self->strategy;
}
