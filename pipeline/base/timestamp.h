/* Times as milliseconds since 1970. A time that names no zone is UTC. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Reads by a strptime pattern. Without one it takes ISO 8601, or a count since 1970 whose size
 * tells seconds from milliseconds, microseconds and nanoseconds. */
bool timestamp_parse(const char *text, size_t size, const char *pattern, int64_t *time);

/* ISO 8601, in a buffer of the caller's. */
typedef struct TimestampText {
    char text[48];
} TimestampText;
TimestampText timestamp_format(int64_t time);

int64_t timestamp_now(void);
