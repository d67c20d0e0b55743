/* A file of JSON lines that a job appends to. Each line starts with a key whose value never
 * decreases, so a restart can remove the lines written after its checkpoint. At 16 MB the file is
 * renamed to NAME.1, which replaces the previous file of that name. */
#pragma once

#include "pipeline/base/json.h"

#include <stddef.h>
#include <stdint.h>

/* Start from a zeroed one. The file is created at the first line. */
typedef struct JsonlLog {
    char *path;
    int descriptor;
    bool is_open, is_dirty;
    uint64_t size;
} JsonlLog;

/* Drops the lines whose first value is above `last`, and a line that was left unfinished. */
bool jsonl_log_open(JsonlLog *log, const char *path, uint64_t last, Error *error);
void jsonl_log_close(JsonlLog *log);

bool jsonl_log_append(JsonlLog *log, const char *lines, size_t size, Error *error);
bool jsonl_log_append_json(JsonlLog *log, json_t *event, Error *error); /* frees the event */
bool jsonl_log_sync(JsonlLog *log, Error *error);
