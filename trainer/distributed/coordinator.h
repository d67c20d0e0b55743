/* What the leader asks of the other processes, on behalf of the training loop. */
#pragma once

#include "trainer/distributed/worker_step.h"
#include "trainer/telemetry/input_status.h"
#include "trainer/telemetry/process_stats.h"

typedef struct Coordinator Coordinator;

/* For the leader. The worker must have been started. It and `rejects` must outlive the
 * coordinator. */
Coordinator *coordinator_create(Worker *worker, JsonlLog *rejects);
void coordinator_destroy(Coordinator *coordinator); /* which may be NULL */

/* As step_take, for the whole job. With `may_run_on`, the other trainers may go on to the step
 * after this one without waiting for an order. */
StopReason coordinator_step(Coordinator *coordinator, bool may_run_on, Error *error);

/* Whether they have. The leader must then take that step before it gives any order. It accepts
 * NULL. */
bool coordinator_is_behind(const Coordinator *coordinator);

/* Brings the state's totals up to date with those of all the processes. */
bool coordinator_read_metrics(Coordinator *coordinator, Error *error);

/* Pauses all trainers until the next step, with every update applied, and reads the metrics. With
 * `whole_windows`, each trainer that has its own inputs first finishes its shuffle window. */
bool coordinator_pause(Coordinator *coordinator, bool whole_windows, Error *error);

/* Pauses all trainers, and fetches the weights that the leader needs for an evaluation. */
bool coordinator_prepare_scoring(Coordinator *coordinator, Error *error);

/* As loader_save, for all the trainers. They must be paused. */
json_t *coordinator_position(Coordinator *coordinator, Bytes *pending, Error *error);

/* These are as of the last reading of the metrics. `stats` gives NULL for a NULL coordinator.
 * `add_inputs` adds the status of the inputs that other trainers own. */
const ProcessStats *coordinator_stats(const Coordinator *coordinator);
void coordinator_add_inputs(const Coordinator *coordinator, InputStatus *status);

/* `dist` in summary.json. */
json_t *coordinator_summary(const Coordinator *coordinator);
