/* Publishes the model for scoring as it trains: a base, then a delta every publish.every, and a new
 * base once the deltas outweigh the old. model/chain.h describes the result. All but `open` accept
 * NULL. */
#pragma once

#include "trainer/loop/job.h"

typedef struct Publisher Publisher;

/* Sets job->publisher if the job publishes. If it does not, an old chain is removed, so that no
 * scorer prefers it to a newer model. */
bool publisher_open(Job *job, Error *error);
void publisher_close(Publisher *publisher);

/* Between steps. */
bool publisher_tend(Publisher *publisher, double now, Error *error);
bool publisher_is_busy(const Publisher *publisher);

/* Publishes what is left, and waits. */
bool publisher_flush(Publisher *publisher, Error *error);

/* The newest that is complete, or 0. */
uint64_t publisher_version(const Publisher *publisher);
bool publisher_is_withholding(const Publisher *publisher);
