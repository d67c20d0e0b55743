/* The metric of dev that picks the best checkpoint: train.best_metric, or else the task's own. It
 * is a key of the task's metric_names, or one class's score, as in f1:abuse. */
#pragma once

#include "trainer/loop/settings.h"

const char *best_metric_name(const JobSettings *settings);

/* Fails if the model's evaluations will not have the metric, and lists those that they have. */
bool best_metric_check(const JobSettings *settings, const Model *model, Error *error);

/* The metric's value in these results, negated if lower is better. NaN if they lack it. */
double best_metric_merit(const JobSettings *settings, const json_t *results);

/* Tells one choice from another, for a checkpoint. It is 0 for the task's own. */
uint64_t best_metric_hash(const JobSettings *settings);
