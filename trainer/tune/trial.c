#include "trainer/tune/trial.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "trainer/loop/step.h"
#include "trainer/tasks/loading.h"
#include "trainer/tune/cache_batcher.h"

#include <math.h>
#include <stdlib.h>

struct Trial {
    Config config; /* a shallow copy */
    JobSettings settings;
    TrainState state;
    Learner learner;
    Stepper *stepper;

    const DataCache *cache; /* NULL until it has started */
    CacheBatcher batcher;
    Features features;
};

Trial *trial_open(const Config *config, uint64_t table_bytes, Error *error)
{
    Trial *trial = memory_allocate(1, sizeof *trial);
    trial->config = *config;
    trial->config.job.threads = 1;
    trial->config.eval.by = NULL;
    trial->config.eval.importance = false;
    trial->settings = job_settings(&trial->config, (JobFlags){0});
    Learner *learner = &trial->learner;
    learner->settings = &trial->settings;
    learner->state = &trial->state;
    trial->stepper = stepper_create(learner, &trial->state, NULL, NULL, true);
    if (learner_open(learner, NO_GPU, error)) {
        ModelOptions options = learner_model_options(learner, false);
        options.policy.max_memory = MINIMUM(options.policy.max_memory, table_bytes);
        if (learner_create_model(learner, NULL, &options, error))
            return trial;
    }
    trial_close(trial);
    return NULL;
}

void trial_close(Trial *trial)
{
    if (!trial)
        return;
    if (trial->cache) {
        cache_batcher_free(&trial->batcher);
        features_free(&trial->learner.model->collator, &trial->features);
    }
    stepper_destroy(trial->stepper);
    learner_close(&trial->learner);
    free(trial);
}

Model *trial_model(Trial *trial)
{
    return trial->learner.model;
}

/* Shows the model the first batches, as a job does before it trains them. */
static void show_preview(const Trial *trial, Viewer viewer)
{
    const Schema *schema = &trial->learner.model->schema;
    Preview preview;
    CacheBatcher batcher;
    Examples first;
    preview_init(&preview, viewer, schema, trial->config.train.batch_size);
    cache_batcher_init(&batcher, trial->cache, &trial->config, schema);
    examples_init(&first, schema);
    const Batch *batch;
    do {
        batch = cache_batcher_next(&batcher);
        examples_append(&first, &batch->examples, 0, batch->examples.count);
    } while (!preview_count(&preview, batch) && !batch->ends_epoch);
    if (first.count)
        viewer.show(viewer.context, &first);
    examples_free(&first);
    cache_batcher_free(&batcher);
}

bool trial_start(Trial *trial, const DataCache *cache, Error *error)
{
    Learner *learner = &trial->learner;
    const TrainingTask *task = trial->settings.task;
    trial->cache = cache;
    cache_batcher_init(&trial->batcher, cache, &trial->config, &learner->model->schema);
    if (task->initialise && !task->initialise(learner->model, &learner->devices, error))
        return false;
    if (task->preview && task->needs_preview(learner->model))
        show_preview(trial, (Viewer){task->preview, learner->model});
    return true;
}

TrialStop trial_train(Trial *trial, double epochs, double deadline, Error *error)
{
    uint64_t last_step = trial->config.train.max_steps;
    bool needs_end = epochs == floor(epochs);
    while (needs_end ? (double)trial->batcher.epoch < epochs
                     : cache_batcher_epochs(&trial->batcher) < epochs) {
        if (signals_received() || clock_seconds() > deadline)
            return TRIAL_INTERRUPTED;
        const Examples *examples = &cache_batcher_next(&trial->batcher)->examples;
        if (!examples->count)
            continue;
        features_collate(&trial->learner.model->collator, examples, &trial->features);
        if (!step_learn(trial->stepper, &trial->features, error))
            return TRIAL_FAILED;
        if (trial->state.step == last_step)
            return TRIAL_AT_LAST_STEP;
    }
    return TRIAL_REACHED;
}

static bool score_dev(Trial *trial, Predictor *predictor, Evaluator *evaluator, Error *error)
{
    const Model *model = trial->learner.model;
    const Examples *dev = &trial->cache->dev;
    Predictions predictions = {0};
    Examples batch;
    examples_init(&batch, &model->schema);
    bool scored = true;
    for (size_t first = 0; scored && first < dev->count; first += SCORING_BATCH) {
        batch.count = 0;
        examples_append(&batch, dev, first, MINIMUM(dev->count - first, SCORING_BATCH));
        predictions_reset(&predictions, model);
        scored = predictor->predict(predictor, &batch, NULL, &predictions, error) &&
                 evaluator->add(evaluator, &batch, &predictions, error);
        predictor->position += batch.count;
    }
    examples_free(&batch);
    predictions_free(&predictions);
    return scored;
}

json_t *trial_evaluate(Trial *trial, Error *error)
{
    Model *model = trial->learner.model;
    Predictor *predictor = model->task->open_predictor(model, &trial->learner.pass, error);
    if (!predictor)
        return NULL;
    Decoding decoding = model_decoding(model);
    Evaluator *evaluator = trial->settings.task->open_evaluator(
        &(EvaluatorOptions){model, predictor, &decoding, NULL, false}, error);
    json_t *metrics = NULL;
    if (evaluator && score_dev(trial, predictor, evaluator, error))
        metrics = evaluator->finish(evaluator, error);
    if (evaluator)
        evaluator->close(evaluator);
    predictor_close(predictor);
    return metrics;
}
