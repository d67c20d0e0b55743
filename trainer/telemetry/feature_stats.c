#include "trainer/telemetry/feature_stats.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

enum { RECENT_ROWS = 50000, COUNTED_ONE_IN = 16 };
enum { IS_UNSEEN = 1, IS_COUNTED = 2 };

static void count_group(FeatureStats *stats, const Pass *pass, Group group, double weight)
{
    const Ids *ids = &pass->features->groups[group];
    const Bags *bags = &ids->bags;
    ARRAY_RESERVE(stats->flags, stats->flag_capacity, bags->distinct);
    uint8_t *flags = stats->flags;
    for (size_t i = 0; i < bags->distinct; i++)
        flags[i] = !pass->remote && ids->rows[i] == NO_ROW ? IS_UNSEEN : 0;
    for (size_t i = 0; !pass->remote && i < pass->lookups[group].fresh; i++)
        flags[ids->fresh[i]] = IS_UNSEEN;

    size_t *next_row = memset(stats->next_row, 0, pass->model->spec.count * sizeof *next_row);
    for (size_t row = 0; row < bags->rows; row++)
        for (size_t id = bags->offsets[row]; id < bags->offsets[row + 1]; id++) {
            FeatureCounts *counts = &stats->features[bags->fields[id]];
            counts->rows += weight * (next_row[bags->fields[id]] <= row);
            counts->values += weight;
            counts->distinct += weight * !(flags[bags->indices[id]] & IS_COUNTED);
            counts->unseen += weight * (flags[bags->indices[id]] & IS_UNSEEN);
            flags[bags->indices[id]] |= IS_COUNTED;
            next_row[bags->fields[id]] = row + 1;
        }
}

/* Counts the numbers that have no bucket feature, which count_group does not see. */
static void count_numbers(FeatureStats *stats, const FeatureSpec *spec, const Features *features,
                          double weight)
{
    for (size_t i = 0; i < spec->numbers; i++) {
        size_t feature = spec->categories + i;
        for (size_t row = 0; spec->features[feature].group == GROUP_NONE && row < features->rows;
             row++)
            stats->features[feature].rows +=
                weight * !isnan(features->numbers[row * spec->numbers + i]);
    }
}

static void decay(FeatureStats *stats, size_t count, double kept)
{
    stats->rows *= kept;
    stats->batches *= kept;
    for (FeatureCounts *counts = stats->features; count--; counts++)
        *counts = (FeatureCounts){counts->rows * kept, counts->values * kept,
                                  counts->distinct * kept, counts->unseen * kept};
}

/* The first few batches of an epoch are all counted, and then one in COUNTED_ONE_IN. So is every
 * partial batch: those mean that the input is slow, so there is time to spare. */
static bool is_counted(const FeatureStats *stats, const Pass *pass)
{
    if (stats->steps <= COUNTED_ONE_IN || stats->uncounted >= COUNTED_ONE_IN)
        return true;
    return !pass->remote && pass->features->rows != pass->model->config->train.batch_size;
}

void feature_stats_count(FeatureStats *stats, const Pass *pass, uint64_t epoch)
{
    const Model *model = pass->model;
    if (!model_has_sparse_features(model) || !pass->features->rows)
        return;
    if (!stats->features) {
        stats->features = memory_allocate(model->spec.count, sizeof(FeatureCounts));
        stats->next_row = memory_allocate(model->spec.count, sizeof *stats->next_row);
    }
    if (epoch != stats->epoch) {
        decay(stats, model->spec.count, 0);
        stats->epoch = epoch;
        stats->steps = stats->uncounted = 0;
    }
    stats->steps++;
    stats->uncounted++;
    if (!is_counted(stats, pass))
        return;

    /* The batch stands for those that were passed over since the last count. */
    double weight = (double)stats->uncounted, rows = weight * (double)pass->features->rows;
    stats->uncounted = 0;
    decay(stats, model->spec.count, exp(-rows / RECENT_ROWS));
    for (Group group = 0; group < GROUPS; group++)
        if (pass->features->groups[group].bags.ids)
            count_group(stats, pass, group, weight);
    count_numbers(stats, &model->spec, pass->features, weight);
    stats->rows += rows;
    stats->batches += weight;
}

void feature_stats_free(FeatureStats *stats)
{
    free(stats->features);
    free(stats->next_row);
    free(stats->flags);
}
