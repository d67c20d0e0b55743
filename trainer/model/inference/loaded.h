/* A model that was loaded for scoring, with its config and devices. */
#pragma once

#include "pipeline/base/recovery.h"
#include "pipeline/loader/format.h"
#include "trainer/model/model.h"

#include <pthread.h>

typedef struct LoadOptions {
    const Strings *overrides; /* section.key=value; may be NULL */

    /* The model starts no threads, since each scorer has its own. Only such a model is loaded and
     * updated under recovery points. It is on the CPU, unless `device` is set. */
    bool single_thread;

    /* With DEVICE_AUTO only a text model gets a GPU. A request for a click model is so little
     * arithmetic that the CPU's threads, side by side, answer sooner. */
    const DeviceOptions *device;

    bool is_int8;            /* as if score.precision = int8 were among the overrides */
    const Strings *ensemble; /* if not NULL, it replaces answer.ensemble */
} LoadOptions;

/* A further model of answer.ensemble. */
typedef struct LoadedMember {
    Config config;
    Model *model;
} LoadedMember;

typedef struct LoadedModel {
    Config config;
    Devices devices;
    Model *model;
    Decoding decoding; /* for the records to score, whose labels are optional */
    uint64_t version;  /* the published version, or else the training step */
    uint64_t checksum; /* what the next delta must name as its parent */
    bool is_recoverable;
    Resources resources;

    LoadedMember *members;
    size_t member_count;

    /* A GPU takes one request at a time, so all scorers of a model on a GPU hand their requests to
     * this one. It is closed with the model. */
    pthread_mutex_t gpu_lock;
    struct Scorer *gpu_scorer;
    void (*close_gpu_scorer)(struct Scorer *scorer);
} LoadedModel;

/* Loads one model folder. If memory runs out with LoadOptions.single_thread, it releases what it
 * had loaded, and returns to the caller's recovery point, which must exist. */
LoadedModel *loaded_open(const char *folder, LoadOptions loading, Error *error);

/* Refuses a transformers model, as loaded_open would, from the folder's small files alone. Errors
 * call it `name`. */
bool loaded_check_foreign(const char *folder, const char *name, const Strings *overrides,
                          Error *error);

void loaded_close(LoadedModel *loaded);

/* Runs a function that changes the model. What the function allocates belongs to the model. */
RunResult loaded_run(LoadedModel *loaded, Recoverable *function, void *argument, Error *error);
