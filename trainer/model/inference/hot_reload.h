/* Keeps a loaded model up to date with what a job writes. One thread polls while any number score.
 * A delta is checked before it is applied, and applied while no one is scoring. A base is loaded
 * beside the old model, and then takes its place. */
#pragma once

#include "trainer/model/inference/loaded.h"

typedef struct Follower Follower;

/* `path` is a job's output folder, its model/ or published/, or any bundle; it need not exist yet.
 * With `live`, a job's published chain is preferred to its model/. `pin` is 0 or the version at
 * which to stay. The overrides outlive the follower. */
Follower *follower_create(const char *path, Loading loading, bool live, uint64_t pin);
void follower_destroy(Follower *follower);

/* Catches up. A broken chain is an error, and leaves the last good version in use. It is no error
 * that there is no model yet, unless one is `required`. */
bool follower_poll(Follower *follower, bool required, Error *error);

/* The model, or NULL if there is none yet; it stays as it is until the release that must follow.
 * `generation` changes whenever it is another object than before. */
Loaded *follower_acquire(Follower *follower, uint64_t *generation);
void follower_release(Follower *follower);
