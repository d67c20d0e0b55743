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
    return job->model->collator.counts && job->processes->mode != MODE_GEO;
}

void embedding_shard_put(Bytes *draft, const Job *job, const Round *round, const double *moments,
                         const Asked asked[GROUPS])
{
    size_t size = 3 * job->model->spec.numbers * sizeof(double);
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

void embedding_shard_init(EmbeddingShard *shard, Job *job)
{
    *shard =
        (EmbeddingShard){.job = job,
                         .collator = job->model->collator,
                         .moments = memory_allocate(3 * job->model->spec.numbers, sizeof(double))};
    shard->collator.owners = 0;
    for (Group group = 0; group < GROUPS; group++) {
        examples_init(&shard->keys[group], &(Schema){.labels = 1});
        shard->starts[group] = memory_allocate(job->processes->launch.trainers + 1, sizeof(size_t));
    }
}

void embedding_shard_free(EmbeddingShard *shard)
{
    for (Group group = 0; group < GROUPS; group++) {
        examples_free(&shard->keys[group]);
        free(shard->starts[group]);
    }
    for (size_t i = 0; i < COUNT_OF(shard->visits); i++)
        features_free(&shard->collator, &shard->visits[i]);
    free(shard->moments);
}

void embedding_shard_start(EmbeddingShard *shard)
{
    const Model *model = shard->job->model;
    model->device->download(model->device, shard->moments, model->moments,
                            3 * model->spec.numbers * sizeof(double));
}

void embedding_shard_clear(EmbeddingShard *shard)
{
    shard->count = 0;
    shard->round = (Round){.time = NO_TIME};
    for (Group group = 0; group < GROUPS; group++)
        shard->keys[group].count = 0;
}

static void add_keys(EmbeddingShard *shard, Group group, Message *message)
{
    bool counts = holders_count(shard->job);
    size_t count = wire_get_count(message);
    const uint64_t *keys = wire_take(message, count, sizeof *keys);
    const uint32_t *uses = wire_take(message, counts ? count : 0, sizeof *uses);
    const float *clicks = wire_take(message, counts ? count : 0, sizeof *clicks);
    message->is_malformed |= count && !shard->job->model->embeddings[group].table;
    count = message->is_malformed ? 0 : count;

    Examples *to = &shard->keys[group];
    examples_reserve(to, count, count);
    for (size_t i = 0, at = to->count; i < count; i++, at++) {
        to->offsets[at + 1] = (uint32_t)at + 1;
        to->keys[at] = keys[i];
        to->fields[at] = 0;
        to->values[at] = 1;
        if (counts)
            to->contexts[at].weight = (float)MINIMUM(uses[i], 1U << 24), to->labels[at] = clicks[i];
    }
    shard->starts[group][shard->count + 1] = to->count += count;
}

void embedding_shard_add(EmbeddingShard *shard, Message *message)
{
    Round round, *sum = &shard->round;
    wire_get(message, &round, 1, sizeof round);
    shard->disagrees |= shard->count && round.fingerprint != sum->fingerprint;
    sum->rows += round.rows;
    sum->fingerprint = round.fingerprint;
    sum->weight += round.weight;
    sum->time = MAXIMUM(sum->time, round.time);
    sum->steps = round.steps;
    sum->tokens += round.tokens;
    for (size_t i = 0; i < MOST_LABELS; i++)
        sum->clicks[i] += round.clicks[i];

    size_t columns = shard->job->model->spec.numbers;
    const double *moments = wire_take(message, 3 * columns, sizeof *moments);
    for (size_t i = 0; moments && i < columns; i++)
        arithmetic_merge_moments(shard->moments, columns, i, moments[i], moments[columns + i],
                                 moments[2 * columns + i]);
    for (Group group = 0; group < GROUPS; group++)
        add_keys(shard, group, message);
    shard->count++;
}

static void sum_uses(const Examples *keys, Ids *ids)
{
    for (size_t i = 0; i < keys->count; i++) {
        ids->uses[ids->bags.indices[i]] += (uint32_t)keys->contexts[i].weight;
        ids->clicks[ids->bags.indices[i]] += keys->labels[i];
    }
}

bool embedding_shard_visit(EmbeddingShard *shard, bool admits, size_t spare, Error *error)
{
    Job *job = shard->job;
    Features *visit = &shard->visits[shard->turn++ % COUNT_OF(shard->visits)];
    if (shard->disagrees)
        return error_set(error,
                         "the trainers' batches differ at step %zu; data.shard = rows needs inputs "
                         "that each reads alike",
                         (size_t)job->step + 1);
    features_prepare_keys(&shard->collator, shard->keys, spare, visit);
    for (Group group = 0; visit->staging && holders_count(job) && group < GROUPS; group++)
        sum_uses(&shard->keys[group], &visit->groups[group]);
    if (admits)
        step_set_clock(job, shard->round.time);
    return pass_begin(&job->pass, job->model, visit, admits, job->clock, error);
}

Tensor *embedding_shard_rows(EmbeddingShard *shard, Group group, Kind kind)
{
    Pass *pass = &shard->job->pass;
    Tensor *distinct = pass->lookups[group].vectors[kind];
    if (!distinct)
        return NULL;
    Bags bags = bags_staged(pass->visited->groups[group].bags, pass->visited_moved);
    bags.columns = distinct->columns;
    return tape_bags(&pass->tape, bags, distinct);
}
