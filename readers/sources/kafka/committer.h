/* Commits the trained offsets to the consumer group, for lag dashboards only. The job never reads a
 * commit, and never waits for one while it runs. A failure is logged. Only one thread may call at a
 * time. */
#pragma once

#include "pipeline/loader/source.h"

typedef struct Committer Committer;

Committer *committer_open(const Config *config, const char *brokers);

/* The parts are named TOPIC/NUMBER. Parts whose topic is not in `topics` are ignored. */
void committer_send(Committer *committer, const Strings *topics, const NamedCursor *parts,
                    size_t count);

/* Waits briefly for the last commit. */
void committer_close(Committer *committer);
