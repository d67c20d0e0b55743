/* The loop of every process but the leader. It obeys the leader's orders, and between them it
 * trains, or answers the trainers if it is a parameter server. */
#pragma once

#include "trainer/checkpoint/snapshot.h"
#include "trainer/distributed/worker_step.h"

/* Returns once the leader ends the job, or the job fails. */
bool worker_run(Worker *worker, Snapshots *snapshots, Error *error);
