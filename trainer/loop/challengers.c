#include "trainer/loop/challengers.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The log is downloaded after so many steps, if the metrics have not been read by then. */
enum { LOGGED_STEPS = 1024 };

_Static_assert(offsetof(MetricAccumulator, weight) == offsetof(LossSums, weight) &&
                   offsetof(MetricAccumulator, loss) == offsetof(LossSums, loss),
               "the log copies the start of each accumulator");

/* A batch as one challenger's preparer and stage are to see it. */
static Batch view_of(const Batch *batch, size_t index)
{
    const Features *features = batch->features;
    return (Batch){.examples = batch->examples,
                   .time = batch->time,
                   .features = &features->challengers[index]};
}

static void add_features(const Challengers *challengers, Features *of_champion)
{
    if (!of_champion->challengers)
        of_champion->challengers = memory_allocate(challengers->count, sizeof(Features));
}

void challengers_collate(const Challengers *challengers, const Examples *examples,
                         Features *of_champion)
{
    for (size_t i = 0; i < challengers_count(challengers); i++) {
        const Challenger *challenger = challengers_running(challengers, i);
        add_features(challengers, of_champion);
        if (challenger)
            features_collate(&challenger->learner.model->collator, examples,
                             &of_champion->challengers[i]);
    }
}

void challengers_free_features(const Challengers *challengers, Features *of_champion)
{
    for (size_t i = 0; of_champion->challengers && i < challengers->count; i++) {
        const Model *model = challengers->items[i]->learner.model;
        if (model)
            features_free(&model->collator, &of_champion->challengers[i]);
    }
    free(of_champion->challengers);
}

static void prepare(const void *context, Batch *batch)
{
    const Challengers *challengers = context;
    const Preparer *preparer = &challengers->champion_preparer;
    preparer->prepare(preparer->context, batch);
    add_features(challengers, batch->features);
    for (size_t i = 0; i < challengers->count; i++) {
        const Challenger *challenger = challengers_running(challengers, i);
        Batch view = view_of(batch, i);
        if (challenger)
            preparer->prepare(&challenger->learner.model->collator, &view);
    }
}

static void discard(const void *context, void *features)
{
    const Challengers *challengers = context;
    challengers_free_features(challengers, features);
    challengers->champion_preparer.discard(challengers->champion_preparer.context, features);
}

/* A challenger never starts again, so one that runs now was running when the batch was collated. */
static void begin_resolving(void *context, Batch *batch)
{
    const Challengers *challengers = context;
    const OrderedStage *stages = challengers->stages;
    stages->begin(stages->context, batch);
    for (size_t i = 0; i < challengers->count; i++) {
        Batch view = view_of(batch, i);
        if (challengers_running(challengers, i))
            stages[i + 1].begin(stages[i + 1].context, &view);
    }
}

static void resolve(void *context, Batch *batch, size_t lane)
{
    const Challengers *challengers = context;
    const OrderedStage *stages = challengers->stages;
    stages->run(stages->context, batch, lane);
    for (size_t i = 0; i < challengers->count; i++) {
        Batch view = view_of(batch, i);
        if (challengers_running(challengers, i))
            stages[i + 1].run(stages[i + 1].context, &view, lane);
    }
}

static bool waits_after(const void *context, const Batch *batch)
{
    const OrderedStage *of_champion = ((const Challengers *)context)->stages;
    return of_champion->waits_after(of_champion->context, batch);
}

static void share_stage(Challengers *challengers, OrderedStage *stage)
{
    size_t lanes = stage->lanes;
    challengers->stages[0] = *stage;
    for (size_t i = 0; i < challengers->count; i++) {
        Challenger *challenger = challengers_running(challengers, i);
        if (challenger)
            challengers->stages[i + 1] =
                resolve_stage_open(&challenger->resolving, &challenger->learner);
        lanes = MAXIMUM(lanes, challengers->stages[i + 1].lanes);
    }
    *stage = (OrderedStage){lanes, begin_resolving, resolve, waits_after, challengers};
}

static void preview_for(const Learner *learner, const Examples *examples)
{
    const TrainingTask *task = learner->settings->task;
    if (task->needs_preview(learner->model))
        task->preview(learner->model, examples);
}

static void preview(void *context, const Examples *examples)
{
    const Challengers *challengers = context;
    preview_for(challengers->champion, examples);
    for (size_t i = 0; i < challengers->count; i++)
        if (challengers_running(challengers, i))
            preview_for(&challengers->items[i]->learner, examples);
}

void challengers_share_loader(Challengers *challengers, LoaderOptions *loading)
{
    if (!challengers)
        return;
    bool is_leader = process_group_is_leader(challengers->processes);
    for (size_t i = 0; i < challengers->count; i++) {
        const Challenger *challenger = challengers_running(challengers, i);
        if (!challenger)
            continue;
        const TrainingTask *task = challenger->settings.task;
        Model *model = challenger->learner.model;
        model->collator.uses_buckets = challengers->champion->model->collator.uses_buckets;
        if (is_leader && task->preview && task->needs_preview(model))
            loading->viewer = (Viewer){preview, challengers};
    }
    challengers->champion_preparer = loading->preparer;
    if (loading->preparer.prepare)
        loading->preparer = (Preparer){prepare, discard, challengers};
    if (loading->stage.begin)
        share_stage(challengers, &loading->stage);
}

uint64_t challengers_resolve_depth(const Challengers *challengers)
{
    uint64_t depth = UINT64_MAX;
    for (size_t i = 0; i < challengers_count(challengers); i++)
        if (challengers_running(challengers, i))
            depth = MINIMUM(depth, resolve_stage_depth(&challengers->items[i]->learner));
    return depth;
}

void challengers_request(Challengers *challengers, Features *of_champion)
{
    for (size_t i = 0; i < challengers_count(challengers); i++) {
        Challenger *challenger = challengers_running(challengers, i);
        if (!challenger)
            continue;
        challenger->strategy->request(challenger->strategy, &of_champion->challengers[i]);
        challenger->requested++;
    }
}

bool challengers_settle(Challengers *challengers, Error *error)
{
    for (size_t i = 0; i < challengers_count(challengers); i++) {
        Challenger *challenger = challengers_running(challengers, i);
        if (challenger && !challenger->strategy->settle(challenger->strategy, error))
            return false;
    }
    return true;
}

/* Model 0 is the champion. NULL for a challenger that has been stopped. */
static const Learner *learner_at(const Challengers *challengers, size_t model)
{
    if (!model)
        return challengers->champion;
    const Challenger *challenger = challengers_running(challengers, model - 1);
    return challenger ? &challenger->learner : NULL;
}

static size_t count_outputs(const Challengers *challengers)
{
    return challengers->champion->model->outputs;
}

bool challengers_restart_log(Challengers *challengers, Error *error)
{
    if (!challengers)
        return true;
    LossLog *log = &challengers->log;
    size_t outputs = count_outputs(challengers);
    log->width = (challengers->count + 1) * outputs;
    log->count = log->device_count = 0;
    for (size_t model = 0; model <= challengers->count; model++) {
        const Learner *learner = learner_at(challengers, model);
        for (size_t i = 0; learner && i < outputs; i++) {
            const MetricAccumulator *totals = &learner->state->totals[i];
            log->last[model * outputs + i] = (LossSums){totals->weight, totals->loss};
        }
    }
    Device *device = challengers->champion->devices.chosen;
    if (!log->on_device)
        log->on_device =
            device->allocate(device, LOGGED_STEPS * log->width * sizeof(LossSums), error);
    return log->on_device;
}

void challengers_count_updates(Challengers *challengers, size_t index, uint64_t updates)
{
    challengers->items[index]->state.step += updates;
}

void challengers_pass_over(Challengers *challengers)
{
    for (size_t i = 0; i < challengers_count(challengers); i++) {
        Challenger *challenger = challengers->items[i];
        challenger->state.step = challengers->champion->state->step;
        challenger->learner.optimizer.skipped_steps++;
    }
}

static void download_log(Challengers *challengers)
{
    LossLog *log = &challengers->log;
    Device *device = challengers->champion->devices.chosen;
    if (!log->device_count)
        return;
    ARRAY_RESERVE(log->entries, log->capacity, (log->count + log->device_count) * log->width);
    device->download(device, log->entries + log->count * log->width, log->on_device,
                     log->device_count * log->width * sizeof(LossSums));
    for (size_t i = 0; i < log->device_count * log->width; i++) {
        LossSums *sums = &log->entries[log->count * log->width + i], totals = *sums;
        LossSums *last = &log->last[i % log->width];
        *sums = (LossSums){totals.weight - last->weight, totals.loss - last->loss};
        *last = totals;
    }
    log->count += log->device_count;
    log->device_count = 0;
}

void challengers_log_step(Challengers *challengers, uint64_t step, uint64_t examples)
{
    enum { WORDS = sizeof(LossSums) / sizeof(float) };
    if (!challengers)
        return;
    LossLog *log = &challengers->log;
    Device *device = challengers->champion->devices.chosen;
    size_t outputs = count_outputs(challengers), index = log->count + log->device_count;
    LossSums *entry = log->on_device + log->device_count * log->width;
    for (size_t model = 0; model <= challengers->count; model++) {
        const Learner *learner = learner_at(challengers, model);
        if (learner)
            device->copy_columns(device, &(Columns){outputs, WORDS,
                                                    sizeof(MetricAccumulator) / sizeof(float),
                                                    WORDS, (const float *)learner->accumulator,
                                                    .to = (float *)(entry + model * outputs)});
    }
    ARRAY_RESERVE(log->batches, log->batch_capacity, index + 1);
    log->batches[index] = (LossBlock){.examples = (double)examples, .last_step = (double)step};
    if (++log->device_count == LOGGED_STEPS)
        download_log(challengers);
}

static void read_own_metrics(const Challengers *challengers, Challenger *challenger)
{
    const Learner *learner = &challenger->learner;
    TrainState *state = &challenger->state;
    Device *device = learner->devices.chosen;
    device->download(device, state->totals, learner->accumulator,
                     learner->model->outputs * sizeof(MetricAccumulator));
    state->clock = learner->clock;
    state->counters = (Counters){.cut_crosses = state->cut_crosses};
    if (process_group_holds_rows(challengers->processes))
        learner_count_rows(learner, &state->counters);
}

void challengers_read_metrics(Challengers *challengers)
{
    if (!challengers)
        return;
    download_log(challengers);
    for (size_t i = 0; i < challengers->count; i++)
        if (challengers_running(challengers, i))
            read_own_metrics(challengers, challengers->items[i]);
}

void challengers_put_metrics(Challengers *challengers, Bytes *report)
{
    if (!challengers)
        return;
    LossLog *log = &challengers->log;
    challengers_read_metrics(challengers);
    wire_put_count(report, log->count);
    wire_put(report, log->batches, log->count, sizeof *log->batches);
    wire_put(report, log->entries, log->count * log->width, sizeof(LossSums));
    log->count = 0;
    for (size_t i = 0; i < challengers->count; i++) {
        const TrainState *state = &challengers->items[i]->state;
        if (!challengers_running(challengers, i))
            continue;
        wire_put_count(report, state->clock);
        wire_put(report, &state->counters, 1, sizeof state->counters);
        wire_put(report, state->totals, count_outputs(challengers), sizeof(MetricAccumulator));
    }
}

/* In sync mode another trainer's entries are its share of the leader's steps. In the other modes
 * they are steps of their own. A server has none. */
static void add_log(Challengers *challengers, Message *report)
{
    LossLog *log = &challengers->log;
    size_t count = wire_get_count(report), width = log->width;
    const LossBlock *batches = wire_take(report, count, sizeof *batches);
    const LossSums *sums = wire_take(report, count, width * sizeof *sums);
    bool is_shared = challengers->processes->mode == MODE_SYNC;
    report->is_malformed |= is_shared && count && count != log->count;
    if (report->is_malformed || !count)
        return;
    if (is_shared) {
        for (size_t i = 0; i < count * width; i++) {
            log->entries[i].weight += sums[i].weight;
            log->entries[i].loss += sums[i].loss;
        }
        return;
    }
    ARRAY_RESERVE(log->entries, log->capacity, (log->count + count) * width);
    ARRAY_RESERVE(log->batches, log->batch_capacity, log->count + count);
    memcpy(log->entries + log->count * width, sums, count * width * sizeof *sums);
    for (size_t i = 0; i < count; i++)
        log->batches[log->count++] =
            (LossBlock){.examples = batches[i].examples,
                        .last_step = (double)challengers->champion->state->step};
}

/* The first server's clock is the job's. */
void challengers_add_metrics(Challengers *challengers, Message *report)
{
    if (!challengers)
        return;
    add_log(challengers, report);
    for (size_t i = 0; i < challengers->count; i++) {
        if (!challengers_running(challengers, i))
            continue;
        size_t outputs = count_outputs(challengers);
        uint64_t clock = wire_get_count(report);
        if (report->from == 0)
            challengers->items[i]->state.clock = clock;
        Counters counters;
        wire_get(report, &counters, 1, sizeof counters);
        const MetricAccumulator *totals = wire_take(report, outputs, sizeof *totals);
        state_add_metrics(&challengers->items[i]->state, totals, outputs, &counters);
    }
}

static void compare_step(Challengers *challengers, size_t index, const LossSums *entry,
                         LossBlock batch)
{
    Challenger *challenger = challengers->items[index];
    size_t outputs = count_outputs(challengers), own = (index + 1) * outputs;
    for (size_t i = 0; i < outputs; i++) {
        if (!isfinite(entry[own + i].loss)) {
            challengers_stop(challengers, index, (uint64_t)batch.last_step);
            return;
        }
        batch.weight = entry[i].weight;
        batch.champion = entry[i].loss;
        batch.difference = entry[own + i].loss - batch.champion;
        comparison_add(&challenger->comparisons[i], batch,
                       (double)challenger->config.challenger.window);
    }
}

void challengers_compare(Challengers *challengers)
{
    if (!challengers)
        return;
    LossLog *log = &challengers->log;
    for (size_t step = 0; step < log->count; step++) {
        const LossSums *entry = log->entries + step * log->width;
        for (size_t i = 0; i < challengers->count; i++)
            if (challengers_running(challengers, i))
                compare_step(challengers, i, entry, log->batches[step]);
    }
    log->count = 0;

    /* A challenger's checkpoint has the job's counts, in case it is promoted. */
    const TrainState *job = challengers->champion->state;
    for (size_t i = 0; i < challengers->count; i++) {
        TrainState *state = &challengers->items[i]->state;
        state->step = job->step;
        state->examples = job->examples;
        state->guard.skipped = job->guard.skipped;
        state->tokens = job->tokens;
        state->seconds = job->seconds;
        state->synthetic = job->synthetic;
        memcpy(state->counters.joined, job->counters.joined, sizeof job->counters.joined);
    }
}

void challengers_stop(Challengers *challengers, size_t index, uint64_t step)
{
    Challenger *challenger =
        index < challengers_count(challengers) ? challengers_running(challengers, index) : NULL;
    if (!challenger)
        return;
    challenger->diverged_at = step;
    challenger->is_stopped = true;
    ProcessGroup *processes = challengers->processes;
    if (!process_group_is_leader(processes))
        return;
    log_warning("challenger %s has diverged by step %" PRIu64
                ", and is stopped; a restart with other settings for it starts it over",
                challenger->name, step);
    uint64_t order[] = {index, step};
    if (processes)
        process_group_order(processes, processes->all, ORDER_STOP_CHALLENGER, order, sizeof order);
}
