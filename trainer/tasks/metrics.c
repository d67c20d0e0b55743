#include "trainer/tasks/metrics.h"

#include <math.h>

void roc_add(Roc *roc, double negative, double positive)
{
    roc->area += positive * (roc->negatives + negative / 2);
    roc->negatives += negative;
    roc->positives += positive;
}

Metrics metrics_of_sums(double weight, double loss, double correct, double predicted, double actual,
                        Roc roc)
{
    double pairs = roc.positives * roc.negatives;
    if (weight <= 0)
        return (Metrics){NAN, {NAN}, NAN, NAN, NAN};
    double rate = actual / weight;
    return (Metrics){loss / weight,
                     {correct / weight},
                     pairs > 0 ? roc.area / pairs : NAN,
                     actual > 0 ? predicted / actual : NAN,
                     -loss / weight / (rate * log(rate) + (1 - rate) * log1p(-rate))};
}

Metrics metrics_of_accumulator(const MetricAccumulator *accumulator, const MetricAccumulator *since)
{
    static MetricAccumulator nothing;
    since = since ? since : &nothing;
    Roc roc = {0};
    for (size_t i = 0; i < METRIC_BINS; i++)
        roc_add(&roc, (double)(accumulator->bins[0][i] - since->bins[0][i]),
                (double)(accumulator->bins[1][i] - since->bins[1][i]));
    return metrics_of_sums(accumulator->weight - since->weight, accumulator->loss - since->loss,
                           accumulator->correct - since->correct,
                           accumulator->predicted - since->predicted,
                           accumulator->actual - since->actual, roc);
}

json_t *metrics_json(Metrics metrics)
{
    return json_pack("{so so so so so}", "loss", json_measure(metrics.loss), "auc",
                     json_measure(metrics.auc), "accuracy", json_measure(metrics.accuracy),
                     "calibration", json_measure(metrics.calibration), "normalized_entropy",
                     json_measure(metrics.entropy));
}

json_t *metrics_of_target(Metrics metrics)
{
    return json_pack("{so so so}", "loss", json_measure(metrics.loss), "rmse",
                     json_measure(sqrt(metrics.loss)), "mae", json_measure(metrics.absolute_error));
}

json_t *metrics_by_label(const Schema *schema, json_t *const *each)
{
    if (schema->labels < 2)
        return each[0];
    json_t *all = json_copy(each[0]), *labels = json_object();
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if (field->roles & ROLE_LABEL)
            json_object_set_new(labels, field->name, each[field->label]);
    json_object_set_new(all, "labels", labels);
    return all;
}

json_t *metrics_loss_and_accuracy(Metrics metrics)
{
    return json_pack("{so so}", "loss", json_measure(metrics.loss), "accuracy",
                     json_measure(metrics.accuracy));
}

void metrics_append_recent(Bytes *line, Metrics overall, Metrics recent)
{
    (void)overall;
    bytes_print(line, "loss %.4f  accuracy %.4f", recent.loss, recent.accuracy);
}

void metric_append(Bytes *line, double value, int digits)
{
    bool is_tiny = value != 0 && fabs(value) < pow(10, -digits);
    bytes_print(line, is_tiny ? "%.*g" : "%.*f", digits, value);
}

double metric_value(const json_t *metrics, const char *key)
{
    const json_t *value = json_object_get(metrics, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}
