/* Completes decoded examples with the values of [lookups] and [features]. Training, `predict`,
 * `serve` and libpipeline all use this code. */
#pragma once

#include "pipeline/features/store.h"
#include "pipeline/loader/value_counts.h"

/* The most keys that one feature takes from a record whose fields have several values. */
enum { MOST_KEYS_PER_FEATURE = 256 };

/* The ids of one category within an example. */
typedef struct IdRange {
    uint32_t first, count;
} IdRange;

/* One thread's working memory. Start from a zeroed one, and set the first five members. */
typedef struct Enricher {
    FeatureStore *store;
    bool advances;           /* each example enters the state, once it has its features */
    FeatureChanges *changes; /* if set, gets all that is done to the store */
    ValueCounts *counts;     /* if set, counts the keys that their table lacks */
    const bool *wanted;      /* by Field.index. If set, other fields need not be completed */

    Examples joined; /* some examples with their looked-up values and their hours */
    IdRange *ranges; /* by category */
    uint64_t *keys;  /* of the state, for each of those examples and each feature */
    uint32_t *key_ends;
    size_t key_count, key_capacity;
} Enricher;

void enricher_free(Enricher *enricher);

/* Appends examples of the plan's input schema to `to`, which has the model's schema. */
void enrich(Enricher *enricher, const Examples *from, size_t first, size_t count, Examples *to);

/* Applies a change other than CHANGE_TABLE, and records it. */
void enricher_change(Enricher *enricher, Change change);

/* Calls `name` with the key and the text of each hour from 0 to 23, and of each weekday from 0 for
 * Monday to 6. */
void enrich_name_times(const Schema *schema,
                       void (*name)(void *context, uint64_t key, const char *text, size_t size),
                       void *context);
