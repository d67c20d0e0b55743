/* How a trainer takes a step when other processes hold some of the model. The strategies are in
 * trainer/distributed/. A job of one process has none. */
#pragma once

#include "trainer/loop/learner.h"

typedef struct Strategy Strategy;
struct Strategy {
    RemoteTables remote;
    Learner *learner;
    struct ProcessGroup *processes;
    size_t peers; /* how many batches like this one go into an update */

    /* In place of learner_begin. It may replace the totals with those of all the trainers. */
    bool (*begin)(Strategy *strategy, Features *features, BatchTotals *totals, Error *error);
    bool (*update)(Strategy *strategy, Error *error); /* in place of learner_update */
    void (*close)(Strategy *strategy);

    /* The rest may be NULL. */

    /* Is called once the model has its first weights. */
    void (*start)(Strategy *strategy);

    /* Asks ahead of time for the rows that `begin` will need. */
    void (*request)(Strategy *strategy, Features *features);

    /* Waits until all its updates are applied, and fetches the latest dense weights. */
    bool (*settle)(Strategy *strategy, Error *error);

    /* Gives the leader the rows that it asks for while it scores a batch. */
    bool (*assist)(Strategy *strategy, Error *error);
};
