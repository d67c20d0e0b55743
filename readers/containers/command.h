/* The output of a bash command, run with pipefail. The stream ends only once the command has exited
 * successfully, so a line cut short by a crash is never taken for a record. Every process that the
 * command starts is killed when the stream closes or this process ends, even by SIGKILL. */
#pragma once

#include "readers/containers/stream.h"

typedef struct CommandSetup {
    const char *command;
    const char *path; /* what {} stands for; if NULL, {} is left alone */
    Stream *input;    /* borrowed, and fed to its stdin; may be NULL */
    double timeout;   /* of one wait for output, in seconds; 0 means no limit */
    int stop;
} CommandSetup;

Stream *stream_of_command(const CommandSetup *setup, Error *error);
