/* A job's output folder: who may write to it, and which checkpoints it keeps. Everything appears in
 * it by one rename, so a kill at any moment leaves either the old or the new. */
#pragma once

#include "pipeline/base/files.h"
#include "pipeline/config/config.h"

typedef struct Output {
    const Config *config;
    const char *folder;
    Path checkpoints, model, published;
    Path draft; /* where the next checkpoint is written */
    int lock;
} Output;

/* Its paths, for a process that writes there only when the one with the lock asks. */
Output output_at(const Config *config);

/* The process that last took the lock. */
uint64_t output_owner(const Output *output);

/* Creates and locks it, and clears away what a killed run left half done. */
bool output_open(Output *output, const Config *config, Error *error);
void output_close(Output *output);

/* Deletes all that the program wrote there, and nothing else. */
bool output_clear(const Output *output, Error *error);

/* The things that are written beside training. One of each kind may be under way. */
typedef enum DraftKind { DRAFT_CHECKPOINT, DRAFT_BASE, DRAFT_DELTA, DRAFT_KINDS } DraftKind;

/* Where it is written, before it gets its name. */
Path output_draft(const Output *output, DraftKind kind);

/* The steps that have checkpoints, newest first. The caller frees them. */
bool output_list(const Output *output, uint64_t **steps, size_t *count, Error *error);
Path output_checkpoint(const Output *output, uint64_t step);

/* The checkpoints that a job still needs, whatever their age. */
enum { MOST_KEPT = 64 };
typedef struct Retention {
    uint64_t model; /* the one that is the model; 0 for the newest */
    uint64_t steps[MOST_KEPT];
    size_t count;
} Retention;

/* Turns the draft into this step's checkpoint, sets the model, and prunes. Any one thread. */
bool output_commit(const Output *output, uint64_t step, const Retention *retention, Error *error);

/* Makes the bundle in this folder the model. */
bool output_set_model(const Output *output, const char *folder, Error *error);

/* Makes the checkpoint in `folder` the newest, and sets the model. Later ones are moved to
 * checkpoints/set_aside, in place of what was there. */
bool output_adopt(const Output *output, const char *folder, uint64_t step,
                  const Retention *retention, Error *error);
