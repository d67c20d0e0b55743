/* Times as milliseconds since 1970. A time that names no zone is UTC. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Parses a time by a strptime pattern. If the pattern is NULL, it accepts ISO 8601 or Unix time.
 * The number of digits tells whether Unix time is in seconds, milliseconds, microseconds or
 * nanoseconds. */
bool timestamp_parse(const char *text, size_t size, const char *pattern, int64_t *time);

/* A time in ISO 8601, returned by value. */
typedef struct TimestampText {
    char text[48];
} TimestampText;
TimestampText timestamp_format(int64_t time);

int64_t timestamp_now(void);
