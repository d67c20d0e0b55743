#include "pipeline/features/store.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

enum { VERSION = 1, PREFETCHED = 24 };

void feature_changes_clear(FeatureChanges *changes)
{
    while (changes->table_count)
        lookup_table_release(changes->tables[--changes->table_count]);
    changes->count = 0;
}

void feature_changes_free(FeatureChanges *changes)
{
    feature_changes_clear(changes);
    free(changes->items);
    free((void *)changes->tables);
}

void feature_changes_move(FeatureChanges *to, FeatureChanges *from)
{
    if (!from->count)
        return;
    if (!to->count) {
        FeatureChanges empty = *to;
        *to = *from;
        *from = empty;
        return;
    }
    ARRAY_RESERVE(to->items, to->capacity, to->count + from->count);
    memcpy(to->items + to->count, from->items, from->count * sizeof(Change));
    to->count += from->count;
    for (size_t i = 0; i < from->table_count; i++) {
        to->tables = memory_resize((void *)to->tables, to->table_count + 1, sizeof(LookupTable *));
        to->tables[to->table_count++] = from->tables[i];
    }
    from->count = from->table_count = 0;
}

FeatureStore *store_create(const Config *config, const Schema *schema, Error *error)
{
    FeatureStore *store = memory_allocate(1, sizeof *store);
    store->plan = memory_allocate(1, sizeof *store->plan);
    store->owns_plan = true;
    if (!plan_build(store->plan, config, schema, error)) {
        store_destroy(store);
        return NULL;
    }
    if (!store->plan->lookup_count)
        plan_derive_input(store->plan, NULL);
    return store;
}

void store_copy_states(FeatureStore *to, const FeatureStore *from)
{
    state_copy(&to->main, &from->main);
    state_copy(&to->replay, &from->replay);
    state_copy(&to->base, &from->base);
    to->pass = from->pass;
    to->first_input = from->first_input;
}

FeatureStore *store_copy(const FeatureStore *store, bool with_epochs)
{
    FeatureStore *copy = memory_allocate(1, sizeof *copy);
    copy->plan = store->plan;
    copy->epoch_changes = store->epoch_changes;
    for (size_t i = 0; i < store->plan->lookup_count; i++)
        copy->tables[i] = lookup_table_retain(store->tables[i]);
    if (with_epochs)
        store_copy_states(copy, store);
    else
        state_copy(&copy->main, &store->main);
    return copy;
}

static void drop_staged(FeatureStore *store)
{
    state_free(&store->staged);
    for (size_t i = 0; i < MOST_LOOKUPS; i++) {
        lookup_table_release(store->staged_tables[i]);
        store->staged_tables[i] = NULL;
    }
}

void store_destroy(FeatureStore *store)
{
    if (!store)
        return;
    drop_staged(store);
    state_free(&store->main);
    state_free(&store->replay);
    state_free(&store->base);
    for (size_t i = 0; i < MOST_LOOKUPS; i++)
        lookup_table_release(store->tables[i]);
    if (store->owns_plan) {
        plan_free(store->plan);
        free(store->plan);
    }
    free(store);
}

void store_set_table(FeatureStore *store, size_t lookup, LookupTable *table)
{
    lookup_table_release(store->tables[lookup]);
    store->tables[lookup] = table;
}

/* An epoch that starts with another input than the base's reads all inputs again, as it does when
 * train.epochs has been raised. */
static void begin_replay(FeatureStore *store, const Change *change)
{
    store->pass = change->number;
    if (change->key == store->first_input)
        state_copy(&store->replay, &store->base);
    else
        state_free(&store->replay);
}

void store_apply_change(FeatureStore *store, Change *change)
{
    const FeaturePlan *plan = store->plan;
    store->epoch_changes += change->kind > CHANGE_END_RECORD;
    if (change->kind == CHANGE_UPDATE) {
        change->number = state_update(store_current(store), &plan->features[change->index].rule,
                                      change->key, &change->event);
    } else if (change->kind == CHANGE_END_RECORD) {
        state_end_record(store_current(store), &plan->limits, change->event.time);
    } else if (change->kind == CHANGE_BEGIN_REPLAY) {
        begin_replay(store, change);
    } else if (change->kind == CHANGE_KEEP_BASE) {
        state_copy(&store->base, &store->main);
        store->first_input = change->key;
    } else {
        state_free(&store->replay);
        state_free(&store->base);
        store->pass = store->first_input = 0;
    }
}

void store_apply(FeatureStore *store, const FeatureChanges *changes)
{
    for (size_t i = 0, tables = 0; i < changes->count; i++) {
        Change *change = &changes->items[i];
        if (store->is_frozen && change->kind <= CHANGE_END_RECORD)
            continue;
        if (store->applied && change->kind < CHANGE_TABLE)
            feature_changes_add(store->applied, *change);
        FeatureState *state = store_current(store);
        if (i + PREFETCHED < changes->count && change[PREFETCHED].number < state->count)
            __builtin_prefetch(&state->entries[change[PREFETCHED].number], 1);
        if (change->kind == CHANGE_UPDATE) {
            state_repeat(state, &store->plan->features[change->index].rule, change->number,
                         change->key, &change->event);
        } else if (change->kind == CHANGE_TABLE) {
            store_set_table(store, change->index, lookup_table_retain(changes->tables[tables++]));
            store->replaced_at[change->index] = change->key + 1;
        } else if (change->kind == CHANGE_THAW) {
            store->is_frozen = false;
            store->thaws_after = 0;
        } else {
            store_apply_change(store, change);
        }
    }
}

void store_save(const FeatureStore *store, bool is_delta, Bytes *out)
{
    words_put(out, VERSION);
    state_save(&store->main, is_delta ? store->published_records : 0, out);
    for (size_t i = 0; i < store->plan->lookup_count; i++)
        if (!is_delta || store->tables[i]->checksum != store->published_tables[i]) {
            words_put(out, i);
            lookup_table_save(store->tables[i], out);
        }
}

void store_mark_published(FeatureStore *store)
{
    store->published_records = store->main.clock.records;
    for (size_t i = 0; i < store->plan->lookup_count; i++)
        store->published_tables[i] = store->tables[i]->checksum;
}

void store_save_epochs(const FeatureStore *store, Bytes *out)
{
    if (!store->pass && !store->first_input)
        return;
    words_put(out, store->pass);
    words_put(out, store->first_input);
    state_save(&store->replay, 0, out);
    state_save(&store->base, 0, out);
}

static bool refuse_saved(Error *error)
{
    return error_set(
        error, "the saved state of [features] and [lookups] is damaged, or is of a newer release");
}

/* A table is dropped if its lookup is no longer in the config. It usually keeps its place. */
static bool stage_table(FeatureStore *store, WordReader *reader)
{
    const FeaturePlan *plan = store->plan;
    uint64_t place = words_take(reader);
    LookupTable *table = lookup_table_load(reader);
    if (!table)
        return false;
    size_t at =
        place < plan->lookup_count && plan->lookups[place].key->seed == table->key_seed ? place : 0;
    while (at < plan->lookup_count &&
           (plan->lookups[at].key->seed != table->key_seed || store->staged_tables[at]))
        at++;
    if (at == plan->lookup_count) {
        lookup_table_release(table);
        return true;
    }
    store->staged_tables[at] = table;
    return !store->tables[at] || lookup_tables_have_same_columns(table, store->tables[at]);
}

bool store_stage(FeatureStore *store, const Bytes *saved, Error *error)
{
    WordReader reader = {saved->data, saved->size, false};
    drop_staged(store);
    bool is_valid = words_take(&reader) == VERSION && state_load(&store->staged, &reader);
    while (is_valid && reader.left)
        is_valid = stage_table(store, &reader);
    if (is_valid && store->main.count)
        state_reserve(&store->main, store->staged.count);
    return is_valid || refuse_saved(error);
}

void store_merge_staged(FeatureStore *store)
{
    if (store->main.count) {
        state_merge(&store->main, &store->staged);
    } else {
        state_free(&store->main);
        store->main = store->staged;
        store->staged = (FeatureState){0};
    }
    for (size_t i = 0; i < MOST_LOOKUPS; i++) {
        if (store->staged_tables[i])
            store_set_table(store, i, store->staged_tables[i]);
        store->staged_tables[i] = NULL;
    }
}

bool store_load_epochs(FeatureStore *store, const Bytes *saved, Error *error)
{
    WordReader reader = {saved->data, saved->size, false};
    store->pass = words_take(&reader);
    store->first_input = words_take(&reader);
    return (state_load(&store->replay, &reader) && state_load(&store->base, &reader)) ||
           refuse_saved(error);
}
