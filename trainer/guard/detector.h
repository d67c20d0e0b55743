/* Watches a job's examples and its progressive loss, and says when they have changed and when they
 * are normal again. It has a Signal for each label's rate, loss and calibration, and for each
 * field's shares of missing and of unseen values.
 *
 * Its state is a function of what it has been given, and never of the wall clock. A position is a
 * count of the examples that it has been given. */
#pragma once

#include "pipeline/base/json.h"
#include "pipeline/features/words.h"
#include "pipeline/loader/examples.h"

typedef struct Detector Detector;

/* `negatives` is the share of the negatives that the examples have. The schema outlives it. */
Detector *detector_create(const Schema *schema, double negatives);
void detector_destroy(Detector *detector); /* which may be NULL */

void detector_add_examples(Detector *detector, const Examples *examples);

/* One label's sums over some examples, each by its weight, as in a MetricAccumulator. */
typedef struct ScoreSums {
    double weight, loss, predicted, actual;
} ScoreSums;

/* Whether a block's worth of examples has come since the last call of `add_scores`. That takes the
 * sums of each label over those examples, or NULL if they were not scored. */
bool detector_wants_scores(const Detector *detector);
void detector_add_scores(Detector *detector, const ScoreSums *sums);

uint64_t detector_position(const Detector *detector);

/* The examples before this position precede every change that has tripped it, or that yet may. */
uint64_t detector_sound_until(const Detector *detector);

/* Whether some signal is well on its way to its threshold. */
bool detector_is_suspicious(const Detector *detector);

/* It stays tripped until `resume` or `reset`. Meanwhile its baselines do not move. */
bool detector_is_tripped(const Detector *detector);

/* Whether only the model's predictions tripped it, so that it needs scores to see a recovery. */
bool detector_needs_scores(const Detector *detector);

/* The signals that tripped it, as a list of {signal, field, usual, recent}. Sets `since` and `at`
 * to the positions at which the change began and was found. */
json_t *detector_describe_trip(const Detector *detector, uint64_t *since, uint64_t *at);

/* Whether all signals of a tripped detector are back at their baselines. */
bool detector_is_normal(const Detector *detector);

/* `resume` keeps the baselines, and `reset` learns new ones from the examples to come. */
void detector_resume(Detector *detector);
void detector_reset(Detector *detector);

/* As `reset`, and it also forgets the ids that it has seen. */
void detector_start_over(Detector *detector);

/* `load` returns false if the words are damaged, or are of other fields or settings. But a tripped
 * detector goes on with the signals of the fields that remain. */
void detector_save(const Detector *detector, Bytes *out);
bool detector_load(Detector *detector, WordReader *reader);
