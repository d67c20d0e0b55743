/* A job's output folder: its lock, and which checkpoints it keeps. Each checkpoint or model
 * appears by one rename, so a kill at any moment leaves either the old one or the new one. */
#pragma once

#include "pipeline/base/files.h"
#include "pipeline/config/config.h"

#define NO_STEP UINT64_MAX

typedef struct Output {
    const Config *config;
    const char *folder;
    Path checkpoints, model, published;
    Path draft; /* where the next checkpoint is written */
    int lock;
} Output;

/* Fills in the paths without locking, for a process that writes only when the leader asks. */
Output output_at(const Config *config);

/* The id of the process that last took the lock, or UINT64_MAX if the lock file is unreadable. */
uint64_t output_owner(const Output *output);

/* For the other processes: fails unless they find the `owner` that the leader found. */
bool output_check_owner(const Output *output, uint64_t owner, Error *error);

/* Creates and locks the folder, and cleans up what a killed run left half done. */
bool output_open(Output *output, const Config *config, Error *error);
void output_close(Output *output);

/* Fails if the folder has been deleted or replaced since it was locked, since another job may now
 * own that path. Call it before writing there. Any thread. */
bool output_check_lock(const Output *output, Error *error);

/* Deletes all that the program wrote there, and nothing else. */
bool output_clear(const Output *output, Error *error);

/* The things that are written in the background. One of each kind may be in progress. */
typedef enum DraftKind { DRAFT_CHECKPOINT, DRAFT_BASE, DRAFT_DELTA, DRAFT_KINDS } DraftKind;

/* The temporary folder in which that kind is written, before it is renamed. */
Path output_draft(const Output *output, DraftKind kind);

/* The steps that have checkpoints, newest first. The caller frees them. */
bool output_list(const Output *output, uint64_t **steps, size_t *count, Error *error);
Path output_checkpoint(const Output *output, uint64_t step);

/* A challenger's model folder, inside a checkpoint's. */
Path output_challenger(const char *checkpoint, const char *name);

/* The checkpoints that a job still needs, whatever their age. */
enum { MOST_KEPT = 64 };
typedef struct Retention {
    uint64_t model; /* the step that model/ holds; 0 for the newest */
    uint64_t steps[MOST_KEPT];
    size_t count;
} Retention;

/* The step whose checkpoint model/ is to hold, if `newest` is the last. */
uint64_t output_model_step(const Output *output, uint64_t newest, const Retention *retention);

/* The three steps that follow the writing of a checkpoint. Each is for any one thread at a time.
 * `commit` turns the draft into this step's checkpoint. `set_model` makes model/ hold the model
 * that is in `folder`, and takes as long as a copy if that has shards; another thread can make it
 * fail sooner by setting `stop`, unless that is NULL. `prune` deletes the checkpoints that are no
 * longer needed, except that of step `in_use`, which may be NO_STEP.
 *
 * `set_model` merges any LoRA adapters into model/, and also writes them to adapter/. */
bool output_commit(const Output *output, uint64_t step, Error *error);
bool output_set_model(const Output *output, const char *folder, const _Atomic bool *stop,
                      Error *error);
bool output_prune(const Output *output, const Retention *retention, uint64_t in_use, Error *error);

/* Whether model/ was made from this checkpoint. Its files are not verified. */
bool output_model_is_current(const Output *output, const char *folder);

/* Makes the checkpoint in `folder` the newest. Later ones are moved to
 * checkpoints/set_aside, in place of what was there. */
bool output_adopt(const Output *output, const char *folder, uint64_t step, Error *error);
