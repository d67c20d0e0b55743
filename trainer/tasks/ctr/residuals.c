#include "trainer/tasks/ctr/residuals.h"

#include "trainer/tasks/metrics.h"

#include <math.h>

void residuals_add(Residuals *residuals, float prediction, float target, float weight)
{
    if (isnan(target) || weight == 0)
        return;
    double error = (double)prediction - target, shift = target - residuals->mean;
    residuals->weight += weight;
    residuals->squares += weight * error * error;
    residuals->magnitudes += weight * fabs(error);
    residuals->mean += shift * weight / residuals->weight;
    residuals->deviations += weight * shift * (target - residuals->mean);
}

json_t *residuals_describe(const Residuals *residuals)
{
    json_t *metrics =
        metrics_of_target((Metrics){.loss = residuals->squares / residuals->weight,
                                    .absolute_error = residuals->magnitudes / residuals->weight});
    json_object_set_new(metrics, "r2",
                        json_measure(1 - residuals->squares / residuals->deviations));
    return metrics;
}
