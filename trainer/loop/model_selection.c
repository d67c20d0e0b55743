#include "trainer/loop/model_selection.h"

#include "pipeline/base/log.h"
#include "trainer/loop/best_metric.h"
#include "trainer/loop/weight_average.h"

#include <inttypes.h>
#include <math.h>

/* A restart may change the metric, or the rule for ties. The best step's score is then taken from
 * its evaluation in metrics.jsonl. */
static void restate_best_score(BestCheckpoint *best, const JobSettings *settings, const json_t *dev)
{
    if (best->retention.model && best->metric != best_metric_hash(settings)) {
        double merit = best_metric_merit(settings, dev);
        best->score.value = isnan(merit) ? -INFINITY : merit;
        best->metric = best_metric_hash(settings);
        best->stale = 0;
        log_info("from here on the best checkpoint is picked by %s, starting from step %" PRIu64,
                 best_metric_name(settings), best->retention.model);
    }
    if (settings->config->train.ties == TIES_FIRST)
        best->score.loss = NAN;
    else if (isnan(best->score.loss))
        best->score.loss = metric_value(dev, "loss");
}

void model_selection_open(ModelSelection *selection, Job *job, History *history)
{
    *selection = (ModelSelection){
        job,
        {&job->learner, &job->snapshots, &job->metrics, history, job->coordinator, NULL, 0},
        NULL};
    restate_best_score(&job->state.best, &job->settings, history->best_dev);
}

void model_selection_close(ModelSelection *selection)
{
    validation_close(&selection->validation);
    json_decref(selection->last_dev);
}

/* The score is NaN if there is no dev set. So is its loss, if that is not to break ties. */
static bool measure_dev(ModelSelection *selection, DevScore *score, Error *error)
{
    json_decref(selection->last_dev);
    selection->last_dev = json_object();
    bool measured =
        validation_run(&selection->validation, HELD_OUT_DEV, selection->last_dev, error);
    const json_t *dev = json_object_get(selection->last_dev, "dev");
    score->value = best_metric_merit(&selection->job->settings, dev);
    score->loss =
        selection->job->settings.config->train.ties == TIES_LOSS ? metric_value(dev, "loss") : NAN;
    return measured;
}

bool model_selection_evaluate(ModelSelection *selection, Error *error)
{
    TrainState *state = &selection->job->state;
    BestCheckpoint *best = &state->best;
    if (!selection->job->settings.keeps_best)
        return validation_run(&selection->validation, HELD_OUT_DEV, NULL, error);
    DevScore score = {NAN, NAN};
    best->owes_evaluation = true;
    if (best->evaluated != state->step && !measure_dev(selection, &score, error))
        return false;
    best->owes_evaluation = false;
    if (!isnan(score.value)) {
        best->metric = best_metric_hash(&selection->job->settings);
        state->must_save |= best_checkpoint_record(
            best, state->step, best_metric_name(&selection->job->settings), score);
        state->unsaved = true;
    }
    return true;
}

/* model/ becomes the mean of the last epochs if that is no worse on dev, and otherwise
 * stays the best checkpoint. Sets dev in `results`, if it is known how that model does there. */
static bool choose_final_model(ModelSelection *selection, json_t *results, Error *error)
{
    Job *job = selection->job;
    Model *model = job->learner.model;
    const TrainState *state = &job->state;
    const Retention *retention = &state->best.retention;
    size_t averaged = 0, epochs = job->settings.averaged_epochs;
    if (epochs > 1 &&
        !weight_average(model, &job->output, retention, state->step, epochs, &averaged, error))
        return false;
    if (averaged > 1) {
        DevScore score;
        selection->validation.coordinator = NULL;
        if (!measure_dev(selection, &score, error))
            return false;
        if (!retention->model || !dev_score_beats(state->best.score, score)) {
            log_info("the model is the mean of %zu final epochs' weights", averaged);
            json_object_update(results, selection->last_dev);
            return weight_average_save(model, &job->output,
                                       snapshots_describe_model(&job->snapshots), averaged, error);
        }
    } else if (retention->model == state->step) {
        json_object_update(results, selection->last_dev);
    }
    uint64_t step;
    if (!validation_use_final(&selection->validation, &step, error))
        return false;
    if (retention->model && !(state->guard.passes_over && step == state->step))
        log_info("the model is that of step %" PRIu64 ", which was the best on dev", step);
    return true;
}

bool model_selection_finish(ModelSelection *selection, json_t *results, Error *error)
{
    if (selection->job->settings.keeps_best && selection->job->state.step &&
        !choose_final_model(selection, results, error))
        return false;
    if (!json_object_get(results, "dev") &&
        !validation_run(&selection->validation, HELD_OUT_DEV, results, error))
        return false;
    return validation_run(&selection->validation, HELD_OUT_TEST, results, error);
}
