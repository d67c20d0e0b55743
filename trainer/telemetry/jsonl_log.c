#include "trainer/telemetry/jsonl_log.h"

#include "pipeline/base/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROTATED_AT = 16 << 20 };

static bool rewind_file(const char *path, uint64_t last, uint64_t *size, Error *error)
{
    Bytes text = {0};
    bool read = !file_exists(path) || file_read(path, SIZE_MAX, &text, error);
    const char *end;
    for (*size = 0; read && text.size && (end = strchr(text.data + *size, '\n'));
         *size = (uint64_t)(end + 1 - text.data)) {
        const char *colon = strchr(text.data + *size, ':');
        if (colon && strtoull(colon + 1, NULL, 10) > last)
            break;
    }
    bool rewound = read;
    if (read && *size != text.size && (*size ? truncate(path, (off_t)*size) : unlink(path)) != 0)
        rewound = error_system(error, "cannot shorten %s", path);
    bytes_free(&text);
    return rewound;
}

bool jsonl_log_open(JsonlLog *log, const char *path, uint64_t last, Error *error)
{
    *log = (JsonlLog){.path = string_copy(path)};
    char *older = string_format("%s.1", path);
    uint64_t unused;
    bool opened = rewind_file(path, last, &log->size, error) &&
                  (log->size || rewind_file(older, last, &unused, error));
    free(older);
    return opened;
}

static void close_file(JsonlLog *log)
{
    if (log->is_open)
        close(log->descriptor);
    log->is_open = false;
}

void jsonl_log_close(JsonlLog *log)
{
    close_file(log);
    free(log->path);
}

static bool rotate(JsonlLog *log, Error *error)
{
    char *older = string_format("%s.1", log->path);
    bool moved = jsonl_log_sync(log, error);
    if (moved && rename(log->path, older) != 0 && file_exists(log->path))
        moved = error_system(error, "cannot rename %s", log->path);
    free(older);
    close_file(log);
    log->size = 0;
    return moved;
}

bool jsonl_log_append(JsonlLog *log, const char *lines, size_t size, Error *error)
{
    if (log->size >= ROTATED_AT && !rotate(log, error))
        return false;
    if (!log->is_open &&
        (log->descriptor = open(log->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) < 0)
        return error_system(error, "cannot open %s", log->path);
    log->is_open = log->is_dirty = true;
    log->size += size;
    return file_write_at(log->descriptor, log->path, lines, size, log->size - size, error);
}

bool jsonl_log_append_json(JsonlLog *log, json_t *event, Error *error)
{
    Bytes line = {0};
    json_append(&line, event, false);
    bool written = jsonl_log_append(log, line.data, line.size, error);
    bytes_free(&line);
    json_decref(event);
    return written;
}

bool jsonl_log_sync(JsonlLog *log, Error *error)
{
    bool synced = !log->is_dirty || fdatasync(log->descriptor) == 0;
    log->is_dirty = false;
    return synced || error_system(error, "cannot write %s", log->path);
}
