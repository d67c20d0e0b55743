/* What has happened to a model's tables since some moment. */
#pragma once

#include "trainer/model/model.h"

typedef struct DirtyRows {
    TableWatcher watcher;
    Table *table;      /* NULL where the model has none */
    uint64_t *changed; /* a bit for each row, some of which may since have gone */
    size_t changed_count;
    Bytes removed; /* keys */
} DirtyRows;

/* Start from zeroed ones, and close them even if it fails. */
bool dirty_rows_open(DirtyRows changes[GROUPS], Model *model, Error *error);
void dirty_rows_forget(DirtyRows changes[GROUPS]);
void dirty_rows_close(DirtyRows changes[GROUPS]);
