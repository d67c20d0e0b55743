/* Publishes the model for scoring while it trains: a base, then a delta every publish.every, and a
 * new base once the deltas outweigh the old one. model/io/delta_chain.h describes the result. All
 * but `open` accept NULL. */
#pragma once

#include "trainer/checkpoint/snapshot.h"

typedef struct Publisher Publisher;

/* Sets `publisher` if the job publishes. If it does not, any old chain is removed, so that no
 * scorer prefers that to a newer model. */
bool publisher_open(Publisher **publisher, Snapshots *snapshots, Error *error);
void publisher_close(Publisher *publisher);

/* Between steps: writes some more of what is under way. */
bool publisher_pump(Publisher *publisher, Error *error);
bool publisher_is_busy(const Publisher *publisher);

/* If something is then due, the loop reads the metrics, and has it begin that. */
bool publisher_is_due(const Publisher *publisher, double now);
bool publisher_begin_due(Publisher *publisher, double now, Error *error);

/* Publishes what is left, and waits. The state's metrics are fresh. */
bool publisher_flush(Publisher *publisher, Error *error);

/* The newest version that is complete, or 0. */
uint64_t publisher_version(const Publisher *publisher);
bool publisher_is_withholding(const Publisher *publisher);
