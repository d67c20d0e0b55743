/* The batcher's step that computes features. It comes after the dev split and the join, and before
 * negative sampling and shuffling, so it sees the records in input order. */
#pragma once

#include "pipeline/features/enrich.h"

typedef enum FeatureUse {
    FEATURES_READ,    /* the store stays as it is */
    FEATURES_ADVANCE, /* records enter a copy of it */
    FEATURES_TRAIN    /* they enter a copy, and then the store itself once they are trained */
} FeatureUse;

typedef struct FeatureOptions {
    FeatureStore *store; /* NULL for a job without [features] and [lookups] */
    FeatureUse use;

    /* Optional. Returns a table that should replace a lookup's, or NULL. It runs on the batcher's
     * thread, often. `is_live` says that the input's order already depends on timing. */
    LookupTable *(*poll)(void *context, size_t lookup, bool is_live);
    void *context;
} FeatureOptions;

typedef struct FeatureStage {
    FeatureOptions options;
    Enricher enricher;
    Examples last;         /* for feature_stage_complete_last */
    FeatureChanges epochs; /* its changes of epoch in this run */

    /* The trainer's thread sets these, and feature_stage_follow_guard takes them. */
    _Atomic(FeatureStore *) replacement;
    _Atomic uint64_t thaws_at; /* a count of this run's examples, or 0 */
} FeatureStage;

/* With FEATURES_TRAIN, all that the stage does is appended to `changes`. */
FeatureStage *feature_stage_create(const FeatureOptions *options, FeatureChanges *changes,
                                   ValueCounts *counts);
void feature_stage_destroy(FeatureStage *stage); /* which may be NULL */

/* Call it before the examples of each take. `ordinal` is the first one's within this pass over its
 * input, and `repeats` says that more epochs may follow. */
void feature_stage_enter(FeatureStage *stage, const char *input, uint64_t pass, uint64_t ordinal,
                         bool repeats);

/* Computes the features of the last example, in place. */
void feature_stage_complete_last(FeatureStage *stage, Examples *examples);

/* For the trainer's thread, once it has taken the store back and frozen it. The stage soon works on
 * a copy of that, which no record enters until `thaw`'s count of examples has been passed. */
void feature_stage_freeze(FeatureStage *stage);
void feature_stage_thaw(FeatureStage *stage, uint64_t examples);

/* Carries those two out. Call it just before the changes are handed to a batch, with the count of
 * this run's examples up to and including that batch's. */
void feature_stage_follow_guard(FeatureStage *stage, uint64_t examples);

/* Picks up changed tables, which apply after so many records. Call it between shuffle windows. */
void feature_stage_refresh(FeatureStage *stage, uint64_t records, bool is_live);
