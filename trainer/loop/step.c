#include "trainer/loop/step.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/checkpoint/publisher.h"
#include "trainer/model/text/text.h"

#include <math.h>

/* How long to wait for a batch before looking round; and while rows are on their way to a file. */
static const double IDLE_PATIENCE = 0.02, BUSY_PATIENCE = 0.0005;

/* With gradients, weights and longer batches to come. */
static const double USUAL_OVER_LEAST = 4;

static float share_of_click(float label)
{
    return label > 0 ? MINIMUM(label, 1) : 0;
}

Round round_of(const Model *model, const Features *features)
{
    Round round = {.rows = features->rows,
                   .fingerprint = features->fingerprint,
                   .time = features->time,
                   .weight = features->weight,
                   .tokens = features->tokens};
    for (size_t i = 0; features->staging && features->labels && i < features->rows; i++) {
        for (size_t label = 0; label < model->schema.labels; label++)
            round.clicks[label] +=
                features->weights[i] * share_of_click(features->labels[label * features->rows + i]);
        round.weight += features->weights[i];
    }
    return round;
}

/* The data's time never runs back, and one batch moves it by at most half a row's life, so that a
 * date in the far future cannot empty the table. */
void step_set_clock(Job *job, int64_t time)
{
    if (!job_ages_by_time(job)) {
        job->clock = job->step + 1;
    } else if (time < 1000) {
        log_once("table.evict_after is a span of time, but some examples have no time");
    } else if (job->clock) {
        uint64_t furthest = job->clock + job->model->training.policy.evict_after / 2 + 1;
        job->clock = MAXIMUM(job->clock, MINIMUM((uint64_t)time / 1000, furthest));
    } else {
        job->clock = (uint64_t)time / 1000;
        for (Group group = 0; group < GROUPS; group++)
            if (job->model->embeddings[group].table)
                table_restamp(job->model->embeddings[group].table, job->clock);
    }
}

bool step_sets_bias(const Job *job)
{
    const Parameter *bias = job->model->towers->output_bias;
    return job->step == 0 && bias && !bias->is_frozen;
}

/* Otherwise every id's weight would first have to learn how rare clicks are. */
void step_set_bias(const Job *job, const Round *round)
{
    double rows = (double)round->rows;
    for (size_t i = 0; i < job->model->schema.labels; i++) {
        const Parameter *bias = job->model->towers[i].output_bias;
        double rate = ((round->weight > 0 ? round->clicks[i] / round->weight : 0.5) * rows + 0.5) /
                      (rows + 1);
        if (!bias->is_frozen)
            job->devices.chosen->upload(job->devices.chosen, bias->value,
                                        &(float){(float)log(rate / (1 - rate))}, sizeof(float));
    }
}

bool step_begin_alone(Job *job, Features *features, Round *round, Error *error)
{
    step_set_clock(job, round->time);
    round->is_first = step_sets_bias(job);
    if (!pass_begin(&job->pass, job->model, features, true, job->clock, error))
        return false;
    job_spend(job, PHASE_TABLE);
    pass_send(&job->pass);
    return true;
}

static float scale_for(const Job *job, double count)
{
    return job->config->train.loss == LOSS_MEAN && count > 0
               ? 1 / (float)(count * (double)(job->strategy ? job->strategy->peers : 1))
               : 1;
}

static void learn_clicks(Job *job, const Round *round)
{
    Logistic loss = {.scale = scale_for(job, (double)round->rows),
                     .loss_scale = job->optimizer.loss_scale,
                     .accumulator = job->accumulator,
                     .kept =
                         job->config->data.negatives < 1 ? (float)job->config->data.negatives : 0};

    /* The first batch is scored before its labels set the bias. */
    if (round->is_first && job->model->towers->output_bias) {
        pass_run(&job->pass, false, loss);
        step_set_bias(job, round);
        loss.accumulator = NULL;
    }
    pass_run(&job->pass, true, loss);
}

static void learn_texts(Job *job, const Round *round)
{
    Softmax loss = {.smoothing = (float)job->config->train.smoothing,
                    .scale = scale_for(job, round->weight),
                    .loss_scale = job->optimizer.loss_scale,
                    .accumulator = job->accumulator};
    text_run(&job->pass, (TextRun){loss, true, job->pass.seed, job->model->text->memory});
}

/* A CPU's memory is promised and only later found wanting, and the process is then killed without a
 * word. So the least that a text's pass keeps is worked out first, for each batch that is the
 * largest yet. */
static bool check_texts_fit(Job *job, const Features *features, Error *error)
{
    const __typeof__(job->config->train) *train = &job->config->train;
    size_t tokens = features->tokens / MAXIMUM(features->piece_count, 1);
    Device *device = job->devices.chosen;
    if (!job->model->text || !device->is_host || tokens <= job->most_tokens)
        return true;
    job->most_tokens = tokens;
    const ModelConfig *shape = &job->model->text->shape;
    size_t layer = 6 * shape->width + shape->feed_forward;
    size_t floats = train->recompute || train->freeze.count ? layer : shape->layers * layer;
    double needed = (double)tokens * (double)floats * sizeof(float),
           there = (double)device->memory_available(device);
    if (needed <= there)
        return true;
    error_usage(error, "a batch of %zu tokens needs over %.0f MB, and there are %.0f",
                features->tokens, needed / 1e6, there / 1e6);
    double size = (double)(train->batch_tokens ? train->batch_tokens : train->batch_size);
    return error_hint(error, "Lower train.%s to about %.0f, or keep it and raise train.accumulate.",
                      train->batch_tokens ? "batch_tokens" : "batch_size",
                      ceil(size * there / needed / USUAL_OVER_LEAST));
}

bool step_learn(Job *job, Features *features, Error *error)
{
    Pass *pass = &job->pass;
    Strategy *strategy = job->strategy;
    Round round = round_of(job->model, features);
    if (!check_texts_fit(job, features, error))
        return false;
    if (strategy ? !strategy->begin(strategy, features, &round, error)
                 : !step_begin_alone(job, features, &round, error))
        return false;
    if (!round.rows)
        return true;
    pass->seed = random_at(random_at(job->config->job.seed, 'd'), job->step);
    (job->model->text ? learn_texts : learn_clicks)(job, &round);
    if (!pass_is_healthy(pass, error) || (strategy && !strategy->update(strategy, error)))
        return false;
    if (!strategy) {
        optimizer_unscale(&job->optimizer, pass);
        optimizer_update(&job->optimizer, pass, job->step);
    }
    job_spend(job, PHASE_ARITHMETIC);
    feature_stats_count(&job->stats, pass);
    job->step++;
    job->examples += round.rows;
    job->tokens += round.tokens;
    job->unsaved = true;
    return true;
}

/* Where a partition starts may depend on the moment, as with kafka.start = end, so that is saved
 * at once. Otherwise a restart would choose again, and lose what came in between. */
static bool opens_partition(const Batch *batch)
{
    for (size_t i = 0; i < batch->advance.move_count; i++) {
        const PartitionState *mark = batch->advance.moves[i].mark;
        if (mark && !mark->cursors[TRAINED].started && mark->available != NOTHING_AVAILABLE)
            return true;
    }
    return false;
}

void step_advance(Job *job, const Batch *batch)
{
    job->must_save |= opens_partition(batch);
    loader_advance(job->loader, batch);
    job->unsaved = true;
    job->is_unfinished = batch->is_unfinished;
    if (batch->ends_epoch && job->model->text)
        best_checkpoint_end_epoch(job);
    job->epoch = batch->epoch;
    job->progress = batch->progress;
    double planned =
        (double)(job->step - job->optimizer.origin) / (double)MAXIMUM(job->optimizer.length, 1);
    if (job->model->text) /* whose reader may be a whole epoch ahead */
        job->progress = job->optimizer.length ? fmin(planned, 1) : NAN;
    else if (job->optimizer.length)
        job->progress = fmax(job->progress, planned);
}

Next step_fetch(Job *job, bool patient, Batch **batch, Error *error)
{
    double asked = job_spend(job, PHASE_UPKEEP);
    bool busy = job->saving || publisher_is_busy(job->publisher);
    Next next = loader_next(job->loader, asked + (busy || !patient ? BUSY_PATIENCE : IDLE_PATIENCE),
                            batch, error);
    job_spend(job, PHASE_READING);

    /* Without a step to stage, nothing else says that the device is done with the batch before. */
    if (next == NEXT_BATCH && !(*batch)->examples.count)
        job->devices.chosen->download(job->devices.chosen, &(double){0}, job->accumulator,
                                      sizeof(double));
    return next;
}

StopReason step_take(Job *job, Error *error)
{
    Batch *batch;
    Next next = step_fetch(job, true, &batch, error);
    if (next != NEXT_BATCH)
        return next == NEXT_IDLE  ? STOP_REASON_NONE
               : next == NEXT_END ? STOP_REASON_DONE
                                  : STOP_REASON_BAD_INPUT;
    if (batch->examples.count && !step_learn(job, batch->features, error))
        return STOP_REASON_BROKEN;
    step_advance(job, batch);
    return !batch->rejects.size ||
                   jsonl_log_append(&job->rejects, batch->rejects.data, batch->rejects.size, error)
               ? STOP_REASON_NONE
               : STOP_REASON_BROKEN;
}
