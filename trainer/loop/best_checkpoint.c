#include "trainer/loop/best_checkpoint.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A metric that falls below this share of its best gets a warning, unless the loss has improved:
 * early in training a metric near zero jumps about. */
static const double COLLAPSED_SHARE = 0.7;

/* Values are compared to the digits of metrics.jsonl, so that one read from there ties with its
 * equal. */
static double as_logged(double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.9g", value);
    return strtod(text, NULL);
}

bool dev_score_beats(DevScore score, DevScore other)
{
    if (as_logged(score.value) != as_logged(other.value))
        return score.value > other.value;
    return isnan(other.loss) ? !isnan(score.loss) : score.loss < other.loss;
}

static json_t *save_number(double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return json_bits(bits);
}

static double restore_number(const json_t *saved, const char *name)
{
    double number;
    memcpy(&number, &(uint64_t){json_get_bits(saved, name)}, sizeof number);
    return number;
}

json_t *best_checkpoint_save(const BestCheckpoint *best)
{
    json_t *epochs = json_array();
    for (size_t i = 0; i < best->retention.count; i++)
        json_array_append_new(epochs, json_count(best->retention.steps[i]));
    json_t *saved =
        json_pack("{so so so so so sb so}", "best", json_count(best->retention.model), "merit",
                  save_number(best->score.value), "loss", save_number(best->score.loss), "stale",
                  json_count(best->stale), "evaluated", json_count(best->evaluated),
                  "owes_evaluation", best->owes_evaluation, "epochs", epochs);
    if (best->metric)
        json_object_set_new(saved, "metric", json_bits(best->metric));
    return saved;
}

void best_checkpoint_restore(BestCheckpoint *best, const json_t *saved)
{
    const json_t *epochs = json_object_get(saved, "epochs");
    *best = (BestCheckpoint){
        {json_get_count(saved, "best"), .count = MINIMUM(json_array_size(epochs), MOST_KEPT)},
        {restore_number(saved, "merit"), restore_number(saved, "loss")},
        json_get_count(saved, "stale"),
        json_get_count(saved, "evaluated"),
        json_is_true(json_object_get(saved, "owes_evaluation")),
        .metric = json_get_bits(saved, "metric")};
    if (best->retention.model && !json_object_get(saved, "loss"))
        best->score.loss = NAN;
    for (size_t i = 0; i < best->retention.count; i++)
        best->retention.steps[i] = (uint64_t)json_integer_value(json_array_get(epochs, i));
}

bool best_checkpoint_record(BestCheckpoint *best, uint64_t step, const char *metric, DevScore score)
{
    bool is_first = !best->retention.model;
    best->evaluated = step;
    best->stale =
        is_first || as_logged(score.value) > as_logged(best->score.value) ? 0 : best->stale + 1;
    if (is_first || dev_score_beats(score, best->score)) {
        best->retention.model = step;
        best->score = score;
        return true;
    }
    if (best->score.value > 0 && score.value < COLLAPSED_SHARE * best->score.value &&
        !(score.loss < best->score.loss))
        log_warning("dev's %s has collapsed from %.4g to %.4g. model/ stays that of step %" PRIu64
                    "; a lower learning rate may help",
                    metric, best->score.value, score.value, best->retention.model);
    return false;
}

bool best_checkpoint_is_out_of_patience(const BestCheckpoint *best, uint64_t patience)
{
    return patience && best->stale >= patience;
}

bool best_checkpoint_retain_epoch(BestCheckpoint *best, uint64_t step, size_t epochs)
{
    Retention *retention = &best->retention;
    if (epochs < 2 || (retention->count && retention->steps[retention->count - 1] == step))
        return false;
    while (retention->count >= epochs) {
        retention->count--;
        memmove(retention->steps, retention->steps + 1,
                retention->count * sizeof *retention->steps);
    }
    retention->steps[retention->count++] = step;
    return true;
}
