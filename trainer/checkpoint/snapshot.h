/* The model's tensors as of one moment, written beside training into a draft folder. Of several
 * processes, each that holds some of the model writes a part, and the leader then joins the parts.
 * So the files are the same however many there were. */
#pragma once

#include "dist/wire.h"
#include "trainer/checkpoint/async_writer.h"
#include "trainer/loop/job.h"

typedef enum Sort { SORT_CHECKPOINT, SORT_BASE, SORT_DELTA, SORTS } Sort;

typedef struct SnapshotOptions {
    Sort sort;    /* one of each may be under way */
    bool is_head; /* the next delta counts from here */
    const ManifestEntry *extras;
    size_t extra_count;

    /* Runs on another thread, once the tensors are durable. */
    bool (*conclude)(void *context, Error *error);
    void *context;
} SnapshotOptions;

typedef struct Snapshot Snapshot;

Path snapshot_folder(const Job *job, Sort sort);

/* For the leader. The rest is as in export.h. */
Snapshot *snapshot_begin(Job *job, const SnapshotOptions *options, Error *error);
bool snapshot_pump(Snapshot *snapshot);
bool snapshot_finish(Snapshot *snapshot, Error *error);

/* The next delta counts from here, although nothing is taken. */
void snapshot_clear_dirty_rows(Job *job);

/* For the others: begins the part that the leader has ordered, and gets on with those begun. */
bool snapshot_obey(Job *job, Message *order, Error *error);
bool snapshot_pump_parts(Job *job, bool *is_busy, Error *error);
