/* The types of config value that have several parts. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* So many steps, or so many seconds. Both are zero while unset. */
typedef struct Interval {
    uint64_t steps;
    double seconds;
} Interval;

/* A count, or a share of some whole. */
typedef struct Amount {
    uint64_t count;
    double share;
} Amount;

typedef struct Counts {
    uint32_t items[16];
    size_t count;
} Counts;
