/* What went wrong, where, and what to do about it. A function that can fail takes an Error last,
 * fills it, and returns false or NULL. Only `main` prints it and exits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

/* The values are the program's exit statuses. */
typedef enum ErrorKind { ERROR_NONE = 0, ERROR_FAILED = 1, ERROR_USAGE = 2 } ErrorKind;

typedef struct Error {
    ErrorKind kind;
    char message[2048]; /* place and cause: day_3.gz:18211: field I4: "12,5" is not a number */
    char hint[512];     /* how to fix it, as a sentence; may be empty */
} Error;

/* All of these return false, so that `return error_set(...)` reads naturally. */
bool error_set(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* As error_set, for a mistake in the command line or the config. */
bool error_usage(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* As error_set, followed by ": " and the text of errno. */
bool error_system(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* As error_set, for an allocation of this size that has failed. */
bool error_out_of_memory(Error *error, size_t bytes);

/* Puts a location, such as a file name, and ": " in front of the message. */
bool error_prefix(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

bool error_hint(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);
