/* Writes the model's tensors as of one moment into a draft folder, while training goes on. In a job
 * of several processes, each one that holds some of the model writes its own part (parts.h). */
#pragma once

#include "trainer/checkpoint/challenger_files.h"
#include "trainer/distributed/process_group.h"
#include "trainer/loop/rollback.h"

/* The state that a process needs to take snapshots. Zero it, and set the first five members. */
typedef struct Snapshots {
    Learner *learner;
    const Output *output;
    DataLoader *loader;      /* NULL on a parameter server */
    ProcessGroup *processes; /* NULL in a job of one process */
    Rollback *rollback;      /* NULL without a guard. Checkpoints have its snapshots */

    AsyncWriter *parts[DRAFT_KINDS]; /* the parts that the leader has requested */
    Path folders[DRAFT_KINDS];

    /* Of the checkpoint that is being written. */
    ChallengerWriters challengers;
    HolderSums own_sums;
    HolderSums *holder_sums; /* the leader's, by rank; complete once the tensors are durable */
} Snapshots;

/* Waits for the parts that are being written. */
void snapshots_close(Snapshots *snapshots);

/* model.json, as of this step. */
json_t *snapshots_describe_model(const Snapshots *snapshots);

/* The same for a challenger, which has read the same inputs as the champion. */
json_t *snapshots_describe_other(const Snapshots *snapshots, const Learner *challenger);

/* Gives the model the layout of its first records, and the counts of its values so far. `position`
 * is what a checkpoint is about to save, or NULL. */
void snapshots_note_inputs(const Snapshots *snapshots, const json_t *position);

typedef struct SnapshotOptions {
    DraftKind draft_kind;
    bool is_head; /* the next delta holds what changes after this snapshot */
    const ManifestEntry *extras;
    size_t extra_count;

    /* Runs on another thread, once the tensors are durable. */
    bool (*on_durable)(void *context, Error *error);
    void *context;
} SnapshotOptions;

typedef struct Snapshot Snapshot;

/* For the leader. They work as the functions of async_writer.h do. */
Snapshot *snapshot_begin(Snapshots *snapshots, const SnapshotOptions *options, Error *error);
bool snapshot_pump(Snapshot *snapshot);
bool snapshot_finish(Snapshot *snapshot, Error *error);

/* Makes every process clear its record of changed rows, without taking a snapshot. */
void snapshot_clear_dirty_rows(Snapshots *snapshots);

/* For the other processes. The first begins the part that the leader has requested. The second
 * writes a little more of the parts in progress. */
bool snapshot_begin_requested_part(Snapshots *snapshots, Message *order, Error *error);
bool snapshot_pump_parts(Snapshots *snapshots, bool *is_busy, Error *error);
