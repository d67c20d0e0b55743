#include "trainer/guard/score_sums.h"

#include <math.h>

ScoreSums score_sums_of(const MetricAccumulator *accumulator)
{
    return (ScoreSums){accumulator->weight, accumulator->loss, accumulator->predicted,
                       accumulator->actual};
}

ScoreSums score_sums_subtract(ScoreSums sums, ScoreSums earlier)
{
    return (ScoreSums){sums.weight - earlier.weight, sums.loss - earlier.loss,
                       sums.predicted - earlier.predicted, sums.actual - earlier.actual};
}

ScoreSums score_sums_download(Device *device, const MetricAccumulator *accumulator)
{
    enum { WEIGHT, LOSS, CORRECT, PREDICTED, ACTUAL, SUMS };
    _Static_assert(offsetof(MetricAccumulator, actual) == ACTUAL * sizeof(double), "in this order");
    double sums[SUMS] = {0};
    device->download(device, sums, accumulator, sizeof sums);
    return (ScoreSums){sums[WEIGHT], sums[LOSS], sums[PREDICTED], sums[ACTUAL]};
}

static double log_loss(double label, double probability)
{
    static const double SMALLEST = 1e-7;
    return -label * log(fmax(probability, SMALLEST)) -
           (1 - label) * log(fmax(1 - probability, SMALLEST));
}

bool batch_scorer_add(BatchScorer *scorer, const Examples *examples, ScoreSums *sums, Error *error)
{
    Model *model = scorer->model;
    if (!scorer->predictor &&
        !(scorer->predictor = model->task->open_predictor(model, scorer->pass, error)))
        return false;
    predictions_reset(&scorer->predictions, model);
    if (!scorer->predictor->predict(scorer->predictor, examples, NULL, &scorer->predictions, error))
        return false;
    for (size_t i = 0; i < examples->count * model->outputs; i++) {
        size_t output = i % model->outputs;
        bool is_target = schema_is_target(&model->schema, output);
        double weight = examples->contexts[i / model->outputs].weight;
        double label = examples->labels[i], predicted = scorer->predictions.probabilities[i];
        if (isnan(label))
            continue;
        label = is_target ? label : fmin(label, 1);
        double loss =
            is_target ? (label - predicted) * (label - predicted) : log_loss(label, predicted);
        sums[output].weight += weight;
        sums[output].loss += weight * loss;
        sums[output].predicted += weight * predicted;
        sums[output].actual += weight * label;
    }
    return true;
}

void batch_scorer_free(BatchScorer *scorer)
{
    predictor_close(scorer->predictor);
    predictions_free(&scorer->predictions);
}
