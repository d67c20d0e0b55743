/* Can take the state of a store's [features] back to either of its last two snapshots. It has a
 * copy of the state as of the older one, and the changes since. The store's side tables stay as
 * they are.
 */
#pragma once

#include "pipeline/features/store.h"

/* Start from a zeroed one. It must not move once it is open. */
typedef struct FeatureUndo {
    FeatureStore *store; /* NULL until it is open */
    FeatureStore *older;
    FeatureChanges changes[2]; /* from the older snapshot to the newer, and since the newer */
} FeatureUndo;

/* Reads what feature_undo_save wrote. If that fails, both snapshots are the present. */
void feature_undo_open(FeatureUndo *undo, FeatureStore *store, WordReader *saved);
void feature_undo_close(FeatureUndo *undo);

/* The newer snapshot becomes the older, and the present the newer. */
void feature_undo_advance(FeatureUndo *undo);

/* Takes the store back to the older snapshot if `snapshot` is 0, and else to the newer. Both are
 * then that one. */
void feature_undo_restore(FeatureUndo *undo, size_t snapshot);

void feature_undo_save(const FeatureUndo *undo, Bytes *out);
