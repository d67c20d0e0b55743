/* Publishes the model for scoring while it trains: a base, then a delta every publish.every, and a
 * new base once the deltas hold as many rows as the table. model/io/delta_chain.h describes the
 * files. Every function but publisher_open accepts a NULL publisher. */
#pragma once

#include "trainer/checkpoint/snapshot.h"

typedef struct Publisher Publisher;

/* Sets `publisher` if the job publishes. If it does not, any old chain is removed, so that no
 * scorer prefers that to a newer model. */
bool publisher_open(Publisher **publisher, Snapshots *snapshots, Error *error);
void publisher_close(Publisher *publisher);

/* Call between steps. Writes a little more of the versions in progress. */
bool publisher_pump(Publisher *publisher, Error *error);
bool publisher_is_busy(const Publisher *publisher);

/* When a version is due, the loop updates the metrics and then calls publisher_begin_due. */
bool publisher_is_due(const Publisher *publisher, double now);
bool publisher_begin_due(Publisher *publisher, double now, Error *error);

typedef enum PublisherHold {
    HOLD_NOTHING,
    HOLD_AFTER_BASE,  /* only a run's first base is published, or that after publisher_restart */
    HOLD_UNLESS_FIRST /* nothing is published, unless the folder has no version at all */
} PublisherHold;

/* The hold applies to publisher_flush too. */
void publisher_hold(Publisher *publisher, PublisherHold hold);

/* Call before the model goes back to an earlier state. It waits for the versions in progress. The
 * next version is a base without a parent, which is due at once and which every scorer loads. */
bool publisher_restart(Publisher *publisher, Error *error);

/* Publishes the remaining changes, and waits. The state's metrics must be up to date. */
bool publisher_flush(Publisher *publisher, Error *error);

/* The newest version that is complete, or 0. */
uint64_t publisher_version(const Publisher *publisher);
bool publisher_is_withholding(const Publisher *publisher);
