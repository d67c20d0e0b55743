/* Geo-SGD: each trainer has a whole model of its own, and optimises it. Every dist.geo_steps steps
 * it sends the servers the change in its weights, divided by the number of trainers, and replaces
 * its weights with the servers'. Only rows that some trainer has changed are sent. */
#include "pipeline/base/memory.h"
#include "trainer/distributed/embedding_shard.h"
#include "trainer/distributed/pserver.h"
#include "trainer/distributed/strategies.h"

#include <stdlib.h>

/* The rows of one table that have changed since the last exchange, with their values at that
 * time. */
typedef struct OldRows {
    TableWatcher watcher;
    Table *table;
    uint32_t *indexes; /* by row: 1 + its index in `rows`, or 0 */
    size_t index_capacity;
    uint32_t *rows; /* NO_ROW for a row that has since been evicted */
    float *floats;
    size_t count, capacity, float_capacity;
} OldRows;

typedef struct Geo {
    Strategy strategy;
    OldRows old[GROUPS];
    float *layers[MOST_PARAMETERS]; /* the dense parameters at the last exchange */
    double *moments;                /* of the numbers since the last exchange, like `totals` */
    BatchTotals totals;
} Geo;

static void note_changing(TableWatcher *watcher, const uint32_t *rows, size_t count)
{
    OldRows *old = (OldRows *)watcher;
    size_t floats = old->table->floats, known = old->index_capacity;
    ARRAY_RESERVE(old->indexes, old->index_capacity, old->table->end);
    memset(old->indexes + known, 0, (old->index_capacity - known) * sizeof *old->indexes);
    ARRAY_RESERVE(old->rows, old->capacity, old->count + count);
    ARRAY_RESERVE(old->floats, old->float_capacity, (old->count + count) * floats);
    for (const uint32_t *row = rows; row < rows + count; row++)
        if (*row != NO_ROW && !old->indexes[*row]) {
            memcpy(old->floats + old->count * floats, table_floats(old->table, *row),
                   floats * sizeof(float));
            old->rows[old->count++] = *row;
            old->indexes[*row] = (uint32_t)old->count;
        }
}

static void note_removing(TableWatcher *watcher, uint32_t row)
{
    OldRows *old = (OldRows *)watcher;
    if (row < old->index_capacity && old->indexes[row]) {
        old->rows[old->indexes[row] - 1] = NO_ROW;
        old->indexes[row] = 0;
    }
}

static void copy_layers(Geo *self)
{
    const Model *model = self->strategy.learner->model;
    for (size_t i = 0; i < model->parameter_count; i++)
        if (self->layers[i])
            model->device->download(model->device, self->layers[i], model->parameters[i].value,
                                    model->parameters[i].rows * model->parameters[i].columns *
                                        sizeof(float));
}

/* Writes the negated change, because the server subtracts it. */
static void put_change(float *to, const float *before, const float *now, size_t count, float scale)
{
    for (size_t i = 0; i < count; i++)
        to[i] = (before[i] - now[i]) * scale;
}

static void push(const Geo *self, uint32_t server)
{
    Learner *learner = self->strategy.learner;
    ProcessGroup *processes = self->strategy.processes;
    const Model *model = learner->model;
    float scale = 1 / (float)processes->launch.trainers;
    KeyRequest asked[GROUPS] = {0};
    uint32_t *indexes[GROUPS];
    for (Group group = 0; group < GROUPS; group++) {
        const OldRows *old = &self->old[group];
        uint64_t *keys = memory_resize(NULL, old->count, sizeof *keys);
        indexes[group] = memory_resize(NULL, old->count, sizeof(uint32_t));
        for (uint32_t i = 0; i < old->count; i++)
            if (old->rows[i] != NO_ROW &&
                partition_of_key(keys[asked[group].count] = table_key(old->table, old->rows[i]),
                                 processes->launch.servers) == server)
                indexes[group][asked[group].count++] = i;
        asked[group].keys = keys;
    }
    Bytes draft = pserver_begin_message(learner);
    embedding_shard_put(&draft, learner->model, processes->mode, &self->totals, self->moments,
                        asked);
    for (size_t i = 0; i < model->parameter_count; i++) {
        size_t count = model->parameters[i].rows * model->parameters[i].columns;
        if (!pserver_has(processes, server, &model->parameters[i]))
            continue;
        float *change = wire_add(&draft, count, sizeof *change);
        model->device->download(model->device, change, model->parameters[i].value,
                                count * sizeof *change);
        put_change(change, self->layers[i], change, count, scale);
    }
    for (Group group = 0; group < GROUPS; group++) {
        const OldRows *old = &self->old[group];
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            Segment segment = model->embeddings[group].segments[kind];
            float *changes =
                model_learns(model, group, kind)
                    ? wire_add(&draft, asked[group].count * segment.width, sizeof(float))
                    : NULL;
            for (size_t i = 0; changes && i < asked[group].count; i++)
                put_change(changes + i * segment.width,
                           old->floats + indexes[group][i] * old->table->floats + segment.offset,
                           table_floats(old->table, old->rows[indexes[group][i]]) + segment.offset,
                           segment.width, scale);
        }
        free((void *)asked[group].keys);
        free(indexes[group]);
    }
    messenger_send(processes->messenger, server, KIND_PUSH, &draft);
}

static void read_rows(const Embeddings *embeddings, Message *reply)
{
    Table *table = embeddings->table;
    size_t count = wire_get_count(reply);
    const uint64_t *keys = wire_take(reply, count, sizeof *keys);
    const float *weights[SPARSE_KINDS];
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++)
        weights[kind] = wire_take(reply, count, embeddings->segments[kind].width * sizeof(float));
    reply->is_malformed |= count && !table;
    if (reply->is_malformed || !count)
        return;
    uint32_t *rows = memory_resize(NULL, count, sizeof *rows);
    table_find(table, keys, count, rows);
    for (size_t i = 0; i < count; i++) {
        if (rows[i] == NO_ROW && (rows[i] = table_add(table, keys[i])) == NO_ROW)
            continue;
        if (table->policy.history)
            table_history(table, rows[i])->last = (uint32_t)table->clock;
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            Segment segment = embeddings->segments[kind];
            memcpy(table_floats(table, rows[i]) + segment.offset, weights[kind] + i * segment.width,
                   segment.width * sizeof(float));
        }
    }
    free(rows);
}

static bool exchange(Strategy *strategy, Error *error)
{
    Geo *self = (Geo *)strategy;
    Learner *learner = strategy->learner;
    ProcessGroup *processes = strategy->processes;
    for (uint32_t server = 0; server < processes->launch.servers; server++)
        push(self, server);
    for (OldRows *old = self->old; old < self->old + GROUPS; old++)
        while (old->count)
            if (old->rows[--old->count] != NO_ROW)
                old->indexes[old->rows[old->count]] = 0;
    self->totals = (BatchTotals){.time = NO_TIME};
    memset(self->moments, 0, 3 * learner->model->spec.numbers * sizeof(double));

    for (uint32_t server = 0; server < processes->launch.servers; server++) {
        Message reply;
        if (!process_group_take(processes, server, KIND_ROWS, &reply, error))
            return false;
        pserver_read_weights(learner->model, processes, &reply, &(BatchTotals){0});
        for (Group group = 0; group < GROUPS; group++)
            read_rows(&learner->model->embeddings[group], &reply);
        if (!process_group_finish(processes, &reply, error))
            return false;
    }
    copy_layers(self);
    return true;
}

static bool begin(Strategy *strategy, Features *features, BatchTotals *totals, Error *error)
{
    Geo *self = (Geo *)strategy;
    if (!learner_begin(strategy->learner, features, totals, error))
        return false;
    moments_add(self->moments, features, strategy->learner->model->spec.numbers);
    self->totals.rows += totals->rows;
    self->totals.time = MAXIMUM(self->totals.time, totals->time);
    return true;
}

static bool update(Strategy *strategy, Error *error)
{
    Learner *learner = strategy->learner;
    learner_update(learner);
    BatchTotals *totals = &((Geo *)strategy)->totals;
    if (++totals->steps < learner->settings->config->dist.geo_steps)
        return true;
    return exchange(strategy, error);
}

/* A trainer's optimiser state is not saved, so it starts empty in each run. */
static void start(Strategy *strategy)
{
    copy_layers((Geo *)strategy);
    for (Kind kind = 0; kind < KINDS; kind++)
        strategy->learner->optimizer.since[kind] = learner_step(strategy->learner);
}

static void close_geo(Strategy *strategy)
{
    Geo *self = (Geo *)strategy;
    for (OldRows *old = self->old; old < self->old + GROUPS; old++) {
        if (old->table)
            table_unwatch(old->table, &old->watcher);
        free(old->indexes);
        free(old->rows);
        free(old->floats);
    }
    for (size_t i = 0; i < MOST_PARAMETERS; i++)
        free(self->layers[i]);
    free(self->moments);
    free(self);
}

Strategy *geo_open(Learner *learner, ProcessGroup *processes)
{
    const Model *model = learner->model;
    Geo *self = memory_allocate(1, sizeof *self);
    self->strategy = (Strategy){.learner = learner,
                                .processes = processes,
                                .peers = 1,
                                .begin = begin,
                                .update = update,
                                .close = close_geo,
                                .start = start,
                                .settle = exchange};
    self->totals.time = NO_TIME;
    self->moments = memory_allocate(3 * model->spec.numbers, sizeof(double));
    for (size_t i = 0; i < model->parameter_count; i++)
        if (parameter_is_learned(&model->parameters[i]))
            self->layers[i] = memory_allocate(
                model->parameters[i].rows * model->parameters[i].columns, sizeof(float));
    for (Group group = 0; group < GROUPS; group++) {
        self->old[group] = (OldRows){.watcher = {note_changing, note_removing, NULL},
                                     .table = model->embeddings[group].table};
        if (self->old[group].table)
            table_watch(self->old[group].table, &self->old[group].watcher);
    }
    return &self->strategy;
}
