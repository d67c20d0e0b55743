#include "trainer/tasks/text/classify_metrics.h"

#include "pipeline/base/memory.h"
#include "readers/text/classify_targets.h"
#include "trainer/model/text/classify.h"
#include "trainer/tasks/class_metrics.h"
#include "trainer/tasks/correlation.h"
#include "trainer/tasks/text/classify_ranking.h"

#include <math.h>
#include <stdlib.h>

static void expand_targets(const TextCodec *codec, const Examples *records, size_t record,
                           float *targets)
{
    Slice note;
    note.size = examples_note(records, record, &note.text);
    classify_expand_targets(codec, note, records->text.examples[record].label, targets);
}

static json_t *begin_result(const ClassPredictor *predictor)
{
    return json_pack("{so}", "loss", json_measure(text_predictor_loss(&predictor->base)));
}

typedef struct ClassEvaluator {
    Evaluator base;
    const ClassPredictor *predictor;
    ClassCounts *counts;
    double *confusion; /* or NULL */
    float *targets;    /* of one record */

    /* The weight of all records, of their right decisions, and of those that are wholly right. */
    double weight, right, exact;
} ClassEvaluator;

static void count_class(ClassEvaluator *self, size_t actual, const double *results, double weight)
{
    size_t classes = self->predictor->base.codec.labels.count;
    size_t predicted = classify_likeliest(results, classes);
    self->counts[actual].actual += weight;
    self->counts[predicted].predicted += weight;
    if (predicted == actual) {
        self->counts[actual].correct += weight;
        self->right += weight;
    }
    if (self->confusion)
        self->confusion[actual * classes + predicted] += weight;
}

static void count_labels(ClassEvaluator *self, const double *results, double weight)
{
    size_t labels = self->predictor->base.codec.labels.count, right = 0;
    for (size_t i = 0; i < labels; i++) {
        bool is_actual = self->targets[i] > LABEL_THRESHOLD,
             is_predicted = results[i] > LABEL_THRESHOLD;
        self->counts[i].actual += weight * is_actual;
        self->counts[i].predicted += weight * is_predicted;
        self->counts[i].correct += weight * (is_actual && is_predicted);
        right += is_actual == is_predicted;
    }
    self->right += weight * (double)right / (double)labels;
    self->exact += weight * (right == labels);
}

static bool add_classes(Evaluator *base, const Examples *records, const Predictions *predictions,
                        Error *error)
{
    (void)predictions, (void)error;
    ClassEvaluator *self = (ClassEvaluator *)base;
    const TextCodec *codec = &self->predictor->base.codec;
    for (size_t i = 0; i < records->count; i++) {
        const double *results = self->predictor->results + i * codec->labels.count;
        double weight = records->contexts[i].weight;
        self->weight += weight;
        if (codec->objective == OBJECTIVE_SINGLE_LABEL) {
            count_class(self, (size_t)records->text.examples[i].label, results, weight);
        } else {
            expand_targets(codec, records, i, self->targets);
            count_labels(self, results, weight);
        }
    }
    return true;
}

/* `f1` is that of the second of two classes, the macro F1 of more, and the micro F1 of labels. */
static double main_f1(const ClassEvaluator *self, const json_t *averages)
{
    const TextCodec *codec = &self->predictor->base.codec;
    if (codec->objective == OBJECTIVE_MULTI_LABEL)
        return metric_value(averages, "micro_f1");
    if (codec->labels.count > 2)
        return self->weight > 0 ? metric_value(averages, "macro_f1") : NAN;
    ClassCounts second = self->counts[1];
    return second.actual + second.predicted > 0 ? class_f1(second) : NAN;
}

static json_t *measure_classes(Evaluator *base, Error *error)
{
    const ClassEvaluator *self = (ClassEvaluator *)base;
    const TextCodec *codec = &self->predictor->base.codec;
    double labelled = 0;
    for (size_t i = 0; i < codec->labels.count; i++)
        labelled += self->counts[i].actual;
    if (self->weight > 0 && labelled == 0) {
        error_set(error, "no record has any label, so there is nothing to measure");
        error_hint(error, "Do the records name their labels as the training data do?");
        return NULL;
    }
    json_t *result = begin_result(self->predictor), *by_class = json_object();
    class_metrics_add(by_class, &codec->labels, self->counts);
    json_object_set_new(result, "accuracy", json_measure(self->right / self->weight));
    json_object_set_new(result, "f1", json_measure(main_f1(self, by_class)));
    if (codec->objective == OBJECTIVE_MULTI_LABEL)
        json_object_set_new(result, "exact_match", json_measure(100 * self->exact / self->weight));
    json_object_update_new(result, by_class);
    if (self->confusion)
        confusion_add(result, &codec->labels, self->confusion);
    return result;
}

static void close_classes(Evaluator *base)
{
    ClassEvaluator *self = (ClassEvaluator *)base;
    free(self->counts);
    free(self->confusion);
    free(self->targets);
    free(self);
}

Evaluator *classify_open_class_evaluator(const EvaluatorOptions *options, Error *error)
{
    (void)error;
    ClassEvaluator *self = memory_allocate(1, sizeof *self);
    self->base = (Evaluator){add_classes, measure_classes, close_classes};
    self->predictor = (const ClassPredictor *)options->predictor;
    const TextCodec *codec = &self->predictor->base.codec;
    size_t classes = codec->labels.count;
    self->counts = memory_allocate(classes, sizeof *self->counts);
    self->targets = memory_allocate(classes, sizeof *self->targets);
    if (codec->objective == OBJECTIVE_SINGLE_LABEL && classes <= MOST_CONFUSED_CLASSES)
        self->confusion = memory_allocate(classes * classes, sizeof *self->confusion);
    return &self->base;
}

typedef struct ScoreEvaluator {
    Evaluator base;
    const ClassPredictor *predictor;
    float *targets;       /* of one record */
    Correlation *outputs; /* every score of each output, with its target */
    Candidates candidates;
} ScoreEvaluator;

static bool add_scores(Evaluator *base, const Examples *records, const Predictions *predictions,
                       Error *error)
{
    (void)predictions, (void)error;
    ScoreEvaluator *self = (ScoreEvaluator *)base;
    const TextCodec *codec = &self->predictor->base.codec;
    for (size_t i = 0; i < records->count; i++) {
        const double *scores = self->predictor->results + i * codec->labels.count;
        expand_targets(codec, records, i, self->targets);
        for (size_t output = 0; output < codec->labels.count; output++)
            correlation_add(&self->outputs[output], (float)scores[output], self->targets[output],
                            records->contexts[i].weight);
        if (codec->objective == OBJECTIVE_RERANKER)
            classify_add_candidate(&self->candidates, records, i, (float)*scores, *self->targets);
    }
    return true;
}

typedef struct ScoreMeans {
    double squared_error, absolute_error, accuracy, pearson, spearman;
} ScoreMeans;

static ScoreMeans means_of(const Correlation *output)
{
    double weight = 0, squared = 0, absolute = 0, right = 0;
    for (size_t i = 0; i < output->count; i++) {
        ScorePair pair = output->pairs[i];
        double difference = (double)pair.predicted - pair.actual;
        weight += pair.weight;
        squared += pair.weight * difference * difference;
        absolute += pair.weight * fabs(difference);
        right += (double)pair.weight * ((pair.predicted > 0) == (pair.actual > LABEL_THRESHOLD));
    }
    return (ScoreMeans){squared / weight, absolute / weight, right / weight,
                        correlation_pearson(output), correlation_spearman(output)};
}

static json_t *describe_regression(ScoreMeans means)
{
    return json_pack("{so so so so}", "rmse", json_measure(sqrt(means.squared_error)), "mae",
                     json_measure(means.absolute_error), "pearson", json_measure(means.pearson),
                     "spearman", json_measure(means.spearman));
}

/* With several outputs, the metrics are their means, and `outputs` has each one's. */
static void measure_regression(const ScoreEvaluator *self, json_t *result)
{
    const Strings *names = &self->predictor->base.codec.labels;
    json_t *outputs = json_object();
    ScoreMeans all = {0};
    double count = (double)names->count;
    for (size_t i = 0; i < names->count; i++) {
        ScoreMeans means = means_of(&self->outputs[i]);
        json_object_set_new(outputs, names->items[i], describe_regression(means));
        all.squared_error += means.squared_error / count;
        all.absolute_error += means.absolute_error / count;
        all.pearson += means.pearson / count;
        all.spearman += means.spearman / count;
    }
    json_object_update_new(result, describe_regression(all));
    if (names->count > 1)
        json_object_set(result, "outputs", outputs);
    json_decref(outputs);
}

static json_t *measure_scores(Evaluator *base, Error *error)
{
    (void)error;
    ScoreEvaluator *self = (ScoreEvaluator *)base;
    json_t *result = begin_result(self->predictor);
    if (self->predictor->base.codec.objective == OBJECTIVE_REGRESSION) {
        measure_regression(self, result);
        return result;
    }
    ScoreMeans means = means_of(self->outputs);
    json_object_update_new(result, json_pack("{so so so}", "accuracy", json_measure(means.accuracy),
                                             "pearson", json_measure(means.pearson), "spearman",
                                             json_measure(means.spearman)));
    classify_measure_ranking(&self->candidates, result);
    return result;
}

static void close_scores(Evaluator *base)
{
    ScoreEvaluator *self = (ScoreEvaluator *)base;
    for (size_t i = 0; i < self->predictor->base.codec.labels.count; i++)
        correlation_free(&self->outputs[i]);
    free(self->outputs);
    free(self->targets);
    free(self->candidates.items);
    free(self);
}

Evaluator *classify_open_score_evaluator(const EvaluatorOptions *options, Error *error)
{
    (void)error;
    ScoreEvaluator *self = memory_allocate(1, sizeof *self);
    self->base = (Evaluator){add_scores, measure_scores, close_scores};
    self->predictor = (const ClassPredictor *)options->predictor;
    size_t outputs = self->predictor->base.codec.labels.count;
    self->targets = memory_allocate(outputs, sizeof *self->targets);
    self->outputs = memory_allocate(outputs, sizeof *self->outputs);
    return &self->base;
}
