/* The implementations of Strategy. The learner and the process group must outlive a strategy. */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/strategy.h"

/* Trainers alone: each holds some of the rows, and they all-reduce the dense gradients. */
Strategy *collective_open(Learner *learner, ProcessGroup *processes, Error *error);

/* Each step pulls its weights from the parameter servers, and pushes its gradients. */
Strategy *pserver_client_open(Learner *learner, ProcessGroup *processes);

/* Each trainer updates a model of its own, and exchanges changes with the servers now and then. */
Strategy *geo_open(Learner *learner, ProcessGroup *processes);
