/* The output of a bash command, run with pipefail. Its end is reported only once the command has
 * exited well, so a line that a dying command cut short is never taken for a record. Nothing that
 * the command starts outlives the stream, or this process however it ends. */
#pragma once

#include "readers/containers/stream.h"

typedef struct CommandSetup {
    const char *command;
    const char *path; /* what {} stands for; if NULL, {} is left alone */
    Stream *input;    /* borrowed, and fed to its stdin; may be NULL */
    double timeout;   /* of one wait for output, in seconds; 0 is for ever */
    int stop;
} CommandSetup;

Stream *stream_of_command(const CommandSetup *setup, Error *error);
