/* A model that was loaded for scoring, with its config and devices. */
#pragma once

#include "pipeline/base/recovery.h"
#include "pipeline/loader/format.h"
#include "trainer/model/model.h"

typedef struct LoadOptions {
    const Strings *overrides; /* section.key=value; may be NULL */

    /* The model is on the CPU and starts no threads, since each scorer has its own. Only such a
     * model is loaded and updated under recovery points. */
    bool single_thread;
} LoadOptions;

typedef struct LoadedModel {
    Config config;
    Devices devices;
    Model *model;
    Decoding decoding; /* for the records to score, whose labels are optional */
    uint64_t version;  /* the published version, or else the training step */
    uint64_t checksum; /* what the next delta must name as its parent */
    bool is_recoverable;
    Resources resources;
} LoadedModel;

/* Loads one model folder. If memory runs out with LoadOptions.single_thread, it releases what it
 * had loaded, and returns to the caller's recovery point, which must exist. */
LoadedModel *loaded_open(const char *folder, LoadOptions loading, Error *error);
void loaded_close(LoadedModel *loaded);

/* Runs a function that changes the model. What the function allocates belongs to the model. */
RunResult loaded_run(LoadedModel *loaded, Recoverable *function, void *argument, Error *error);
