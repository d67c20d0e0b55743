/* What has happened to a model's tables since some moment. */
#pragma once

#include "trainer/model/model.h"

typedef struct Changes {
    TableWatcher watcher;
    Table *table;      /* NULL where the model has none */
    uint64_t *changed; /* a bit for each row, some of which may since have gone */
    size_t changed_count;
    Bytes removed; /* keys */
} Changes;

/* Start from zeroed ones, and close them even if it fails. */
bool changes_open(Changes changes[GROUPS], Model *model, Error *error);
void changes_forget(Changes changes[GROUPS]);
void changes_close(Changes changes[GROUPS]);
