#include "trainer/loop/resolve_stage.h"

/* The first batch that has a time stamps every row with it. So until that batch, each step resolves
 * its own. */
static bool awaits_first_time(const Learner *learner, uint64_t clock)
{
    return learner->settings->ages_by_time && !clock;
}

static void begin(void *context, Batch *batch)
{
    ResolveStage *stage = context;
    const Model *model = stage->learner->model;
    Features *features = batch->features;
    bool is_ahead =
        features->staging && !stage->is_paused && !awaits_first_time(stage->learner, stage->clock);
    stage->clock = stage->learner->settings->ages_by_time
                       ? learner_clock_at(stage->learner, stage->clock, features->time)
                       : stage->clock + 1;
    for (Group group = 0; group < GROUPS; group++) {
        Ids *ids = &features->groups[group];
        ids->resolving.is_ahead = false;
        if (is_ahead && model->embeddings[group].table)
            embeddings_begin_resolving(&model->embeddings[group], stage->clock, true, ids);
    }
}

/* A table with fewer lanes than the stage has is resolved by the stage's first lanes. */
static void run_lane(void *context, Batch *batch, size_t lane)
{
    const ResolveStage *stage = context;
    Features *features = batch->features;
    for (Group group = 0; group < GROUPS; group++) {
        Table *table = stage->learner->model->embeddings[group].table;
        KeyBatch *keys = &features->groups[group].resolving;
        if (keys->is_ahead && lane < table->lane_count)
            resolve_lane(table, lane, keys);
    }
}

/* The loop saves or evaluates after such a batch. */
static bool waits_after(const void *context, const Batch *batch)
{
    const ResolveStage *stage = context;
    const JobSettings *settings = stage->learner->settings;
    return batch->advance.opens_partition ||
           (batch->ends_epoch && (settings->evaluates_by_epoch || settings->averaged_epochs > 1));
}

void resolve_stage_pause(ResolveStage *stage, bool is_paused)
{
    const Learner *learner = stage->learner;
    stage->is_paused = is_paused;
    stage->clock = learner->settings->ages_by_time ? learner->clock : learner_step(learner);
}

OrderedStage resolve_stage_open(ResolveStage *stage, const Learner *learner)
{
    size_t lanes = 0;
    for (Group group = 0; group < GROUPS; group++) {
        const Embeddings *embeddings = &learner->model->embeddings[group];
        if (embeddings->table && embeddings->table->lane_count > lanes)
            lanes = embeddings->table->lane_count;
    }
    stage->learner = learner;
    resolve_stage_pause(stage, false);
    return (OrderedStage){lanes, begin, run_lane, waits_after, stage};
}

uint64_t resolve_stage_depth(const Learner *learner)
{
    return awaits_first_time(learner, learner->clock) ? 1 : MOST_BATCHES_AHEAD;
}
