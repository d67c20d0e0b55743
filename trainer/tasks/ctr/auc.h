/* The exact AUC of an evaluation, overall and within groups. */
#pragma once

#include "trainer/tasks/deciles.h"
#include "trainer/tasks/metrics.h"

double log_loss(float logit, float label);

/* Scores gathered for an exact AUC. Beyond four million, neighbours are merged to bound the memory,
 * which moves the AUC by less than 1e-5. Start from a zeroed one. */
typedef struct Ranking {
    struct Rank *ranks;
    size_t count, capacity;
    double weight, loss, correct, predicted, actual;
} Ranking;

void ranking_add(Ranking *ranking, float logit, float label, float weight);

/* Returns the metrics, and frees the scores. Sets `deciles` to the groups of deciles.h, unless it
 * is NULL. */
Metrics ranking_finish(Ranking *ranking, json_t **deciles);

/* The AUC within each group, such as a user, averaged by the groups' weights. Groups that have only
 * one kind of label are left out. Beyond four million examples it keeps a sample of whole groups.
 * Start from a zeroed one. */
typedef struct Grouping {
    struct Grouped *members;
    size_t count, capacity;
    unsigned halvings;
} Grouping;

void grouping_add(Grouping *grouping, uint64_t group, float logit, float label, float weight);

/* Returns the weighted mean AUC, and frees the scores. */
double grouping_finish(Grouping *grouping);
