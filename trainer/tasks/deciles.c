#include "trainer/tasks/deciles.h"

#include "trainer/model/predictor.h"

enum { DECILES = 10 };

static void end_group(Deciles *deciles)
{
    if (!deciles->groups)
        deciles->groups = json_array();
    if (deciles->weight > 0)
        json_array_append_new(deciles->groups,
                              json_pack("{so so so}", "weight", json_measure(deciles->weight),
                                        "predicted",
                                        json_measure(deciles->predicted / deciles->weight),
                                        "actual", json_measure(deciles->actual / deciles->weight)));
    deciles->weight = deciles->predicted = deciles->actual = 0;
}

void deciles_add(Deciles *deciles, double probability, double negative, double positive)
{
    double weight = negative + positive;
    if (!(weight > 0))
        return;
    deciles->passed += weight;
    deciles->weight += weight;
    deciles->predicted += weight * probability;
    deciles->actual += positive;
    size_t completed = (size_t)(DECILES * deciles->passed / deciles->total);
    if (completed > deciles->completed && completed < DECILES) {
        deciles->completed = completed;
        end_group(deciles);
    }
}

json_t *deciles_finish(Deciles *deciles)
{
    end_group(deciles);
    return deciles->groups;
}

json_t *deciles_of_accumulator(const MetricAccumulator *accumulator)
{
    Deciles deciles = {0};
    for (size_t bin = 0; bin < METRIC_BINS; bin++)
        deciles.total += (double)(accumulator->bins[0][bin] + accumulator->bins[1][bin]);
    for (size_t bin = 0; bin < METRIC_BINS; bin++) {
        double logit = METRIC_LOGIT_LIMIT * ((double)(2 * bin + 1) / METRIC_BINS - 1);
        deciles_add(&deciles, probability_of((float)logit), (double)accumulator->bins[0][bin],
                    (double)accumulator->bins[1][bin]);
    }
    return deciles_finish(&deciles);
}
