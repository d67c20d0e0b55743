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
    bool rewound =
        read && (*size == text.size || (*size ? truncate(path, (off_t)*size) : unlink(path)) == 0 ||
                 error_system(error, "cannot shorten %s", path));
    bytes_free(&text);
    return rewound;
}

bool journal_open(Journal *journal, const char *path, uint64_t last, Error *error)
{
    *journal = (Journal){.path = string_copy(path)};
    char *older = string_format("%s.1", path);
    uint64_t unused;
    bool opened = rewind_file(path, last, &journal->size, error) &&
                  (journal->size || rewind_file(older, last, &unused, error));
    free(older);
    return opened;
}

static void close_file(Journal *journal)
{
    if (journal->is_open)
        close(journal->descriptor);
    journal->is_open = false;
}

void journal_close(Journal *journal)
{
    close_file(journal);
    free(journal->path);
}

static bool rotate(Journal *journal, Error *error)
{
    char *older = string_format("%s.1", journal->path);
    bool moved = journal_sync(journal, error) &&
                 (rename(journal->path, older) == 0 || !file_exists(journal->path) ||
                  error_system(error, "cannot rename %s", journal->path));
    free(older);
    close_file(journal);
    journal->size = 0;
    return moved;
}

bool journal_append(Journal *journal, const char *lines, size_t size, Error *error)
{
    if (journal->size >= ROTATED_AT && !rotate(journal, error))
        return false;
    if (!journal->is_open &&
        (journal->descriptor =
             open(journal->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) < 0)
        return error_system(error, "cannot open %s", journal->path);
    journal->is_open = journal->is_dirty = true;
    journal->size += size;
    return file_write_at(journal->descriptor, journal->path, lines, size, journal->size - size,
                         error);
}

bool journal_append_json(Journal *journal, json_t *event, Error *error)
{
    Bytes line = {0};
    json_append(&line, event, false);
    bool written = journal_append(journal, line.data, line.size, error);
    bytes_free(&line);
    json_decref(event);
    return written;
}

bool journal_sync(Journal *journal, Error *error)
{
    bool synced = !journal->is_dirty || fdatasync(journal->descriptor) == 0;
    journal->is_dirty = false;
    return synced || error_system(error, "cannot write %s", journal->path);
}
