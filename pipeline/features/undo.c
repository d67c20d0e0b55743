#include "pipeline/features/undo.h"

#include "pipeline/base/memory.h"

/* Applying a change gives it the index of its entry, so no index is taken from the file. */
static bool load_changes(FeatureChanges *changes, FeatureStore *replayed, WordReader *reader)
{
    uint64_t count = words_take(reader);
    const Change *saved = words_take_array(reader, count, sizeof *saved);
    for (size_t i = 0; saved && i < count; i++) {
        Change change = saved[i];
        if (change.kind >= CHANGE_TABLE || change.index >= replayed->plan->feature_count)
            return false;
        store_apply_change(replayed, &change);
        feature_changes_add(changes, change);
    }
    return !reader->has_failed;
}

static bool load(FeatureUndo *undo, WordReader *reader)
{
    FeatureStore *older = undo->older;
    older->pass = words_take(reader);
    older->first_input = words_take(reader);
    if (!state_load(&older->main, reader) || !state_load(&older->replay, reader) ||
        !state_load(&older->base, reader))
        return false;
    FeatureStore *replayed = store_copy(older, true);
    bool loaded = load_changes(&undo->changes[0], replayed, reader) &&
                  load_changes(&undo->changes[1], replayed, reader);
    store_destroy(replayed);
    return loaded;
}

static void start_from_present(FeatureUndo *undo)
{
    store_copy_states(undo->older, undo->store);
    feature_changes_clear(&undo->changes[0]);
    feature_changes_clear(&undo->changes[1]);
}

void feature_undo_open(FeatureUndo *undo, FeatureStore *store, WordReader *saved)
{
    undo->store = store;
    undo->older = memory_allocate(1, sizeof *undo->older);
    undo->older->plan = store->plan;
    if (!load(undo, saved))
        start_from_present(undo);
    store->applied = &undo->changes[1];
}

void feature_undo_close(FeatureUndo *undo)
{
    if (undo->store)
        undo->store->applied = NULL;
    store_destroy(undo->older);
    feature_changes_free(&undo->changes[0]);
    feature_changes_free(&undo->changes[1]);
}

void feature_undo_advance(FeatureUndo *undo)
{
    store_apply(undo->older, &undo->changes[0]);
    feature_changes_clear(&undo->changes[0]);
    feature_changes_move(&undo->changes[0], &undo->changes[1]);
}

/* The inputs do not go back, so an epoch that has begun since the snapshot stays begun. */
void feature_undo_restore(FeatureUndo *undo, size_t snapshot)
{
    if (snapshot)
        feature_undo_advance(undo);
    undo->older->is_frozen = true;
    store_apply(undo->older, &undo->changes[0]);
    store_apply(undo->older, &undo->changes[1]);
    undo->older->is_frozen = false;
    store_copy_states(undo->store, undo->older);
    feature_changes_clear(&undo->changes[0]);
    feature_changes_clear(&undo->changes[1]);
}

void feature_undo_save(const FeatureUndo *undo, Bytes *out)
{
    const FeatureStore *older = undo->older;
    words_put(out, older->pass);
    words_put(out, older->first_input);
    state_save(&older->main, 0, out);
    state_save(&older->replay, 0, out);
    state_save(&older->base, 0, out);
    for (const FeatureChanges *at = undo->changes; at < undo->changes + COUNT_OF(undo->changes);
         at++) {
        words_put(out, at->count);
        words_put_array(out, at->items, at->count * sizeof(Change));
    }
}
