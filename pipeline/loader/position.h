/* A job's position in its inputs: a cursor for each part of each input that it remembers, and
 * the shuffle window that is partly trained.
 *
 * Everything is kept twice. The batcher updates the AHEAD copy, and records its changes in an
 * Advance that travels with a batch. The trainer applies the Advance to the TRAINED copy once the
 * batch is trained. Only the TRAINED copy is saved. */
#pragma once

#include "pipeline/base/json.h"
#include "pipeline/features/store.h"
#include "pipeline/loader/source.h"

#include <pthread.h>

typedef enum Side { AHEAD, TRAINED } Side;

typedef struct PartitionState {
    char *name; /* Part.name */
    Cursor cursors[2];
    _Atomic uint64_t available; /* Part.available, as last seen */
    bool moved;
} PartitionState;

typedef struct EpochState {
    uint64_t passes;        /* begun */
    uint64_t taken;         /* examples, in the latest pass */
    uint64_t stamp;         /* Input.stamp when that was last read */
    uint64_t bad, most_bad; /* records in the latest pass, and in any */
    bool open;              /* that pass has not ended */
    bool abandoned;         /* the pass is open, but the user chose to continue without the input */
} EpochState;

/* The state of one input. An InputState or PartitionState never moves in memory.
 *
 * To forget an input, the batcher sets `is_forgotten` and touches it. The trainer sets
 * `is_released` when it applies that move, which is the last to point to the state. The batcher
 * then frees it. */
typedef struct InputState {
    char *identity, *name;
    char *first_identity; /* if it has been renamed, or else NULL */
    uint64_t file;        /* Input.file */
    bool is_divided;      /* it is a piece of a file, and not the last */
    bool is_replaced;     /* its identity now belongs to another input */
    bool is_copy;         /* its records are trained from other inputs */
    bool is_in_window;    /* of the checkpoint that was loaded */
    bool is_forgotten;
    _Atomic bool is_released;
    uint64_t listings_missed;
    EpochState epoch_states[2];
    PartitionState **partitions;
    size_t partition_count, partition_capacity;
    bool moved;
    /* Set under the lock. is_shared_out: the input has been assigned to a trainer. is_foreign:
     * another trainer reads it. is_shared: each trainer reads some of its partitions. */
    bool is_shared_out, is_foreign, is_shared;
    size_t index; /* in Position.input_states */
    size_t slot;  /* its place among the inputs that are listed now, or SIZE_MAX */
} InputState;

typedef struct Totals {
    uint64_t records, bad; /* examples that were read, and records that could not be */
    uint64_t outliers;     /* records whose times were not believed */
    uint64_t dropped[DROPS];
    EventClock clock; /* for eviction by time */
    InputState *last; /* where the last example came from */
} Totals;

/* Consecutive examples from one input. */
typedef struct Run {
    InputState *input_state;
    uint64_t pass, count;
    bool ended; /* and then the input ended */
} Run;

/* How to fill a shuffle window again, starting from the cursors. It has no runs between windows. */
typedef struct Window {
    Run *runs;
    size_t run_count, run_capacity;
    uint64_t seed, checksum, emitted;
    bool ends_batch, ends_epoch;
} Window;

typedef struct Move {
    InputState *input_state;         /* set together with `epoch_state`, or else NULL */
    PartitionState *partition_state; /* set together with `cursor`, or else NULL */
    EpochState epoch_state;
    bool forgets_input;
    Cursor cursor;
} Move;

typedef struct Advance {
    Move *moves;
    size_t move_count, move_capacity;
    Totals totals; /* if there are moves */
    Window window; /* all of it if `new_window`, and otherwise only `emitted` */
    bool new_window;
    FeatureChanges features; /* those of the records that its moves pass */
    ValueCounts values;      /* of its batch, and of the records that its moves pass */

    /* It has the first move of a partition whose start may depend on the moment, as with
     * kafka.start = end. That has to be saved at once, or a restart would choose again and lose
     * what came between. */
    bool opens_partition;
} Advance;

typedef struct Position {
    /* Guards the lists of inputs and of partitions, which the batcher extends. */
    pthread_mutex_t lock;
    Strings names; /* the inputs as the config gave them */
    InputState **input_states;
    size_t input_count, input_capacity;
    uint64_t split_size;    /* of the pieces that files are cut into, for the whole job; or 0 */
    int64_t followed_since; /* when data.follow was first set, or 0 */
    Totals totals[2];
    ValueCounts values;   /* of the trained side. The data loader saves them */
    json_t *other_clocks; /* the saved Totals.clock of the trainers after the first, by rank */
    Window window;        /* of the trained side */
    Advance moved;        /* what the batcher has changed since the last position_cut */
} Position;

/* `saved` may be NULL, for a job that has read nothing. */
Position *position_create(const json_t *saved, Error *error);
void position_destroy(Position *position);

/* For a trainer other than the first, which alone keeps the job's saved totals and shuffle window.
 */
void position_become_follower(Position *position, uint32_t rank);

/* For the batcher. It calls `touch` on whatever it changes; either argument may be NULL. */
InputState *position_add_input(Position *position, const char *identity, const char *name);
void position_set_input(Position *position, InputState *input_state, const Input *input);
void position_mark_replaced(Position *position, InputState *input_state);
void position_mark_copy(Position *position, InputState *input_state);
void position_rename_partition(Position *position, PartitionState *partition_state,
                               const char *name);
/* Adds a state for `input` that is as far as `original`. */
InputState *position_copy_input(Position *position, const InputState *original, const Input *input);
void position_free_forgotten(Position *position);
PartitionState *position_add_partition(Position *position, InputState *input_state,
                                       const char *name);
void position_touch(Position *position, InputState *input_state, PartitionState *partition_state);
void position_cut(Position *position, Advance *advance);

/* For the trainer. */
void position_apply(Position *position, const Advance *advance);
json_t *position_save(Position *position);

/* Merges into `saved` the position of another trainer, which read the inputs in `assigned`. */
void position_merge(json_t *saved, const json_t *other, Partition assigned, bool is_joined);

void window_copy(Window *to, const Window *from);
void advance_free(Advance *advance);
