/* Writes the model's tensors as of one moment into a draft folder, while training goes on. In a job
 * of several processes, each one that holds some of the model writes a part, and the leader joins
 * the parts. So the files are the same however many processes there were. */
#pragma once

#include "trainer/checkpoint/async_writer.h"
#include "trainer/distributed/process_group.h"
#include "trainer/loop/learner.h"

/* What a process takes its snapshots of. Start from a zeroed one with the first four members set.
 */
typedef struct Snapshots {
    Learner *learner;
    const Output *output;
    DataLoader *loader;      /* NULL on a parameter server */
    ProcessGroup *processes; /* NULL in a job of one process */

    AsyncWriter *parts[DRAFT_KINDS]; /* those that the leader has ordered */
    Path part_folders[DRAFT_KINDS];
} Snapshots;

/* Waits for the parts that are being written. */
void snapshots_close(Snapshots *snapshots);

/* model.json, as of this step. */
json_t *snapshots_describe_model(const Snapshots *snapshots);

typedef struct SnapshotOptions {
    DraftKind draft_kind;
    bool is_head; /* the next delta holds what changes after this snapshot */
    const ManifestEntry *extras;
    size_t extra_count;

    /* Runs on another thread, once the tensors are durable. */
    bool (*conclude)(void *context, Error *error);
    void *context;
} SnapshotOptions;

typedef struct Snapshot Snapshot;

/* For the leader. They work as the functions of async_writer.h do. */
Snapshot *snapshot_begin(Snapshots *snapshots, const SnapshotOptions *options, Error *error);
bool snapshot_pump(Snapshot *snapshot);
bool snapshot_finish(Snapshot *snapshot, Error *error);

/* Every process forgets which rows have changed, although no snapshot is taken. */
void snapshot_clear_dirty_rows(Snapshots *snapshots);

/* For the other processes: begins the part that the leader has ordered; and writes some more of the
 * parts that are begun. */
bool snapshot_obey(Snapshots *snapshots, Message *order, Error *error);
bool snapshot_pump_parts(Snapshots *snapshots, bool *is_busy, Error *error);
