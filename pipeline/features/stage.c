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
                   .advances = advances,
                   .changes = trains ? changes : NULL,
                   .counts = counts};
    examples_init(&stage->last, options->store->plan->schema);
    return stage;
}

void feature_stage_destroy(FeatureStage *stage)
{
    if (!stage)
        return;
    if (stage->enricher.advances)
        store_destroy(stage->enricher.store);
    enricher_free(&stage->enricher);
    examples_free(&stage->last);
    free(stage);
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
        enricher_change(enricher,
                        (Change){CHANGE_BEGIN_REPLAY, .number = (uint32_t)pass, .key = key});
    if (pass == 1 && store->pass)
        enricher_change(enricher, (Change){.kind = CHANGE_USE_MAIN});
    if (pass == 1 && repeats && !store->first_input)
        enricher_change(enricher, (Change){CHANGE_KEEP_BASE, .key = key});
}

void feature_stage_complete_last(FeatureStage *stage, Examples *examples)
{
    stage->last.count = 0;
    examples_append(&stage->last, examples, --examples->count, 1);
    enrich(&stage->enricher, &stage->last, 0, 1, examples);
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
        ARRAY_RESERVE(changes->items, changes->capacity, changes->count + 1);
        changes->items[changes->count++] = (Change){CHANGE_TABLE, (uint16_t)i, .key = records};
        changes->tables =
            memory_resize((void *)changes->tables, changes->table_count + 1, sizeof(LookupTable *));
        changes->tables[changes->table_count++] = lookup_table_retain(table);
    }
}
