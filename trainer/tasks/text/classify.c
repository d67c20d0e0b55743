/* The training half of the task classify. */
#include "trainer/model/text/classify.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/class_metrics.h"
#include "trainer/tasks/text/classify_guess.h"
#include "trainer/tasks/text/classify_labels.h"
#include "trainer/tasks/text/convert.h"
#include "trainer/tasks/text/inspect.h"
#include "trainer/tasks/text/training.h"

#include <stdlib.h>
#include <string.h>

static const MetricName METRICS[] = {TEXT_METRIC_NAMES, {"f1", "f1", "F1", 2}, {0}};

static json_t *model_files(const Config *config, const ModelDir *resumed, const char *folder,
                           Error *error)
{
    ModelInit init = {.has_classes = true,
                      .learn_tokenizer = model_init_learn_wordpiece,
                      .adjust = classify_choose_labels};
    return model_init_files(&init, config, resumed, folder, error);
}

typedef struct ClassEvaluator {
    Evaluator base;
    const ClassPredictor *predictor;
    ClassCounts counts[];
} ClassEvaluator;

static bool count_classes(Evaluator *base, const Examples *records, const Predictions *predictions,
                          Error *error)
{
    (void)predictions, (void)error;
    ClassEvaluator *self = (ClassEvaluator *)base;
    for (size_t i = 0; i < records->count; i++) {
        size_t label = (size_t)records->text.examples[i].label, best = self->predictor->classes[i];
        float weight = records->contexts[i].weight;
        self->counts[label].actual += weight;
        self->counts[best].predicted += weight;
        if (best == label)
            self->counts[best].correct += weight;
    }
    return true;
}

/* With two classes, F1 is that of the second class. With more, it is the mean over those that
 * occur. */
static json_t *measure(Evaluator *base, Error *error)
{
    (void)error;
    const ClassEvaluator *self = (ClassEvaluator *)base;
    size_t classes = self->predictor->base.codec.labels.count;
    double all = 0, correct = 0, f1 = 0, counted = 0;
    for (size_t i = 0; i < classes; i++) {
        ClassCounts counts = self->counts[i];
        all += counts.actual;
        correct += counts.correct;
        if ((i || classes > 2) && counts.actual + counts.predicted > 0) {
            f1 += 2 * counts.correct / (counts.actual + counts.predicted);
            counted++;
        }
    }
    return json_pack("{so so so}", "loss",
                     json_measure(text_predictor_loss(&self->predictor->base)), "accuracy",
                     json_measure(correct / all), "f1", json_measure(100 * f1 / counted));
}

static void close_evaluator(Evaluator *base)
{
    free(base);
}

static Evaluator *open_evaluator(const EvaluatorOptions *options, Error *error)
{
    if (text_model(options->model)->shape.problem == PROBLEM_MULTI_LABEL)
        return error_usage(error, "`eval` cannot measure a multi-label model; `predict` scores it"),
               NULL;
    const ClassPredictor *predictor = (const ClassPredictor *)options->predictor;
    size_t classes = predictor->base.codec.labels.count;
    ClassEvaluator *self = memory_allocate(1, sizeof *self + classes * sizeof(ClassCounts));
    self->base = (Evaluator){count_classes, measure, close_evaluator};
    self->predictor = predictor;
    return &self->base;
}

static void describe_label(const TextCodec *codec, const Examples *windows, size_t row,
                           json_t *window)
{
    const TextExample *example = &windows->text.examples[row];
    json_object_set_new(window, "label", json_text(codec->labels.items[example->label]));
}

static bool inspect(const Config *config, uint64_t count, Printing *print, Error *error)
{
    return text_inspect(config, count, describe_label, print, error);
}

const TrainingTask training_classify = {TEXT_TRAINING_MEMBERS,
                                        .optimizer_hints = text_optimizer_hints,
                                        .model_files = model_files,
                                        .review = text_review,
                                        .metric_names = METRICS,
                                        .dev_metric = "f1",
                                        .best_metric = "accuracy",
                                        .open_evaluator = open_evaluator,
                                        .recognises = classify_recognises,
                                        .guess = classify_guess,
                                        .inspect = inspect,
                                        .convert = text_convert};
