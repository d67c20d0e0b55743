/* Keeps a loaded model up to date with what a job writes. One thread polls while any number score.
 * A delta is checked before it is applied, and applied while no one is scoring. A base is loaded
 * beside the old model, and then takes its place. */
#pragma once

#include "trainer/model/inference/loaded.h"

typedef struct HotReload HotReload;

/* `path` is a job's output folder, its model/ or published/, or any bundle; it need not exist yet.
 * With `live`, a job's published chain is preferred to its model/. `pin` is 0 or the version at
 * which to stay. The overrides outlive the follower. */
HotReload *hot_reload_create(const char *path, Loading loading, bool live, uint64_t pin);
void hot_reload_destroy(HotReload *reload);

/* Catches up. A broken chain is an error, and leaves the last good version in use. It is no error
 * that there is no model yet, unless one is `required`. */
bool hot_reload_poll(HotReload *reload, bool required, Error *error);

/* The model, or NULL if there is none yet; it stays as it is until the release that must follow.
 * `generation` changes whenever it is another object than before. */
Loaded *hot_reload_acquire(HotReload *reload, uint64_t *generation);
void hot_reload_release(HotReload *reload);
