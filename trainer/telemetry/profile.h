/* What the trainer's thread spends its time on in this run. */
#pragma once

#include "dist/messaging.h"
#include "pipeline/loader/data_loader.h"

/* On a GPU, PHASE_ARITHMETIC is the time to queue kernels, and to wait while the queue is full. */
typedef enum Phase {
    PHASE_READING,
    PHASE_WAITING, /* for input */
    PHASE_TABLE,
    PHASE_ARITHMETIC,
    PHASE_COMMUNICATING,
    PHASE_UPKEEP,
    PHASES
} Phase;
extern const char *const PHASE_NAMES[PHASES];

typedef struct Profile {
    double seconds[PHASES];
    double until; /* in clock_seconds */

    /* These report how long the thread has waited. Either may be NULL. */
    const DataLoader *loader;
    Messenger *messenger;
    double waited_to_start, resolving;
} Profile;

/* Counts from now. */
void profile_start(Profile *profile, const DataLoader *loader, Messenger *messenger);

/* Adds the time since the last call to this phase, except what was spent on the resolve stage, or
 * waiting for input or for other processes. Returns clock_seconds. */
double profile_add(Profile *profile, Phase phase);
