#include "trainer/loop/learner.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/io/tensor_manifest.h"
#include "trainer/tasks/facts.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

BatchTotals batch_totals(const Model *model, const Features *features)
{
    BatchTotals totals = {.rows = features->rows,
                          .fingerprint = features->fingerprint,
                          .time = features->time,
                          .weight = features->weight,
                          .tokens = features->tokens};
    if (!features->staging || !features->labels)
        return totals;
    for (size_t output = 0; output < model->outputs; output++) {
        const float *labels = features->labels + output * features->rows;
        for (size_t i = 0; i < features->rows; i++)
            totals.clicks[output] +=
                features->weights[i] * (labels[i] > 0 ? MINIMUM(labels[i], 1) : 0);
    }
    return totals;
}

bool learner_open(Learner *learner, uint32_t gpu, Error *error)
{
    const JobSettings *settings = learner->settings;
    if (learner->lender)
        learner->devices = learner->lender->devices;
    else if (!devices_open(&learner->devices, model_device_options(settings->config, gpu), error))
        return false;
    return optimizer_init(&learner->optimizer, settings->config, settings->task,
                          learner->devices.chosen, error);
}

/* Each lane looks at every key of a batch to find its own, so more lanes are more work. A job has
 * about one for every two threads, as long as each gets the keys of this many examples. */
enum { FEWEST_LANE_EXAMPLES = 32 };

static uint32_t count_lanes(const Learner *learner)
{
    size_t threads = (size_t)thread_pool_size(learner->devices.pool);
    size_t most = MINIMUM(MAXIMUM(threads / 2, MINIMUM(threads, 2)),
                          learner->settings->config->train.batch_size / FEWEST_LANE_EXAMPLES);
    uint32_t lanes = 1;
    while (lanes < MOST_LANES && (size_t)2 * lanes <= most)
        lanes *= 2;
    return lanes;
}

uint64_t learner_usual_table_memory(void)
{
    return machine_memory() / 4 * 3;
}

/* A row's history costs 8 bytes, which is half again for a linear model, so it is kept only where
 * eviction is to be expected, and on a GPU, whose memory is small. */
ModelOptions learner_model_options(const Learner *learner, bool is_endless)
{
    const Config *config = learner->settings->config;
    Interval life = config->table.evict_after;
    TablePolicy policy = {.max_memory = config->table.max_memory ? config->table.max_memory
                                                                 : learner_usual_table_memory(),
                          .evict_after = life.steps ? life.steps : (uint64_t)ceil(life.seconds),
                          .admit_after = (uint32_t)config->table.admit_after,
                          .by_score = config->table.evict_by == EVICT_BY_SCORE,
                          .lanes = count_lanes(learner)};
    policy.history = is_endless || config->table.max_memory || policy.evict_after ||
                     policy.by_score || !learner->devices.chosen->is_host;
    if (config->table.max_memory > machine_memory())
        log_warning("table.max_memory is more than the %" PRIu64 " MB that this process may use",
                    machine_memory() >> 20);

    ModelOptions options = {
        .is_trained = true, .policy = policy, .seed = config->job.seed, .lanes = {0, 1}};
    memcpy(options.rules, learner->optimizer.rules, sizeof options.rules);
    return options;
}

bool learner_create_model(Learner *learner, json_t *files, const ModelOptions *options,
                          Error *error)
{
    Device *device = learner->devices.chosen;
    tape_init(&learner->pass.tape, device);
    learner->model =
        model_create(learner->settings->config, files, options, &learner->devices, error);
    if (!learner->model || !optimizer_fit_model(&learner->optimizer, learner->model, error))
        return false;
    learner->pass.model = learner->model;
    learner->accumulator =
        device->allocate(device, learner->model->outputs * sizeof(MetricAccumulator), error);
    return learner->accumulator;
}

void learner_add_facts(const Learner *learner, Facts *facts)
{
    facts_add_model(facts, learner->model);
    for (Kind kind = 0; kind < KINDS; kind++)
        if (kind == KIND_DENSE || model_has_sparse_features(learner->model))
            facts_add(facts, FACET_OPTIMIZER, RULE_NAMES[learner->optimizer.rules[kind]]);
}

void learner_set_first_step(Learner *learner, uint64_t step)
{
    uint64_t last = learner->settings->config->train.max_steps;
    learner->first_step = step;
    if (last > step)
        learner->optimizer.length = last - step;
}

void learner_renew_schedule(Learner *learner)
{
    const JobSettings *settings = learner->settings;
    Optimizer *optimizer = &learner->optimizer;
    if (settings->flags.may_continue && optimizer->length && !settings->config->train.max_steps &&
        learner_step(learner) >= optimizer->origin + optimizer->length)
        optimizer->origin = learner_step(learner);
}

void learner_wait(const Learner *learner)
{
    Device *device = learner->devices.chosen;
    if (learner->accumulator)
        device->download(device, &(double){0}, learner->accumulator, sizeof(double));
}

void learner_close(Learner *learner)
{
    Device *device = learner->devices.chosen;
    feature_stats_free(&learner->feature_stats);
    dirty_rows_close(learner->dirty_rows);
    if (learner->model)
        features_free(&learner->model->collator, &learner->empty_batch);
    pass_free(&learner->pass);
    if (learner->lender && learner->model && learner->model->store == learner->lender->model->store)
        learner->model->store = NULL;
    model_destroy(learner->model);
    if (learner->accumulator)
        device->release(device, learner->accumulator);
    optimizer_free(&learner->optimizer, device);
    if (!learner->lender)
        devices_close(&learner->devices);
}

static float loss_factor(const Config *config, double count)
{
    return config->train.loss == LOSS_MEAN && count > 0 ? 1 / (float)count : 1;
}

void learner_send(Learner *learner, const BatchTotals *totals, size_t peers)
{
    const Config *config = learner->settings->config;
    uint64_t finished = learner_step(learner);
    StepDescriptor step = {.examples = totals->rows,
                           .tokens = totals->tokens,
                           .dropout_seed = random_at(random_at(config->job.seed, 'd'), finished),
                           .example_factor =
                               loss_factor(config, (double)totals->rows * (double)peers),
                           .weight_factor = loss_factor(config, totals->weight * (double)peers)};
    for (Kind kind = 0; kind < KINDS; kind++)
        step.rates[kind] = optimizer_step_rates(&learner->optimizer, kind, finished);
    pass_send_step(&learner->pass, &step);
}

bool learner_begin(Learner *learner, Features *features, BatchTotals *totals, Error *error)
{
    learner_set_clock(learner, totals->time);
    totals->is_first = learner_needs_biases(learner);
    if (!pass_begin(&learner->pass, learner->model, features, true, learner->clock, error))
        return false;
    profile_add(&learner->profile, PHASE_TABLE);
    learner_send(learner, totals, 1);
    return true;
}

void learner_update(Learner *learner)
{
    optimizer_unscale(&learner->optimizer, &learner->pass);
    optimizer_update(&learner->optimizer, &learner->pass);
}

/* The clock never runs back. One batch moves it by at most half a row's life, so that the rows that
 * are used just after a gap in the data are kept. It skips the rest of a long gap, which would
 * otherwise evict new rows at every step. The times of a global shuffle have passed no vote, so
 * there it skips nothing. */
uint64_t learner_clock_at(const Learner *learner, uint64_t clock, int64_t time)
{
    if (time < 1000)
        return clock;
    uint64_t seconds = (uint64_t)time / 1000, life = learner->model->options.policy.evict_after;
    uint64_t furthest = clock + life / 2 + 1;
    if (seconds > furthest + 2 * life && !learner->settings->config->dist.global_shuffle)
        furthest = seconds;
    return clock ? MAXIMUM(clock, MINIMUM(seconds, furthest)) : seconds;
}

void learner_set_clock(Learner *learner, int64_t time)
{
    if (!learner->settings->ages_by_time) {
        learner->clock = learner_step(learner) + 1;
        return;
    }
    if (time < 1000)
        log_once("table.evict_after is a span of time, but some examples have no time");
    uint64_t before = learner->clock;
    learner->clock = learner_clock_at(learner, before, time);
    if (!before && learner->clock)
        model_restamp_tables(learner->model, learner->clock);
}

bool learner_needs_biases(const Learner *learner)
{
    const Parameter *bias = model_first_output_bias(learner->model);
    return learner_step(learner) == 0 && bias && !bias->is_frozen;
}

/* Without these biases, every id's weight would first have to learn how rare the label is. */
void learner_set_biases(const Learner *learner, const BatchTotals *totals)
{
    const Model *model = learner->model;
    double rows = (double)totals->rows;
    for (size_t i = 0; i < model->outputs; i++) {
        const Parameter *bias = model->output_biases[i];
        double seen = totals->weight > 0 ? totals->clicks[i] / totals->weight : 0.5;
        double rate = (seen * rows + 0.5) / (rows + 1);
        float logit = (float)log(rate / (1 - rate));
        if (bias && !bias->is_frozen)
            model->device->upload(model->device, bias->value, &logit, sizeof logit);
    }
}

Features *learner_empty_batch(Learner *learner)
{
    return model_collate_nothing(learner->model, &learner->empty_batch);
}

void learner_count_rows(const Learner *learner, Counters *counters)
{
    for (Group group = 0; group < GROUPS; group++) {
        Table *table = learner->model->embeddings[group].table;
        if (!table)
            continue;
        counters->ids += table->count;
        counters->bytes += table_bytes(table);
        counters->evicted_by_age += table->evicted_by_age;
        counters->evicted_at_limit += table->evicted_at_limit;
        pthread_mutex_lock(&table->lock);
        counters->changed += learner->dirty_rows[group].changed_count;
        counters->removed += learner->dirty_rows[group].removed.size / sizeof(uint64_t);
        pthread_mutex_unlock(&table->lock);
    }
}

json_t *learner_describe_output(const Learner *learner, size_t output)
{
    const TrainingTask *task = learner->settings->task;
    Metrics metrics = metrics_of_accumulator(&learner->state->totals[output], NULL);
    return task->output_metrics ? task->output_metrics(learner->model, output, metrics)
                                : task->running_metrics(metrics);
}
