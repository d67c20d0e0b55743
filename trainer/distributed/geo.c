/* Geo-SGD: a trainer has a whole model of its own, and optimises it. Every dist.geo_steps steps it
 * sends the servers how its weights have changed, divided among the trainers, and takes theirs in
 * place of its own. Only rows that someone has touched travel. */
#include "pipeline/base/memory.h"
#include "trainer/distributed/embedding_shard.h"
#include "trainer/distributed/pserver.h"
#include "trainer/distributed/strategies.h"

#include <stdlib.h>

/* The rows of one table that have changed since the last exchange, as they were then. */
typedef struct Bases {
    TableWatcher watcher;
    Table *table;
    uint32_t *places; /* by row: 1 + its place here, or 0 */
    size_t place_capacity;
    uint32_t *rows; /* NO_ROW for one that has since gone */
    float *floats;
    size_t count, capacity, float_capacity;
} Bases;

typedef struct Geo {
    Strategy strategy;
    Bases bases[GROUPS];
    float *layers[MOST_PARAMETERS]; /* the parameters, likewise */
    double *moments;                /* of the numbers since, like the round */
    BatchTotals totals;
} Geo;

static void note_changing(TableWatcher *watcher, const uint32_t *rows, size_t count)
{
    Bases *bases = (Bases *)watcher;
    size_t floats = bases->table->floats, known = bases->place_capacity;
    ARRAY_RESERVE(bases->places, bases->place_capacity, bases->table->end);
    memset(bases->places + known, 0, (bases->place_capacity - known) * sizeof *bases->places);
    ARRAY_RESERVE(bases->rows, bases->capacity, bases->count + count);
    ARRAY_RESERVE(bases->floats, bases->float_capacity, (bases->count + count) * floats);
    for (const uint32_t *row = rows; row < rows + count; row++)
        if (*row != NO_ROW && !bases->places[*row]) {
            memcpy(bases->floats + bases->count * floats, table_floats(bases->table, *row),
                   floats * sizeof(float));
            bases->rows[bases->count++] = *row;
            bases->places[*row] = (uint32_t)bases->count;
        }
}

static void note_removing(TableWatcher *watcher, uint32_t row)
{
    Bases *bases = (Bases *)watcher;
    if (row < bases->place_capacity && bases->places[row]) {
        bases->rows[bases->places[row] - 1] = NO_ROW;
        bases->places[row] = 0;
    }
}

static void keep_layers(Geo *self)
{
    const Model *model = self->strategy.learner->model;
    for (size_t i = 0; i < model->parameter_count; i++)
        model->device->download(model->device, self->layers[i], model->parameters[i].value,
                                model->parameters[i].rows * model->parameters[i].columns *
                                    sizeof(float));
}

/* The server subtracts it. */
static void put_change(float *to, const float *before, const float *now, size_t count, float share)
{
    for (size_t i = 0; i < count; i++)
        to[i] = (before[i] - now[i]) * share;
}

static void push(const Geo *self, uint32_t server)
{
    Learner *learner = self->strategy.learner;
    ProcessGroup *processes = self->strategy.processes;
    const Model *model = learner->model;
    float share = 1 / (float)processes->launch.trainers;
    Asked asked[GROUPS] = {0};
    uint32_t *places[GROUPS];
    for (Group group = 0; group < GROUPS; group++) {
        const Bases *bases = &self->bases[group];
        uint64_t *keys = memory_resize(NULL, bases->count, sizeof *keys);
        places[group] = memory_resize(NULL, bases->count, sizeof(uint32_t));
        for (uint32_t i = 0; i < bases->count; i++)
            if (bases->rows[i] != NO_ROW &&
                partition_of_key(keys[asked[group].count] = table_key(bases->table, bases->rows[i]),
                                 processes->launch.servers) == server)
                places[group][asked[group].count++] = i;
        asked[group].keys = keys;
    }
    Bytes draft = wire_begin();
    embedding_shard_put(&draft, learner->model, processes->mode, &self->totals, self->moments,
                        asked);
    for (size_t i = 0; i < model->parameter_count; i++) {
        size_t count = model->parameters[i].rows * model->parameters[i].columns;
        if (!pserver_has(processes, server, &model->parameters[i]))
            continue;
        float *change = wire_add(&draft, count, sizeof *change);
        model->device->download(model->device, change, model->parameters[i].value,
                                count * sizeof *change);
        put_change(change, self->layers[i], change, count, share);
    }
    for (Group group = 0; group < GROUPS; group++) {
        const Bases *bases = &self->bases[group];
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            Segment segment = model->embeddings[group].segments[kind];
            float *changes =
                model_learns(model, group, kind)
                    ? wire_add(&draft, asked[group].count * segment.width, sizeof(float))
                    : NULL;
            for (size_t i = 0; changes && i < asked[group].count; i++)
                put_change(changes + i * segment.width,
                           bases->floats + places[group][i] * bases->table->floats + segment.offset,
                           table_floats(bases->table, bases->rows[places[group][i]]) +
                               segment.offset,
                           segment.width, share);
        }
        free((void *)asked[group].keys);
        free(places[group]);
    }
    messenger_send(processes->messenger, server, KIND_PUSH, &draft);
}

static void read_rows(const Embeddings *embeddings, Message *news)
{
    Table *table = embeddings->table;
    size_t count = wire_get_count(news);
    const uint64_t *keys = wire_take(news, count, sizeof *keys);
    const float *weights[SPARSE_KINDS];
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++)
        weights[kind] = wire_take(news, count, embeddings->segments[kind].width * sizeof(float));
    if ((news->is_malformed |= count && !table) || !count)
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
    for (Bases *bases = self->bases; bases < self->bases + GROUPS; bases++)
        while (bases->count)
            if (bases->rows[--bases->count] != NO_ROW)
                bases->places[bases->rows[bases->count]] = 0;
    self->totals = (BatchTotals){.time = NO_TIME};
    memset(self->moments, 0, 3 * learner->model->spec.numbers * sizeof(double));

    for (uint32_t server = 0; server < processes->launch.servers; server++) {
        Message news;
        if (!process_group_take(processes, server, KIND_ROWS, &news, error))
            return false;
        pserver_read_weights(learner->model, processes, &news, &(BatchTotals){0});
        for (Group group = 0; group < GROUPS; group++)
            read_rows(&learner->model->embeddings[group], &news);
        if (!process_group_finish(processes, &news, error))
            return false;
    }
    keep_layers(self);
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
    return ++((Geo *)strategy)->totals.steps < learner->settings->config->dist.geo_steps ||
           exchange(strategy, error);
}

/* Its optimiser's state is its own, and is not saved. */
static void start(Strategy *strategy)
{
    keep_layers((Geo *)strategy);
    for (Kind kind = 0; kind < KINDS; kind++)
        strategy->learner->optimizer.since[kind] = strategy->learner->state->step;
}

static void close_geo(Strategy *strategy)
{
    Geo *self = (Geo *)strategy;
    for (Bases *bases = self->bases; bases < self->bases + GROUPS; bases++) {
        if (bases->table)
            table_unwatch(bases->table, &bases->watcher);
        free(bases->places);
        free(bases->rows);
        free(bases->floats);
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
        self->layers[i] = memory_allocate(model->parameters[i].rows * model->parameters[i].columns,
                                          sizeof(float));
    for (Group group = 0; group < GROUPS; group++) {
        self->bases[group] = (Bases){.watcher = {note_changing, note_removing, NULL},
                                     .table = model->embeddings[group].table};
        if (self->bases[group].table)
            table_watch(self->bases[group].table, &self->bases[group].watcher);
    }
    return &self->strategy;
}
