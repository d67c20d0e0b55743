/* A file of JSON lines that a job appends to. Each line starts with a key whose value never falls,
 * so a restart can take back what was written after its checkpoint. At 16 MB the file becomes
 * NAME.1, replacing the one before, so two files bound it. */
#pragma once

#include "pipeline/base/json.h"

#include <stddef.h>
#include <stdint.h>

/* Start from a zeroed one. The file is created at the first line. */
typedef struct Journal {
    char *path;
    int descriptor;
    bool is_open, is_dirty;
    uint64_t size;
} Journal;

/* Drops the lines whose first value is above `last`, and a line that was left unfinished. */
bool journal_open(Journal *journal, const char *path, uint64_t last, Error *error);
void journal_close(Journal *journal);

bool journal_append(Journal *journal, const char *lines, size_t size, Error *error);
bool journal_append_json(Journal *journal, json_t *event, Error *error); /* takes it over */
bool journal_sync(Journal *journal, Error *error);
