#include "trainer/loop/best_checkpoint.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <string.h>

/* A metric that falls below this share of its best gets a warning. */
static const double COLLAPSED_SHARE = 0.7;

json_t *best_checkpoint_save(const BestCheckpoint *best)
{
    json_t *epochs = json_array();
    uint64_t merit;
    memcpy(&merit, &best->value, sizeof merit);
    for (size_t i = 0; i < best->retention.count; i++)
        json_array_append_new(epochs, json_count(best->retention.steps[i]));
    return json_pack("{so so so so sb so}", "best", json_count(best->retention.model), "merit",
                     json_bits(merit), "stale", json_count(best->stale), "evaluated",
                     json_count(best->evaluated), "owes_evaluation", best->owes_evaluation,
                     "epochs", epochs);
}

void best_checkpoint_restore(BestCheckpoint *best, const json_t *saved)
{
    const json_t *epochs = json_object_get(saved, "epochs");
    *best = (BestCheckpoint){
        {json_get_count(saved, "best"), .count = MINIMUM(json_array_size(epochs), MOST_KEPT)},
        0,
        json_get_count(saved, "stale"),
        json_get_count(saved, "evaluated"),
        json_is_true(json_object_get(saved, "owes_evaluation"))};
    memcpy(&best->value, &(uint64_t){json_get_bits(saved, "merit")}, sizeof best->value);
    for (size_t i = 0; i < best->retention.count; i++)
        best->retention.steps[i] = (uint64_t)json_integer_value(json_array_get(epochs, i));
}

bool best_checkpoint_record(BestCheckpoint *best, uint64_t step, const char *metric, double value)
{
    best->evaluated = step;
    if (!best->retention.model || value > best->value) {
        best->retention.model = step;
        best->value = value;
        best->stale = 0;
        return true;
    }
    best->stale++;
    if (value < COLLAPSED_SHARE * best->value)
        log_warning("dev's %s has collapsed from %.4g to %.4g. model/ stays that of step %" PRIu64
                    "; a lower learning rate may help",
                    metric, best->value, value, best->retention.model);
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
