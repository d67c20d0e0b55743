#include "trainer/distributed/pserver.h"

#include "dist/bf16.h"
#include "pipeline/base/memory.h"
#include "trainer/distributed/downpour.h"
#include "trainer/distributed/embedding_shard.h"

#include <stdlib.h>

struct Pserver {
    Learner *learner;
    uint64_t updates; /* since the last answer */
    ProcessGroup *processes;
    EmbeddingShard shard;
    Tensor *rows[GROUPS][SPARSE_KINDS]; /* of the keys in the shard */
    bool has_begun;
    /* in geo mode, the rows that changed since each trainer's last exchange */
    DirtyRows (*unsent)[GROUPS];
    uint64_t day;
};

Pserver *pserver_create(Learner *learner, ProcessGroup *processes, Error *error)
{
    Pserver *server = memory_allocate(1, sizeof *server);
    server->learner = learner;
    server->processes = processes;
    embedding_shard_init(&server->shard, learner, processes);
    embedding_shard_start(&server->shard);
    server->unsent = memory_allocate(processes->launch.trainers, sizeof *server->unsent);
    for (uint32_t i = 0; processes->mode == MODE_GEO && i < processes->launch.trainers; i++)
        if (!dirty_rows_open(server->unsent[i], learner->model, error)) {
            pserver_destroy(server);
            return NULL;
        }
    if (processes->mode == MODE_DOWNPOUR)
        downpour_start(learner->model);
    return server;
}

void pserver_destroy(Pserver *server)
{
    if (!server)
        return;
    for (uint32_t i = 0; i < server->processes->launch.trainers; i++)
        dirty_rows_close(server->unsent[i]);
    embedding_shard_free(&server->shard);
    free((void *)server->unsent);
    free(server);
}

static bool look_up(Pserver *server, bool admits, bool learning, Error *error)
{
    Learner *learner = server->learner;
    if (learner->model->spec.numbers)
        memcpy(learner->model->moments, server->shard.moments,
               3 * learner->model->spec.numbers * sizeof(double));
    if (!embedding_shard_look_up(&server->shard, admits, 0, error))
        return false;
    pass_open(&learner->pass, learning);
    for (Group group = 0; group < GROUPS; group++)
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++)
            server->rows[group][kind] = embedding_shard_rows(&server->shard, group, kind);
    return pass_is_healthy(&learner->pass, error);
}

static Bytes draft_weights(const Pserver *server, const BatchTotals *totals)
{
    const Model *model = server->learner->model;
    Bytes draft = wire_begin();
    wire_put(&draft, totals, 1, sizeof *totals);
    wire_put(&draft, model->moments, 3 * model->spec.numbers, sizeof(double));
    for (const Parameter *at = model->parameters; at < model->parameters + model->parameter_count;
         at++)
        if (pserver_has(server->processes, server->processes->launch.rank, at))
            wire_put(&draft, at->value, at->rows * at->columns, sizeof(float));
    return draft;
}

void pserver_read_weights(const Model *model, const ProcessGroup *processes, Message *rows,
                          BatchTotals *totals)
{
    Device *device = model->device;
    const BatchTotals *given = wire_take(rows, 1, sizeof *given);
    const double *moments = wire_take(rows, 3 * model->spec.numbers, sizeof *moments);
    if (moments && rows->from == 0) {
        *totals = *given;
        device->upload(device, model->moments, moments, 3 * model->spec.numbers * sizeof *moments);
    }
    for (const Parameter *at = model->parameters; at < model->parameters + model->parameter_count;
         at++) {
        const float *values = pserver_has(processes, rows->from, at)
                                  ? wire_take(rows, at->rows * at->columns, sizeof *values)
                                  : NULL;
        if (values)
            device->upload(device, at->value, values, at->rows * at->columns * sizeof *values);
    }
}

/* Answers the pull that was added to the shard at this index. */
static void send_rows(const Pserver *server, const BatchTotals *totals, uint32_t index, uint32_t to)
{
    Bytes draft = draft_weights(server, totals);
    for (Group group = 0; group < GROUPS; group++)
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            const size_t *starts = server->shard.starts[group] + index;
            const Tensor *rows = server->rows[group][kind];
            if (rows)
                wire_put(&draft, rows->data + starts[0] * rows->columns,
                         (starts[1] - starts[0]) * rows->columns, sizeof(float));
        }
    messenger_send(server->processes->messenger, to, KIND_ROWS, &draft);
}

static void add_gradients(Pserver *server, Message *push, uint32_t index)
{
    Learner *learner = server->learner;
    bool is_bf16 = pserver_takes_bf16(learner, server->processes);
    for (size_t i = 0; i < learner->model->parameter_count; i++) {
        Tensor *tensor = &learner->pass.parameters[i];
        size_t count = tensor->rows * tensor->columns;
        if (!pserver_has(server->processes, server->processes->launch.rank,
                         &learner->model->parameters[i]))
            continue;
        const void *term = wire_take(push, count, is_bf16 ? sizeof(uint16_t) : sizeof(float));
        float *restrict sum = tensor->gradient;
        if (!tensor->has_gradient)
            memset(sum, 0, count * sizeof *sum);
        if (term)
            gradients_add(sum, term, count, is_bf16);
        tensor->has_gradient = true;
    }
    for (Group group = 0; group < GROUPS; group++)
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            const size_t *starts = server->shard.starts[group] + index;
            Tensor *rows = server->rows[group][kind];
            if (!model_learns(learner->model, group, kind))
                continue;
            wire_get(push, rows->gradient + starts[0] * rows->columns,
                     (starts[1] - starts[0]) * rows->columns, sizeof(float));
            rows->has_gradient = true;
        }
}

static void apply(Pserver *server)
{
    Learner *learner = server->learner;
    tape_backward(&learner->pass.tape);
    if (server->processes->mode == MODE_DOWNPOUR) {
        downpour_update(learner, &server->shard.totals, &server->day);
    } else {
        learner_send(learner, &server->shard.totals, 1);
        optimizer_update(&learner->optimizer, &learner->pass);
    }
    server->updates++;
}

/* Reads the start of a message. In sync mode all trainers take the models in the same order. */
static bool is_own(const Pserver *server, Message *message)
{
    return wire_get_count(message) == server->learner->number;
}

static bool gather_pushes(Pserver *server, Error *error)
{
    for (uint32_t index = 0; index < server->shard.count; index++) {
        Message push;
        if (!process_group_take(server->processes, server->processes->leader + index, KIND_PUSH,
                                &push, error))
            return false;
        push.is_malformed |= !is_own(server, &push);
        add_gradients(server, &push, index);
        if (!process_group_finish(server->processes, &push, error))
            return false;
    }
    apply(server);
    return true;
}

/* Adds one pull from each of `askers` to the shard, in order of rank. `first` has already
 * arrived. */
static bool gather_pulls(Pserver *server, Message *first, Ranks senders, Error *error)
{
    bool going = true;
    embedding_shard_clear(&server->shard);
    for (uint32_t rank = senders.first; going && rank < senders.end; rank++) {
        Message other, *pull = rank == first->from ? first : &other;
        if (pull == &other) {
            going = process_group_take(server->processes, rank, KIND_PULL, &other, error);
            if (going)
                other.is_malformed |= !is_own(server, &other) || !wire_get_count(&other);
        }
        if (going)
            embedding_shard_add(&server->shard, pull);
        going = going && process_group_finish(server->processes, pull, error);
    }
    wire_close(first);
    return going;
}

static bool answer_pull(Pserver *server, Message *pull, Error *error)
{
    Learner *learner = server->learner;
    bool learning = wire_get_count(pull),
         together = learning && server->processes->mode == MODE_SYNC;
    Ranks senders = together ? server->processes->trainers : (Ranks){pull->from, pull->from + 1};
    if (!gather_pulls(server, pull, senders, error))
        return false;
    BatchTotals totals = server->shard.totals;
    learning &= totals.rows > 0;
    if (!look_up(server, learning && server->processes->mode != MODE_DOWNPOUR, together, error))
        return false;
    totals.is_first = learning && !server->has_begun && learner_needs_biases(learner);
    server->has_begun |= learning;
    for (uint32_t rank = senders.first; rank < senders.end; rank++)
        send_rows(server, &totals, rank - senders.first, rank);
    if (totals.is_first)
        learner_set_biases(learner, &totals);
    return !together || !learning || gather_pushes(server, error);
}

static void put_changed_rows(Bytes *draft, const Embeddings *embeddings, const DirtyRows *changes)
{
    const Table *table = embeddings->table;
    uint32_t *rows = memory_resize(NULL, changes->changed_count, sizeof *rows);
    size_t count = 0;
    for (size_t word = 0; table && word * 64 < table->end; word++)
        for (uint64_t bits = changes->changed[word] & table->live[word]; bits; bits &= bits - 1)
            rows[count++] = (uint32_t)(word * 64) + (uint32_t)__builtin_ctzll(bits);
    wire_put_count(draft, count);
    uint64_t *keys = wire_add(draft, count, sizeof *keys);
    for (size_t i = 0; i < count; i++)
        keys[i] = table_key(table, rows[i]);
    for (const Segment *segment = embeddings->segments;
         segment < embeddings->segments + SPARSE_KINDS; segment++) {
        float *weights = wire_add(draft, count * segment->width, sizeof *weights);
        for (size_t i = 0; i < count; i++)
            memcpy(weights + i * segment->width, table_floats(table, rows[i]) + segment->offset,
                   segment->width * sizeof *weights);
    }
    free(rows);
}

static void send_changed_rows(const Pserver *server, uint32_t to)
{
    DirtyRows *unsent = server->unsent[to - server->processes->leader];
    Bytes draft = draft_weights(server, &(BatchTotals){0});
    for (Group group = 0; group < GROUPS; group++)
        put_changed_rows(&draft, &server->learner->model->embeddings[group], &unsent[group]);
    dirty_rows_clear(unsent);
    messenger_send(server->processes->messenger, to, KIND_ROWS, &draft);
}

/* The keys are looked up again, since their rows may have been evicted and reused since the
 * pull. */
static bool answer_push(Pserver *server, Message *push, Error *error)
{
    Learner *learner = server->learner;
    ProcessGroup *processes = server->processes;
    DistMode mode = server->processes->mode;
    embedding_shard_clear(&server->shard);
    embedding_shard_add(&server->shard, push);
    bool has_rows = server->shard.totals.rows,
         admits = has_rows && (mode == MODE_GEO || mode == MODE_DOWNPOUR);
    if (!look_up(server, admits, true, error)) {
        wire_close(push);
        return false;
    }
    add_gradients(server, push, 0);
    if (!process_group_finish(processes, push, error))
        return false;
    for (Group group = 0; !admits && group < GROUPS; group++) {
        const Ids *ids = &learner->pass.looked_up->groups[group];
        if (learner->model->embeddings[group].table)
            table_touch(learner->model->embeddings[group].table, ids->rows, ids->bags.distinct);
    }
    if (has_rows)
        apply(server);
    if (mode == MODE_GEO) {
        server->updates +=
            server->shard.totals.steps - MINIMUM(server->shard.totals.steps, has_rows);
        send_changed_rows(server, push->from);
    }
    return true;
}

static bool answer(Pserver *server, Message *message, Error *error)
{
    message->is_malformed |= message->from < server->processes->leader ||
                             (message->kind == KIND_PUSH && server->processes->mode == MODE_SYNC);
    if (message->is_malformed)
        return process_group_finish(server->processes, message, error);
    if (message->kind == KIND_PULL)
        return answer_pull(server, message, error);
    return answer_push(server, message, error);
}

bool pserver_answer(Pserver *server, Message *message, uint64_t *updates, Error *error)
{
    server->updates = 0;
    bool answered = answer(server, message, error);
    *updates = server->updates;
    return answered;
}
