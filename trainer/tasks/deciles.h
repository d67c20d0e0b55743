/* The data of a calibration chart: the predicted and the actual rate of each tenth of the examples,
 * from the lowest predictions to the highest. Equal predictions stay in one group, so there can be
 * fewer than ten. */
#pragma once

#include "kernels/device.h"
#include "pipeline/base/json.h"

/* Start from a zeroed one with `total` set to the weight of all the examples. */
typedef struct Deciles {
    double total, passed;
    double weight, predicted, actual; /* of the group that is not yet complete */
    size_t completed;                 /* tenths */
    json_t *groups;                   /* an array of {weight, predicted, actual}, or NULL */
} Deciles;

/* Add the predictions in rising order, with equal ones together. */
void deciles_add(Deciles *deciles, double probability, double negative, double positive);

/* Returns the groups. */
json_t *deciles_finish(Deciles *deciles);

/* The groups of an accumulator's histogram. */
json_t *deciles_of_accumulator(const MetricAccumulator *accumulator);
