/* Keeps a loaded model up to date with what a job writes. One thread polls while any number score.
 * A delta is read and checked first, and then applied under a write lock. A base is loaded beside
 * the old model, and then replaces it. Scorers see no model until the first poll that finds one has
 * applied all the deltas that it can.
 *
 * With LoadOptions.single_thread, a poll that runs out of memory returns an error. */
#pragma once

#include "trainer/model/inference/loaded.h"

typedef struct HotReload HotReload;

/* `path` is a job's output folder, its model/ or published/, or any model folder. It need not exist
 * yet. With `live`, a job's published/ is preferred to its model/. `pin` is the version at which to
 * stay, or 0. LoadOptions.overrides must outlive the HotReload. */
HotReload *hot_reload_create(const char *path, LoadOptions loading, bool live, uint64_t pin);
void hot_reload_destroy(HotReload *reload);

/* As hot_reload_create with `live` and no pin, but returns NULL if memory runs out. */
HotReload *hot_reload_try_create(const char *path, LoadOptions loading, Error *error);

/* Loads whatever is new. After an error, the last good version stays in use. That there is no model
 * yet is an error only if one is `required`. */
bool hot_reload_poll(HotReload *reload, bool required, Error *error);

/* Takes the read lock, and returns the model, or NULL if there is none yet. Call hot_reload_release
 * in either case. `generation` changes whenever a newly loaded model has replaced the old one. */
LoadedModel *hot_reload_acquire(HotReload *reload, uint64_t *generation);
void hot_reload_release(HotReload *reload);

typedef struct ReloadStatus {
    bool has_model;
    bool is_updating;      /* hot_reload_acquire would wait, perhaps behind a long request */
    uint64_t version, ids; /* 0 without a model */
} ReloadStatus;

/* It never waits. Any thread may call it. */
ReloadStatus hot_reload_status(const HotReload *reload);
