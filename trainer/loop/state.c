#include "trainer/loop/state.h"

static void add_accumulator(MetricAccumulator *sum, const MetricAccumulator *more)
{
    sum->weight += more->weight;
    sum->loss += more->loss;
    sum->correct += more->correct;
    sum->predicted += more->predicted;
    sum->actual += more->actual;
    for (size_t side = 0; side < 2; side++)
        for (size_t bin = 0; bin < METRIC_BINS; bin++)
            sum->bins[side][bin] += more->bins[side][bin];
}

static void add_counters(Counters *sum, const Counters *more)
{
    sum->ids += more->ids;
    sum->bytes += more->bytes;
    sum->evicted_by_age += more->evicted_by_age;
    sum->evicted_at_limit += more->evicted_at_limit;
    sum->changed += more->changed;
    sum->removed += more->removed;
    sum->cut_crosses += more->cut_crosses;
    sum->bad += more->bad;
    sum->outliers += more->outliers;
    for (Drop why = 0; why < DROPS; why++)
        sum->dropped[why] += more->dropped[why];
    for (JoinCount what = 0; what < JOIN_COUNTS; what++)
        sum->joined[what] += more->joined[what];
}

void state_add_metrics(TrainState *state, const MetricAccumulator *accumulators, size_t outputs,
                       const Counters *counters)
{
    for (size_t i = 0; accumulators && i < outputs; i++)
        add_accumulator(&state->totals[i], &accumulators[i]);
    add_counters(&state->counters, counters);
}
