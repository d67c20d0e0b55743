#include "trainer/distributed/embedding_shard.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"
#include "trainer/model/embedding/sparse_ids.h"

#include <stdlib.h>

void key_requests_of(const Model *model, const Features *features, uint32_t holder,
                     KeyRequest asked[GROUPS])
{
    for (Group group = 0; group < GROUPS; group++) {
        const Ids *ids = &features->groups[group];
        size_t first = model->embeddings[group].table ? ids->starts[holder] : 0;
        asked[group] = (KeyRequest){0};
        if (model->embeddings[group].table)
            asked[group] = (KeyRequest){ids->starts[holder + 1] - first, ids->keys + first,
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
            count += !isnan(x);
            sum += known;
            squares += known * known;
        }
        double mean = sum / MAXIMUM(count, 1);
        arithmetic_merge_moments(moments, columns, column, count, mean,
                                 MAXIMUM(squares - mean * sum, 0));
    }
}

static bool sends_counts(const Model *model, DistMode mode)
{
    return model->collator.counts && mode != MODE_GEO;
}

void embedding_shard_put(Bytes *draft, const Model *model, DistMode mode, const BatchTotals *totals,
                         const double *moments, const KeyRequest asked[GROUPS])
{
    size_t size = 3 * model->spec.numbers * sizeof(double);
    wire_put(draft, totals, 1, sizeof *totals);
    if (moments)
        wire_put(draft, moments, size, 1);
    else
        memset(wire_add(draft, size, 1), 0, size);
    for (const KeyRequest *at = asked; at < asked + GROUPS; at++) {
        wire_put_count(draft, at->count);
        wire_put(draft, at->keys, at->count, sizeof *at->keys);
        wire_put(draft, at->uses, sends_counts(model, mode) ? at->count : 0, sizeof *at->uses);
        wire_put(draft, at->clicks, sends_counts(model, mode) ? at->count : 0, sizeof *at->clicks);
    }
}

void embedding_shard_init(EmbeddingShard *shard, Learner *learner, const ProcessGroup *processes)
{
    *shard = (EmbeddingShard){
        .learner = learner,
        .processes = processes,
        .collator = learner->model->collator,
        .moments = memory_allocate(3 * learner->model->spec.numbers, sizeof(double))};
    shard->collator.owners = 0;
    for (Group group = 0; group < GROUPS; group++) {
        examples_init(&shard->keys[group], &(Schema){.labels = 1});
        shard->starts[group] = memory_allocate(processes->launch.trainers + 1, sizeof(size_t));
    }
}

void embedding_shard_free(EmbeddingShard *shard)
{
    for (Group group = 0; group < GROUPS; group++) {
        examples_free(&shard->keys[group]);
        free(shard->starts[group]);
    }
    for (size_t i = 0; i < COUNT_OF(shard->batches); i++)
        features_free(&shard->collator, &shard->batches[i]);
    free(shard->moments);
}

void embedding_shard_start(EmbeddingShard *shard)
{
    const Model *model = shard->learner->model;
    shard->rollbacks = shard->learner->rollbacks;
    model->device->download(model->device, shard->moments, model->moments,
                            3 * model->spec.numbers * sizeof(double));
}

void embedding_shard_clear(EmbeddingShard *shard)
{
    if (shard->rollbacks != shard->learner->rollbacks)
        embedding_shard_start(shard);
    shard->count = 0;
    shard->totals = (BatchTotals){.time = NO_TIME};
    for (Group group = 0; group < GROUPS; group++)
        shard->keys[group].count = 0;
}

static void add_keys(EmbeddingShard *shard, Group group, Message *message)
{
    bool counts = sends_counts(shard->learner->model, shard->processes->mode);
    size_t count = wire_get_count(message);
    const uint64_t *keys = wire_take(message, count, sizeof *keys);
    const uint32_t *uses = wire_take(message, counts ? count : 0, sizeof *uses);
    const float *clicks = wire_take(message, counts ? count : 0, sizeof *clicks);
    message->is_malformed |= count && !shard->learner->model->embeddings[group].table;
    count = message->is_malformed ? 0 : count;

    Examples *to = &shard->keys[group];
    examples_reserve(to, count, count);
    for (size_t i = 0, at = to->count; i < count; i++, at++) {
        to->offsets[at + 1] = (uint32_t)at + 1;
        to->keys[at] = keys[i];
        to->fields[at] = 0;
        to->values[at] = 1;
        if (counts) {
            to->contexts[at].weight = (float)MINIMUM(uses[i], 1U << 24);
            to->labels[at] = clicks[i];
        }
    }
    shard->starts[group][shard->count + 1] = to->count += count;
}

void embedding_shard_add(EmbeddingShard *shard, Message *message)
{
    BatchTotals totals, *sum = &shard->totals;
    wire_get(message, &totals, 1, sizeof totals);
    shard->disagrees |= shard->count && totals.fingerprint != sum->fingerprint;
    sum->rows += totals.rows;
    sum->fingerprint = totals.fingerprint;
    sum->weight += totals.weight;
    sum->time = MAXIMUM(sum->time, totals.time);
    sum->steps = totals.steps;
    sum->tokens += totals.tokens;
    for (size_t i = 0; i < MOST_LABELS; i++)
        sum->clicks[i] += totals.clicks[i];

    size_t columns = shard->learner->model->spec.numbers;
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

bool embedding_shard_look_up(EmbeddingShard *shard, bool admits, size_t spare, Error *error)
{
    Learner *learner = shard->learner;
    Features *batch = &shard->batches[shard->turn++ % COUNT_OF(shard->batches)];
    if (shard->disagrees)
        return error_set(error,
                         "the trainers' batches differ at step %zu; data.shard = rows needs inputs "
                         "that every trainer reads identically",
                         (size_t)learner->state->step + 1);
    sparse_ids_collate_keys(&shard->collator, &learner->model->spec, shard->keys, spare, batch);
    for (Group group = 0;
         batch->staging && sends_counts(learner->model, shard->processes->mode) && group < GROUPS;
         group++)
        sum_uses(&shard->keys[group], &batch->groups[group]);
    if (admits)
        learner_set_clock(learner, shard->totals.time);
    return pass_begin(&learner->pass, learner->model, batch, admits, learner->clock, error);
}

Tensor *embedding_shard_rows(EmbeddingShard *shard, Group group, Kind kind)
{
    Pass *pass = &shard->learner->pass;
    Tensor *distinct = pass->lookups[group].vectors[kind];
    if (!distinct)
        return NULL;
    Bags bags = bags_staged(&pass->looked_up->groups[group], pass->looked_up_offset);
    bags.columns = distinct->columns;
    return tape_bags(&pass->tape, bags, distinct);
}
