/* The state of a job's [features], and the tables of its [lookups].
 *
 * The model has one store, which is as far as the trained batches. The batcher works ahead on a
 * copy, and records what it does in a FeatureChanges. Those travel with the position (position.h),
 * and the trainer repeats them on the model's store. So a checkpoint's store always fits its
 * cursors.
 *
 * `main` has had each record once, and is what a model scores with. Later epochs must give the same
 * features as the first, so they work on `replay`, which starts each time from `base`. */
#pragma once

#include "pipeline/base/memory.h"
#include "pipeline/features/plan.h"

typedef enum ChangeKind {
    CHANGE_UPDATE,     /* state_update, for a feature */
    CHANGE_END_RECORD, /* state_end_record */
    CHANGE_USE_MAIN,
    CHANGE_KEEP_BASE,    /* the records to come will have several epochs */
    CHANGE_BEGIN_REPLAY, /* another epoch starts */
    CHANGE_TABLE,        /* the next of FeatureChanges.tables replaces a lookup's */
    CHANGE_THAW          /* records enter a frozen state again */
} ChangeKind;

typedef struct Change {
    uint16_t kind;
    uint16_t index;  /* of the feature or the lookup */
    uint32_t number; /* the index of the entry that was updated; or the epoch */
    uint64_t key; /* of the state; a hash of the input's identity; or the records before a table */
    Event event;
} Change;

/* Start from a zeroed one. */
typedef struct FeatureChanges {
    Change *items;
    size_t count, capacity;
    LookupTable **tables; /* it holds a reference to each */
    size_t table_count;
} FeatureChanges;

static inline void feature_changes_add(FeatureChanges *changes, Change change)
{
    ARRAY_RESERVE(changes->items, changes->capacity, changes->count + 1);
    changes->items[changes->count++] = change;
}

void feature_changes_clear(FeatureChanges *changes);
void feature_changes_free(FeatureChanges *changes);

/* Moves `from` onto the end of `to`. */
void feature_changes_move(FeatureChanges *to, FeatureChanges *from);

typedef struct FeatureStore {
    FeaturePlan *plan;
    bool owns_plan;
    FeatureState main, replay, base;
    uint64_t pass;        /* the epoch that `replay` is in, or 0 while `main` is being updated */
    uint64_t first_input; /* a hash of the input that follows `base`, or 0 without a base */
    LookupTable *tables[MOST_LOOKUPS];

    /* For each table that has replaced another and is yet to be reported: one more than the count
     * of the records before it. */
    uint64_t replaced_at[MOST_LOOKUPS];

    /* For the guard. No record enters a frozen store, until a CHANGE_THAW. */
    bool is_frozen;
    uint64_t thaws_after;    /* if not 0, the batcher thaws it after so many more examples */
    uint64_t epoch_changes;  /* how many changes of epoch it has had in this run */
    FeatureChanges *applied; /* if set, store_apply adds each change of the state to it */

    /* What the last published version had. */
    uint64_t published_records, published_tables[MOST_LOOKUPS];

    /* A delta that has been read, and not yet merged. */
    FeatureState staged;
    LookupTable *staged_tables[MOST_LOOKUPS];
} FeatureStore;

/* It has no tables yet. The config and the schema outlive it. */
FeatureStore *store_create(const Config *config, const Schema *schema, Error *error);

/* The copy borrows the plan. */
FeatureStore *store_copy(const FeatureStore *store, bool with_epochs);

/* Copies the three states and the epoch, and nothing else. */
void store_copy_states(FeatureStore *to, const FeatureStore *from);
void store_destroy(FeatureStore *store); /* which may be NULL */

/* Takes the reference. Call plan_derive_input afterwards, unless the table has the same columns. */
void store_set_table(FeatureStore *store, size_t lookup, LookupTable *table);

static inline FeatureState *store_current(FeatureStore *store)
{
    return store->pass ? &store->replay : &store->main;
}

/* Makes a change of the state or of the epoch, and completes it for store_apply. */
void store_apply_change(FeatureStore *store, Change *change);

/* Repeats the changes of a copy. Call state_reserve on `main` before it is next read. */
void store_apply(FeatureStore *store, const FeatureChanges *changes);

/* What scoring needs: all of it, or what has changed since store_mark_published. */
void store_save(const FeatureStore *store, bool is_delta, Bytes *out);
void store_mark_published(FeatureStore *store);

/* What only a resumed job needs. It may be nothing. */
void store_save_epochs(const FeatureStore *store, Bytes *out);

/* Loading is in two steps, and only the first allocates or fails. It takes a delta too. */
bool store_stage(FeatureStore *store, const Bytes *saved, Error *error);
void store_merge_staged(FeatureStore *store);
bool store_load_epochs(FeatureStore *store, const Bytes *saved, Error *error);
