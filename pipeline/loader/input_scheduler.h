/* Decides which input the next example comes from: the epochs, the order of inputs within each,
 * interleaving, and finally the endless inputs. The order depends only on the position and the
 * config, so a restart does not change it. */
#pragma once

#include "pipeline/loader/input_stream.h"

typedef struct ScheduleOptions {
    const Strings *names;
    InputsExpand *expand;
    bool training;       /* otherwise there is one pass, in the order listed */
    bool keeps_order;    /* train.shuffle leaves the order of the inputs alone */
    bool may_continue;   /* --continue */
    Partition assigned;  /* of the inputs, if trainers divide them */
    uint64_t split_size; /* of the pieces of files, unless the saved position has one; or 0 */
} ScheduleOptions;

typedef struct Scheduled {
    Taken taken;
    const Input *input;
    InputState *input_state;
    uint64_t ordinal; /* of the first example, within the input's pass */
    bool ends_epoch;  /* with TAKE_END: the input was the epoch's last. There may be no input */
    bool ends_all;
} Scheduled;

typedef struct InputScheduler InputScheduler;

/* Lists the inputs, and opens none yet. */
InputScheduler *scheduler_create(LoaderContext *context, const ScheduleOptions *schedule,
                                 Error *error);
void scheduler_destroy(InputScheduler *scheduler);

/* As input_stream_take. The deadline applies only to inputs that may block for ever. With
 * `replayed`, examples are taken only from that run's input. */
Take scheduler_take(InputScheduler *scheduler, const Run *replayed, size_t most, double deadline,
                    Scheduled *scheduled, Error *error);

/* For a join: the side to take from, for as long as it has an input left. */
void scheduler_prefer(InputScheduler *scheduler, bool clicks);

/* Whether the next examples come in an order that depends on timing. */
bool scheduler_is_live(const InputScheduler *scheduler);

/* The current epoch, counted from 1. */
uint64_t scheduler_epoch(const InputScheduler *scheduler);

/* From 0 to 1 over all epochs, or NaN if the total size is unknown. */
double scheduler_progress(const InputScheduler *scheduler);

/* The inputs as first listed. They never change, so any thread may read them. */
const Inputs *scheduler_inputs(const InputScheduler *scheduler);
