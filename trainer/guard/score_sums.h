/* The sums of a model's scores that the detector takes. They come from the job's metrics while it
 * trains, and from scoring the batches while it passes over them. */
#pragma once

#include "trainer/guard/detector.h"
#include "trainer/model/pass.h"
#include "trainer/model/predictor.h"

ScoreSums score_sums_of(const MetricAccumulator *accumulator);
ScoreSums score_sums_subtract(ScoreSums sums, ScoreSums earlier);

/* For an accumulator on the device. It copies no histogram. */
ScoreSums score_sums_download(Device *device, const MetricAccumulator *accumulator);

/* Set the first two members, and zero the rest. */
typedef struct BatchScorer {
    Model *model;
    Pass *pass;
    Predictor *predictor;
    Predictions predictions;
} BatchScorer;

/* Scores the examples, and adds to the sums of each label. */
bool batch_scorer_add(BatchScorer *scorer, const Examples *examples, ScoreSums *sums, Error *error);
void batch_scorer_free(BatchScorer *scorer);
