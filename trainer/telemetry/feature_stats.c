#include "trainer/telemetry/feature_stats.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

enum { RECENT_ROWS = 20000, COUNTED_ONE_IN = 16 };
enum { IS_UNSEEN = 1, WAS_MET = 2 };

static void count_group(FeatureStats *stats, const Pass *pass, Group group)
{
    const Ids *ids = &pass->features->groups[group];
    const Bags *bags = &ids->bags;
    ARRAY_RESERVE(stats->flags, stats->flag_capacity, bags->distinct);
    uint8_t *flags = stats->flags;
    for (size_t i = 0; i < bags->distinct; i++)
        flags[i] = !pass->remote && ids->rows[i] == NO_ROW ? IS_UNSEEN : 0;
    for (size_t i = 0; !pass->remote && i < pass->lookups[group].fresh; i++)
        flags[ids->fresh[i]] = IS_UNSEEN;

    size_t *met_before = memory_allocate(pass->model->spec.count, sizeof *met_before);
    for (size_t row = 0; row < bags->rows; row++)
        for (size_t id = bags->offsets[row]; id < bags->offsets[row + 1]; id++) {
            FeatureCounts *counts = &stats->features[bags->fields[id]];
            counts->rows += met_before[bags->fields[id]] <= row;
            counts->values++;
            counts->distinct += !(flags[bags->indices[id]] & WAS_MET);
            counts->unseen += flags[bags->indices[id]] & IS_UNSEEN;
            flags[bags->indices[id]] |= WAS_MET;
            met_before[bags->fields[id]] = row + 1;
        }
    free(met_before);
}

/* A number that has no bucket is in no group. */
static void count_numbers(FeatureStats *stats, const FeatureSpec *spec, const Features *features)
{
    for (size_t i = 0; i < spec->numbers; i++) {
        size_t feature = spec->categories + i;
        for (size_t row = 0; spec->features[feature].group == GROUP_NONE && row < features->rows;
             row++)
            stats->features[feature].rows += !isnan(features->numbers[row * spec->numbers + i]);
    }
}

static void forget(FeatureStats *stats, size_t count, double kept)
{
    stats->rows *= kept;
    stats->batches *= kept;
    for (FeatureCounts *counts = stats->features; count--; counts++)
        *counts = (FeatureCounts){counts->rows * kept, counts->values * kept,
                                  counts->distinct * kept, counts->unseen * kept};
}

/* A batch that is not full comes of a slow input, when there is time to count them all. */
void feature_stats_count(FeatureStats *stats, const Pass *pass)
{
    const Model *model = pass->model;
    if (!model_has_sparse_features(model) || !pass->features->rows ||
        (stats->steps++ % COUNTED_ONE_IN &&
         (pass->remote || pass->features->rows == model->config->train.batch_size)))
        return;
    if (!stats->features)
        stats->features = memory_allocate(model->spec.count, sizeof(FeatureCounts));
    if (stats->rows > RECENT_ROWS)
        forget(stats, model->spec.count, RECENT_ROWS / stats->rows);
    for (Group group = 0; group < GROUPS; group++)
        if (pass->features->groups[group].bags.ids)
            count_group(stats, pass, group);
    count_numbers(stats, &model->spec, pass->features);
    stats->rows += (double)pass->features->rows;
    stats->batches++;
}

void feature_stats_free(FeatureStats *stats)
{
    free(stats->features);
    free(stats->flags);
}
