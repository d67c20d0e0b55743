/* The global shuffle: a trainer sends each example that it reads to a random trainer, and trains
 * on the examples that it receives. A trainer's position advances when it sends, so before a
 * checkpoint every trainer must train all that it was sent. Any fault is reported through the
 * messenger, and fails the job. */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/learner.h"

typedef struct GlobalShuffle GlobalShuffle;

GlobalShuffle *global_shuffle_create(const Learner *learner, ProcessGroup *processes);
void global_shuffle_destroy(GlobalShuffle *shuffle); /* which may be NULL */

/* False while some trainer has not acknowledged too many of this trainer's messages. */
bool global_shuffle_has_room(GlobalShuffle *shuffle);
void global_shuffle_scatter(GlobalShuffle *shuffle, const Examples *examples);

/* Returns a batch, which stays valid until the second call after this one, or NULL. With
 * `may_wait` it waits briefly. A partial batch is returned once nothing has arrived for a while,
 * or at once with `is_last`. */
Features *global_shuffle_take(GlobalShuffle *shuffle, bool may_wait, bool is_last);

/* `flush` tells every trainer how many examples this one has sent it. The shuffle is drained once
 * it has that count from every trainer, and has returned all those examples in batches. */
void global_shuffle_flush(GlobalShuffle *shuffle);
bool global_shuffle_is_drained(GlobalShuffle *shuffle);
