/* The global shuffle: a trainer deals each example that it reads to a random trainer, and trains on
 * what it is dealt. A reader's position moves as it deals, so a cut first drains every mixer. Any
 * fault fails the mesh. */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/learner.h"

typedef struct GlobalShuffle GlobalShuffle;

GlobalShuffle *global_shuffle_create(const Learner *learner, ProcessGroup *processes);
void global_shuffle_destroy(GlobalShuffle *shuffle); /* which may be NULL */

/* False while some trainer has too much of what this one dealt still to take. */
bool global_shuffle_has_room(GlobalShuffle *shuffle);
void global_shuffle_scatter(GlobalShuffle *shuffle, const Examples *examples);

/* A batch, which lasts until the second call after, or NULL. It `may_wait` briefly. A part batch is
 * given once nothing has come for a while, or at once if it `is_last`. */
Features *global_shuffle_take(GlobalShuffle *shuffle, bool may_wait, bool is_last);

/* Tells all how many examples it has dealt them. It is drained once it has heard that from all, and
 * has given out just so many. */
void global_shuffle_mark(GlobalShuffle *shuffle);
bool global_shuffle_is_drained(GlobalShuffle *shuffle);
