#include "trainer/loop/rollback.h"

#include "pipeline/base/memory.h"
#include "pipeline/features/undo.h"
#include "trainer/guard/model_undo.h"
#include "trainer/guard/saved_words.h"
#include "trainer/loop/challengers.h"

#include <stdlib.h>

#define SAVED "guard.rollback"

struct Rollback {
    TrainState *state;
    DataLoader *loader;
    ResolveStage *stage;
    bool is_leader;

    Challengers *challengers;
    ModelUndo models[1 + MOST_CHALLENGERS]; /* the champion's is the first */
    FeatureUndo features;                   /* without a store unless they have state */
};

/* NULL if there is no such model, or it has been stopped. */
static ModelUndo *running_model(const Rollback *rollback, size_t index)
{
    if (index && (index > challengers_count(rollback->challengers) ||
                  !challengers_running(rollback->challengers, index - 1)))
        return NULL;
    return (ModelUndo *)&rollback->models[index];
}

/* A challenger that starts in this run can go back no further than its start. */
static bool open_challengers(Rollback *rollback, ModelShare share, const TensorFile *saved,
                             Error *error)
{
    for (size_t i = 0; i < challengers_count(rollback->challengers); i++) {
        Challenger *challenger = challengers_running(rollback->challengers, i);
        if (challenger &&
            !model_undo_open(&rollback->models[i + 1], &challenger->learner, challenger->name,
                             share, challenger->is_restored ? saved : NULL, error))
            return false;
    }
    return true;
}

/* A store that is frozen, and whose snapshots are lost, is still the last good one. */
static void open_features(Rollback *rollback, FeatureStore *store, WordReader *reader,
                          bool has_snapshots)
{
    bool is_frozen = words_take(reader);
    uint64_t thaws_after = words_take(reader);
    if (!store || !store->plan->has_state)
        return;
    store->is_frozen = is_frozen;
    store->thaws_after = thaws_after;
    feature_undo_open(&rollback->features, store, has_snapshots ? reader : &(WordReader){0});
}

bool rollback_open(Rollback **result, Learner *learner, TrainState *state,
                   const ProcessGroup *processes, const TensorFile *saved, bool has_snapshots,
                   const char *saved_name, Error *error)
{
    Rollback *rollback = *result = memory_allocate(1, sizeof *rollback);
    rollback->state = state;
    rollback->challengers = learner->challengers;
    rollback->is_leader = process_group_is_leader(processes);
    Bytes words = {0};
    WordReader reader = saved_words_read(saved, SAVED, &words);
    state->guard.passes_over = words_take(&reader);
    open_features(rollback, learner->model->store, &reader, has_snapshots);
    bytes_free(&words);
    if (!has_snapshots)
        saved = NULL;

    ModelShare share = {processes ? processes->layers : (Partition){0},
                        process_group_holds_rows(processes), rollback->is_leader};
    if (!model_undo_open(rollback->models, learner, saved_name, share, saved, error))
        return false;
    rollback->models->name = learner->name ? learner->name : BASE_MODEL;
    return open_challengers(rollback, share, saved, error);
}

void rollback_close(Rollback *rollback)
{
    if (!rollback)
        return;
    for (size_t i = 0; i < COUNT_OF(rollback->models); i++)
        model_undo_close(&rollback->models[i]);
    feature_undo_close(&rollback->features);
    free(rollback);
}

static void set_passing_over(Rollback *rollback, bool passes_over)
{
    rollback->state->guard.passes_over = passes_over;
    if (!rollback->stage)
        return;
    resolve_stage_pause(rollback->stage, passes_over);
    for (size_t i = 0; i < challengers_count(rollback->challengers); i++)
        if (challengers_running(rollback->challengers, i))
            resolve_stage_pause(&rollback->challengers->items[i]->resolving, passes_over);
}

void rollback_start(Rollback *rollback, DataLoader *loader, ResolveStage *stage)
{
    rollback->loader = loader;
    rollback->stage = stage;
    set_passing_over(rollback, rollback->state->guard.passes_over);
}

bool rollback_has_features(const Rollback *rollback)
{
    return rollback->features.store && rollback->loader;
}

bool rollback_has_frozen_features(const Rollback *rollback)
{
    return rollback_has_features(rollback) && rollback->features.store->is_frozen;
}

static bool take_snapshot(Rollback *rollback, Error *error)
{
    if (rollback_has_features(rollback))
        feature_undo_advance(&rollback->features);
    for (size_t i = 0; i < COUNT_OF(rollback->models); i++) {
        ModelUndo *model = running_model(rollback, i);
        if (model && !model_undo_advance(model, error))
            return false;
    }
    return true;
}

static bool restore(Rollback *rollback, size_t snapshot, Error *error)
{
    if (rollback_has_features(rollback)) {
        feature_undo_restore(&rollback->features, snapshot);
        loader_freeze_features(rollback->loader);
    }
    set_passing_over(rollback, true);
    for (size_t i = 0; i < COUNT_OF(rollback->models); i++) {
        ModelUndo *model = running_model(rollback, i);
        if (model && !model_undo_restore(model, snapshot, error))
            return false;
    }
    return true;
}

bool rollback_run(Rollback *rollback, GuardCommand command, Error *error)
{
    for (size_t i = 0; i < challengers_count(rollback->challengers); i++)
        rollback->challengers->items[i]->state.step = rollback->state->step;
    if (command == GUARD_SNAPSHOT)
        return take_snapshot(rollback, error);
    if (command == GUARD_RESTORE_OLDER || command == GUARD_RESTORE_NEWER)
        return restore(rollback, command == GUARD_RESTORE_NEWER, error);
    if (command == GUARD_TRAIN)
        set_passing_over(rollback, false);
    else if (rollback_has_features(rollback))
        loader_thaw_features(rollback->loader);
    return true;
}

void rollback_list(const Rollback *rollback, Bytes *words, Bytes *entries)
{
    for (size_t i = 0; i < COUNT_OF(rollback->models); i++)
        if (running_model(rollback, i))
            model_undo_list(&rollback->models[i], entries);
    if (!rollback->is_leader)
        return;
    const FeatureStore *store = rollback->features.store;
    saved_words_begin(words);
    words_put(words, rollback->state->guard.passes_over);
    words_put(words, store && store->is_frozen);
    words_put(words, store ? store->thaws_after : 0);
    if (store)
        feature_undo_save(&rollback->features, words);
    saved_words_list(SAVED, words, entries);
}
