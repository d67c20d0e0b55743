/* The measures of a click model, over examples counted by their weights. */
#pragma once

#include "kernels/device.h"
#include "pipeline/base/json.h"
#include "pipeline/config/schema.h"

/* NaN where there is nothing to measure. */
typedef struct Metrics {
    double loss, accuracy, auc;
    double calibration; /* predicted clicks over actual ones */
    double entropy;     /* the loss over that of always predicting the actual rate */
} Metrics;

/* Of what was tallied after `since`, which may be NULL. Its AUC is by the tally's bins. */
Metrics metrics_of_accumulator(const MetricAccumulator *accumulator,
                               const MetricAccumulator *since);

json_t *metrics_json(Metrics metrics);

/* The first label's; and where there are several, each one's under `labels`. It takes them over. */
json_t *metrics_by_label(const Schema *schema, json_t *const *each);

double log_loss(float logit, float label);

/* Scores gathered for an exact AUC. Beyond four million, neighbours are merged to bound the memory,
 * which moves the AUC by less than 1e-5. Start from a zeroed one. */
typedef struct Ranking {
    struct Rank *ranks;
    size_t count, capacity;
    double weight, loss, correct, predicted, actual;
} Ranking;

void ranking_add(Ranking *ranking, float logit, float label, float weight);

/* Frees it. */
Metrics ranking_finish(Ranking *ranking);

/* The AUC within each group, such as a user, averaged by the groups' weights. Groups that have only
 * one kind of label are left out. Beyond four million examples it keeps a sample of whole groups.
 * Start from a zeroed one. */
typedef struct Grouping {
    struct Grouped *members;
    size_t count, capacity;
    unsigned halvings;
} Grouping;

void grouping_add(Grouping *grouping, uint64_t group, float logit, float label, float weight);

/* Frees it. */
double grouping_finish(Grouping *grouping);
