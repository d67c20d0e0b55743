/* The metrics that follow from a MetricAccumulator. Each example counts by its weight. */
#pragma once

#include "kernels/device.h"
#include "pipeline/base/json.h"
#include "pipeline/config/schema.h"

/* NaN where there is nothing to measure. The last three exist only for a logistic loss. */
typedef struct Metrics {
    double loss;
    union {
        double accuracy;
        double absolute_error; /* of a target, whose loss is its squared error */
    };
    double auc;
    double calibration; /* predicted clicks over actual ones */
    double entropy;     /* the loss over that of always predicting the actual rate */
} Metrics;

/* The metrics of what was accumulated after `since`, which may be NULL. The AUC is computed from
 * the accumulator's histogram. */
Metrics metrics_of_accumulator(const MetricAccumulator *accumulator,
                               const MetricAccumulator *since);

/* The area under the ROC curve. Start from a zeroed one, and add the scores in rising order, with
 * equal scores together. */
typedef struct Roc {
    double negatives, positives, area;
} Roc;

void roc_add(Roc *roc, double negative, double positive);

Metrics metrics_of_sums(double weight, double loss, double correct, double predicted, double actual,
                        Roc roc);

/* For TrainingTask.running_metrics: those of a logistic loss, of a target, and of a softmax loss.
 */
json_t *metrics_json(Metrics metrics);
json_t *metrics_of_target(Metrics metrics);
json_t *metrics_loss_and_accuracy(Metrics metrics);

/* For TrainingTask.append_progress: the recent loss and accuracy. */
void metrics_append_recent(Bytes *line, Metrics overall, Metrics recent);

/* Returns the first label's metrics. If there are several labels, it adds each one's under
 * `labels`. Takes ownership of the objects in `each`. */
json_t *metrics_by_label(const Schema *schema, json_t *const *each);

/* Appends so many decimals; or as many significant digits, of a value too small for them, such as
 * the error of a tiny target. */
void metric_append(Bytes *line, double value, int digits);

/* NaN if the object has no number under this key. */
double metric_value(const json_t *metrics, const char *key);
