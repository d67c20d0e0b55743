#include "trainer/distributed/embedding_shard.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"

#include <stdlib.h>

void asked_of(const Job *job, const Features *features, uint32_t holder, Asked asked[GROUPS])
{
    for (Group group = 0; group < GROUPS; group++) {
        const Ids *ids = &features->groups[group];
        size_t first = job->model->embeddings[group].table ? ids->starts[holder] : 0;
        asked[group] = (Asked){0};
        if (job->model->embeddings[group].table)
            asked[group] = (Asked){ids->starts[holder + 1] - first, ids->keys + first,
                                   ids->uses ? ids->uses + first : NULL,
                                   ids->clicks ? ids->clicks + first : NULL};
    }
}

void moments_add(double *moments, const Features *features, size_t columns)
{
    for (size_t column = 0; column < columns; column++) {
        double count = 0, sum = 0, squares = 0;
        for (size_t row = 0; row < features->rows; row++) {
            double x = features->numbers[row * columns + column], known = isnan(x) ? 0 : x;
            count += !isnan(x), sum += known, squares += known * known;
        }
        double mean = sum / MAXIMUM(count, 1);
        arithmetic_merge_moments(moments, columns, column, count, mean,
                                 MAXIMUM(squares - mean * sum, 0));
    }
}

static bool holders_count(const Job *job)
{
    return job->model->featurer.counts && job->team->mode != MODE_GEO;
}

void depot_put(Bytes *draft, const Job *job, const Round *round, const double *moments,
               const Asked asked[GROUPS])
{
    size_t size = 3 * job->model->plan.numbers * sizeof(double);
    wire_put(draft, round, 1, sizeof *round);
    if (moments)
        wire_put(draft, moments, size, 1);
    else
        memset(wire_add(draft, size, 1), 0, size);
    for (const Asked *at = asked; at < asked + GROUPS; at++) {
        wire_put_count(draft, at->count);
        wire_put(draft, at->keys, at->count, sizeof *at->keys);
        wire_put(draft, at->uses, holders_count(job) ? at->count : 0, sizeof *at->uses);
        wire_put(draft, at->clicks, holders_count(job) ? at->count : 0, sizeof *at->clicks);
    }
}

void depot_init(Depot *depot, Job *job)
{
    *depot = (Depot){.job = job,
                     .featurer = job->model->featurer,
                     .moments = memory_allocate(3 * job->model->plan.numbers, sizeof(double))};
    depot->featurer.owners = 0;
    for (Group group = 0; group < GROUPS; group++) {
        examples_init(&depot->keys[group], &(Schema){.labels = 1});
        depot->starts[group] = memory_allocate(job->team->launch.trainers + 1, sizeof(size_t));
    }
}

void depot_free(Depot *depot)
{
    for (Group group = 0; group < GROUPS; group++) {
        examples_free(&depot->keys[group]);
        free(depot->starts[group]);
    }
    for (size_t i = 0; i < COUNT_OF(depot->visits); i++)
        features_free(&depot->featurer, &depot->visits[i]);
    free(depot->moments);
}

void depot_start(Depot *depot)
{
    const Model *model = depot->job->model;
    model->device->download(model->device, depot->moments, model->moments,
                            3 * model->plan.numbers * sizeof(double));
}

void depot_clear(Depot *depot)
{
    depot->count = 0;
    depot->round = (Round){.time = NO_TIME};
    for (Group group = 0; group < GROUPS; group++)
        depot->keys[group].count = 0;
}

static void add_keys(Depot *depot, Group group, Message *message)
{
    bool counts = holders_count(depot->job);
    size_t count = wire_get_count(message);
    const uint64_t *keys = wire_take(message, count, sizeof *keys);
    const uint32_t *uses = wire_take(message, counts ? count : 0, sizeof *uses);
    const float *clicks = wire_take(message, counts ? count : 0, sizeof *clicks);
    message->is_malformed |= count && !depot->job->model->embeddings[group].table;
    count = message->is_malformed ? 0 : count;

    Examples *to = &depot->keys[group];
    examples_reserve(to, count, count);
    for (size_t i = 0, at = to->count; i < count; i++, at++) {
        to->offsets[at + 1] = (uint32_t)at + 1;
        to->keys[at] = keys[i];
        to->fields[at] = 0;
        to->values[at] = 1;
        if (counts)
            to->contexts[at].weight = (float)MINIMUM(uses[i], 1U << 24), to->labels[at] = clicks[i];
    }
    depot->starts[group][depot->count + 1] = to->count += count;
}

void depot_add(Depot *depot, Message *message)
{
    Round round, *sum = &depot->round;
    wire_get(message, &round, 1, sizeof round);
    depot->disagrees |= depot->count && round.fingerprint != sum->fingerprint;
    sum->rows += round.rows;
    sum->fingerprint = round.fingerprint;
    sum->weight += round.weight;
    sum->time = MAXIMUM(sum->time, round.time);
    sum->steps = round.steps;
    sum->tokens += round.tokens;
    for (size_t i = 0; i < MOST_LABELS; i++)
        sum->clicks[i] += round.clicks[i];

    size_t columns = depot->job->model->plan.numbers;
    const double *moments = wire_take(message, 3 * columns, sizeof *moments);
    for (size_t i = 0; moments && i < columns; i++)
        arithmetic_merge_moments(depot->moments, columns, i, moments[i], moments[columns + i],
                                 moments[2 * columns + i]);
    for (Group group = 0; group < GROUPS; group++)
        add_keys(depot, group, message);
    depot->count++;
}

static void sum_uses(const Examples *keys, Ids *ids)
{
    for (size_t i = 0; i < keys->count; i++) {
        ids->uses[ids->bags.indices[i]] += (uint32_t)keys->contexts[i].weight;
        ids->clicks[ids->bags.indices[i]] += keys->labels[i];
    }
}

bool depot_visit(Depot *depot, bool admits, size_t spare, Error *error)
{
    Job *job = depot->job;
    Features *visit = &depot->visits[depot->turn++ % COUNT_OF(depot->visits)];
    if (depot->disagrees)
        return error_set(error,
                         "the trainers' batches differ at step %zu; data.shard = rows needs inputs "
                         "that each reads alike",
                         (size_t)job->step + 1);
    features_prepare_keys(&depot->featurer, depot->keys, spare, visit);
    for (Group group = 0; visit->parcel && holders_count(job) && group < GROUPS; group++)
        sum_uses(&depot->keys[group], &visit->groups[group]);
    if (admits)
        step_set_clock(job, depot->round.time);
    return pass_begin(&job->pass, job->model, visit, admits, job->clock, error);
}

Tensor *depot_rows(Depot *depot, Group group, Kind kind)
{
    Pass *pass = &depot->job->pass;
    Tensor *distinct = pass->lookups[group].vectors[kind];
    if (!distinct)
        return NULL;
    Bags bags = bags_staged(pass->visited->groups[group].bags, pass->visited_moved);
    bags.columns = distinct->columns;
    return tape_bags(&pass->tape, bags, distinct);
}
