/* Tells the consumer group how far training has come. That is for dashboards: the job never reads
 * a commit, and never waits for one while it runs. A failure is logged. One thread at a time. */
#pragma once

#include "pipeline/loader/source.h"

typedef struct Committer Committer;

Committer *committer_open(const Config *config, const char *brokers);

/* The parts are named TOPIC/NUMBER. Those of other topics than these are left out. */
void committer_send(Committer *committer, const Strings *topics, const NamedCursor *parts,
                    size_t count);

/* Waits briefly for the last commit. */
void committer_close(Committer *committer);
