/* The errors of an evaluation's predictions of a target. */
#pragma once

#include "pipeline/base/json.h"

/* Start from a zeroed one. Each example counts by its weight. */
typedef struct Residuals {
    double weight, squares, magnitudes;
    double mean, deviations; /* of the targets. The second is a sum of squares */
} Residuals;

/* A missing target is not counted. */
void residuals_add(Residuals *residuals, float prediction, float target, float weight);

/* Returns `loss`, `rmse`, `mae` and `r2`. */
json_t *residuals_describe(const Residuals *residuals);
