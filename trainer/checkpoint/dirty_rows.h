/* Records which rows of a model's tables were changed or removed since the last published
 * version. */
#pragma once

#include "trainer/model/model.h"

typedef struct DirtyRows {
    TableWatcher watcher;
    Table *table;      /* NULL where the model has none */
    uint64_t *changed; /* a bit for each row; a marked row may since have been removed */
    size_t changed_count;
    Bytes removed; /* keys */
} DirtyRows;

/* `changes` must be zeroed, and must be closed even if this call fails. */
bool dirty_rows_open(DirtyRows changes[GROUPS], Model *model, Error *error);
void dirty_rows_clear(DirtyRows changes[GROUPS]);
void dirty_rows_close(DirtyRows changes[GROUPS]);
