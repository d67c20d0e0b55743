/* The loop of every process but the leader. It handles the leader's orders. Between them a trainer
 * trains, and a parameter server answers the trainers. */
#pragma once

#include "trainer/checkpoint/snapshot.h"
#include "trainer/distributed/worker_step.h"

/* Returns once the leader ends the job, or the job fails. */
bool worker_run(Worker *worker, Snapshots *snapshots, Error *error);
