/* The keys that `pipeline tune` searches for a task, and the values that it tries. */
#pragma once

#include "pipeline/config/config.h"

enum { MOST_TUNABLES = 24 };

/* The value that leaves a key unset. */
#define TUNABLE_UNSET "none"

typedef struct Tunable {
    const char *section, *name;
    const char *values; /* between spaces, from the least to the largest */
    const char *usual;  /* where the search starts if the config does not set the key */

    /* Keys of the same section that this one follows while it is unset, the nearest first. */
    const char *follows[2];

    bool is_unordered;      /* any value is as near as any other */
    bool shapes_model;      /* so model.init settles it */
    bool needs_whole_input; /* one that ends, can be read again, and is not joined */
} Tunable;

typedef struct Tunables {
    const Tunable *keys;
    size_t key_count;

    /* The trials that follow the config's own. Each is some `name=value`, between spaces. */
    const char *const *starts;
    size_t start_count;

    /* Whether a config with some of those values is worth a trial. */
    bool (*suits)(const Config *config);
} Tunables;
