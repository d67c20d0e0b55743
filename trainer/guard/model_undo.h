/* Can take one model and its optimiser back to either of its last two snapshots. A snapshot is a
 * copy of the dense tensors, and an undo log of each table (row_undo.h). In a job of several
 * processes each has the snapshots of its own part, and saves them in its shard of a
 * checkpoint. */
#pragma once

#include "trainer/guard/row_undo.h"
#include "trainer/loop/learner.h"
#include "trainer/model/io/tensor_manifest.h"

/* What a snapshot has beside its tensors. */
typedef struct LearnerPoint {
    uint64_t step, clock; /* the first as learner_step gives it */
    _Alignas(uint64_t) LossScale loss_scale;
} LearnerPoint;

/* The part of a model that a process has, and saves. */
typedef struct ModelShare {
    Partition layers;
    bool holds_rows, is_leader;
} ModelShare;

/* Start from a zeroed one. It must not move once it is open. */
typedef struct ModelUndo {
    Learner *learner;
    const char *name;
    ModelShare share;
    ManifestEntry *entries; /* of the dense tensors */
    size_t entry_count;

    LearnerPoint points[SNAPSHOTS];
    Bytes dense[SNAPSHOTS];
    RowUndo tables[GROUPS];
} ModelUndo;

/* Takes the snapshots from a checkpoint's optimiser file, which may be NULL. If that has none that
 * fit this model, both are the present. Close the undo even if this fails. */
bool model_undo_open(ModelUndo *undo, Learner *learner, const char *name, ModelShare share,
                     const TensorFile *saved, Error *error);
void model_undo_close(ModelUndo *undo);

/* As row_undo_advance and row_undo_restore. */
bool model_undo_advance(ModelUndo *undo, Error *error);
bool model_undo_restore(ModelUndo *undo, size_t snapshot, Error *error);

/* Appends a ManifestEntry for each tensor that this process saves. They point into the undo. */
void model_undo_list(const ModelUndo *undo, Bytes *entries);
