/* Can take an embedding table back to either of its last two snapshots, without a copy of the
 * table.
 *
 * Each snapshot has an undo log of what happened until the next: the keys that were added, and a
 * copy of each row from just before its first change. The resolve stage fills the newest log, as a
 * watcher of the table. All functions here need that stage to be at rest. */
#pragma once

#include "pipeline/base/bytes.h"
#include "trainer/model/embedding/placement.h"

/* The older snapshot is 0, and the newer is 1. They may be the same. */
enum { SNAPSHOTS = 2 };

typedef struct RowLog {
    Bytes rows;  /* whole rows of the table */
    Bytes added; /* keys */
} RowLog;

typedef struct RowUndo {
    TableWatcher watcher;
    Embeddings *embeddings; /* NULL until it is open */
    RowLog logs[SNAPSHOTS];

    /* Bits by row number: the row's key is not new, and the newest log needs no more of the row. */
    uint64_t *existing, *logged;
} RowUndo;

/* `undo` is zeroed but for any logs from a checkpoint. Close it even if this fails. */
bool row_undo_open(RowUndo *undo, Embeddings *embeddings, Error *error);
void row_undo_close(RowUndo *undo);

/* The newer snapshot becomes the older, and the present the newer. */
bool row_undo_advance(RowUndo *undo, Error *error);

/* Takes the table back to that snapshot, whose clock is given. Both snapshots are then that one.
 * The counts of the keys that await admission are cleared. */
bool row_undo_restore(RowUndo *undo, size_t snapshot, uint64_t clock, Error *error);
