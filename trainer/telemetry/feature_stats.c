#include "trainer/telemetry/feature_stats.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

enum { RECENT_ROWS = 20000, COUNTED_ONE_IN = 16 };
enum { IS_UNSEEN = 1, IS_COUNTED = 2 };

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

    size_t *next_row = memset(stats->next_row, 0, pass->model->spec.count * sizeof *next_row);
    for (size_t row = 0; row < bags->rows; row++)
        for (size_t id = bags->offsets[row]; id < bags->offsets[row + 1]; id++) {
            FeatureCounts *counts = &stats->features[bags->fields[id]];
            counts->rows += next_row[bags->fields[id]] <= row;
            counts->values++;
            counts->distinct += !(flags[bags->indices[id]] & IS_COUNTED);
            counts->unseen += flags[bags->indices[id]] & IS_UNSEEN;
            flags[bags->indices[id]] |= IS_COUNTED;
            next_row[bags->fields[id]] = row + 1;
        }
}

/* Counts the numbers that have no bucket feature, which count_group does not see. */
static void count_numbers(FeatureStats *stats, const FeatureSpec *spec, const Features *features)
{
    for (size_t i = 0; i < spec->numbers; i++) {
        size_t feature = spec->categories + i;
        for (size_t row = 0; spec->features[feature].group == GROUP_NONE && row < features->rows;
             row++)
            stats->features[feature].rows += !isnan(features->numbers[row * spec->numbers + i]);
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

/* Counts one batch in COUNTED_ONE_IN, and also every partial batch: those mean that the input is
 * slow, so there is time to spare. */
void feature_stats_count(FeatureStats *stats, const Pass *pass)
{
    const Model *model = pass->model;
    if (!model_has_sparse_features(model) || !pass->features->rows)
        return;
    bool is_sampled = stats->steps++ % COUNTED_ONE_IN == 0;
    bool is_partial = pass->features->rows != model->config->train.batch_size;
    if (!is_sampled && (pass->remote || !is_partial))
        return;
    if (!stats->features) {
        stats->features = memory_allocate(model->spec.count, sizeof(FeatureCounts));
        stats->next_row = memory_allocate(model->spec.count, sizeof *stats->next_row);
    }
    if (stats->rows > RECENT_ROWS)
        decay(stats, model->spec.count, RECENT_ROWS / stats->rows);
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
    free(stats->next_row);
    free(stats->flags);
}
