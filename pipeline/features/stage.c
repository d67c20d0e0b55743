#include "pipeline/features/stage.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <xxhash.h>

FeatureStage *feature_stage_create(const FeatureOptions *options, FeatureChanges *changes,
                                   ValueCounts *counts)
{
    FeatureStage *stage = memory_allocate(1, sizeof *stage);
    bool trains = options->use == FEATURES_TRAIN, advances = options->use != FEATURES_READ;
    stage->options = *options;
    if (!advances)
        state_reserve(&options->store->main, 0);
    stage->enricher =
        (Enricher){.store = advances ? store_copy(options->store, trains) : options->store,
                   .advances = advances && !(trains && options->store->is_frozen),
                   .changes = trains ? changes : NULL,
                   .counts = counts};
    stage->thaws_at = trains ? options->store->thaws_after : 0;
    examples_init(&stage->last, options->store->plan->schema);
    return stage;
}

void feature_stage_destroy(FeatureStage *stage)
{
    if (!stage)
        return;
    if (stage->options.use != FEATURES_READ)
        store_destroy(stage->enricher.store);
    store_destroy(stage->replacement);
    feature_changes_free(&stage->epochs);
    enricher_free(&stage->enricher);
    examples_free(&stage->last);
    free(stage);
}

static void change_epoch(FeatureStage *stage, Change change)
{
    enricher_change(&stage->enricher, change);
    feature_changes_add(&stage->epochs, change);
}

void feature_stage_enter(FeatureStage *stage, const char *input, uint64_t pass, uint64_t ordinal,
                         bool repeats)
{
    Enricher *enricher = &stage->enricher;
    const FeatureStore *store = enricher->store;
    if (!enricher->changes || !store->plan->has_state || ordinal)
        return;
    uint64_t key = XXH3_64bits(input, strlen(input)) | 1;
    if (pass > 1 && pass != store->pass)
        change_epoch(stage, (Change){CHANGE_BEGIN_REPLAY, .number = (uint32_t)pass, .key = key});
    if (pass == 1 && store->pass)
        change_epoch(stage, (Change){.kind = CHANGE_USE_MAIN});
    if (pass == 1 && repeats && !store->first_input)
        change_epoch(stage, (Change){CHANGE_KEEP_BASE, .key = key});
}

void feature_stage_complete_last(FeatureStage *stage, Examples *examples)
{
    stage->last.count = 0;
    examples_append(&stage->last, examples, --examples->count, 1);
    enrich(&stage->enricher, &stage->last, 0, 1, examples);
}

void feature_stage_freeze(FeatureStage *stage)
{
    store_destroy(atomic_exchange(&stage->replacement, store_copy(stage->options.store, true)));
}

void feature_stage_thaw(FeatureStage *stage, uint64_t examples)
{
    stage->thaws_at = examples;
}

/* The replacement is as far as the trainer was, so it lacks the stage's later epochs and tables. */
static void replace_store(FeatureStage *stage, FeatureStore *replacement)
{
    FeatureStore *old = stage->enricher.store;
    for (size_t i = replacement->epoch_changes; i < stage->epochs.count; i++)
        store_apply_change(replacement, &stage->epochs.items[i]);
    for (size_t i = 0; i < old->plan->lookup_count; i++)
        store_set_table(replacement, i, lookup_table_retain(old->tables[i]));
    store_destroy(old);
    stage->enricher.store = replacement;
    stage->enricher.advances = false;
}

/* A replacement is set before its thaw, so it is taken after that has been read. */
void feature_stage_follow_guard(FeatureStage *stage, uint64_t examples)
{
    uint64_t thaws_at = stage->thaws_at;
    if (stage->replacement)
        replace_store(stage, atomic_exchange(&stage->replacement, NULL));
    if (!thaws_at || examples < thaws_at)
        return;
    stage->thaws_at = 0;
    stage->enricher.advances = true;
    feature_changes_add(stage->enricher.changes, (Change){.kind = CHANGE_THAW});
}

void feature_stage_refresh(FeatureStage *stage, uint64_t records, bool is_live)
{
    FeatureStore *store = stage->enricher.store;
    FeatureChanges *changes = stage->enricher.changes;
    for (size_t i = 0; stage->options.poll && changes && i < store->plan->lookup_count; i++) {
        LookupTable *table = stage->options.poll(stage->options.context, i, is_live);
        if (!table || table->checksum == store->tables[i]->checksum) {
            lookup_table_release(table);
            continue;
        }
        store_set_table(store, i, table);
        feature_changes_add(changes, (Change){CHANGE_TABLE, (uint16_t)i, .key = records});
        changes->tables =
            memory_resize((void *)changes->tables, changes->table_count + 1, sizeof(LookupTable *));
        changes->tables[changes->table_count++] = lookup_table_retain(table);
    }
}
