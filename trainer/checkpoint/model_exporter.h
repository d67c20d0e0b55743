/* Keeps model/ up to date in a job of several processes, from a thread of its own. Streaming the
 * shards into one file takes longer than writing them, so neither training nor the next checkpoint
 * waits for it. Of the checkpoints that are committed meanwhile, only the last is exported.
 *
 * Only the training thread may call these functions. An export starts only in `pump` and `finish`,
 * which must not be called while a checkpoint is being written. That checkpoint's pruning then
 * knows, from model_exporter_step, which folder to spare. */
#pragma once

#include "trainer/checkpoint/output_dir.h"

#include <pthread.h>

/* Start from a zeroed one. */
typedef struct ModelExporter {
    const Output *output;
    uint64_t newest;     /* the step of the last request */
    Retention retention; /* as of that request */
    bool is_requested;   /* that request has not been begun */
    bool owes_pruning;   /* a checkpoint may have been spared for an export */

    bool is_running;
    pthread_t thread;
    uint64_t step; /* which the thread exports */
    _Atomic bool is_done, is_abandoned;
    Error error; /* belongs to the thread until it is done */
} ModelExporter;

/* Call once the checkpoint of this step is committed. */
void model_exporter_request(ModelExporter *exporter, const Output *output, uint64_t step,
                            const Retention *retention);

/* The step whose checkpoint the thread is reading, or NO_STEP. */
uint64_t model_exporter_step(const ModelExporter *exporter);

/* `pump` begins the requested export if the one before is done. `finish` waits for both. Either
 * fails if an export has failed. */
bool model_exporter_pump(ModelExporter *exporter, Error *error);
bool model_exporter_finish(ModelExporter *exporter, Error *error);

/* Makes a running export end soon, and begins no other. The next run brings model/ up to date. */
void model_exporter_abandon(ModelExporter *exporter);
