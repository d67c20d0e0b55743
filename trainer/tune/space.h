/* The settings that a search may choose among, and the config that each choice stands for. */
#pragma once

#include "trainer/tasks/tunables.h"
#include "trainer/tune/data_cache.h"

/* A key that is searched. */
typedef struct Dimension {
    const Tunable *key;
    Strings values; /* the task's, with the config's own in its place among them */
} Dimension;

/* For each dimension, the index of a value. */
typedef struct Candidate {
    uint8_t choices[MOST_TUNABLES];
    uint8_t family; /* 0 if it derives from the config, or one more than the index of its start */
    bool is_given;  /* it is the config as it stands, with no key added */
} Candidate;

typedef struct Space {
    const Config *given;
    const DataCache *cache;
    const Tunables *tunables;
    Dimension dimensions[MOST_TUNABLES];
    size_t count;
    Candidate origin; /* the config's own values */
    bool searches_epochs;
} Space;

/* Leaves out the keys that the command line sets, and those that the job could not change. */
void space_init(Space *space, const Config *given, const Tunables *tunables,
                const DataCache *cache);
void space_free(Space *space);

/* One of Tunables.starts. */
Candidate space_start(const Space *space, size_t index);

/* Changes about this many choices of `parent`, each to a value nearby. */
Candidate space_mutate(const Space *space, Candidate parent, double changes, uint64_t seed);

/* Takes each choice from one of the two, and the family from the first. */
Candidate space_cross(const Space *space, Candidate one, Candidate other, uint64_t seed);

/* Fills a zeroed config, which the caller frees in any case. If epochs are searched, `epochs` is
 * train.epochs. Keys that do not apply to the candidate are left out. It returns false if the
 * command line sets such a key, or if the candidate does not suit the fields, or would reject some
 * of the cached records. */
bool space_configure(const Space *space, Candidate candidate, uint64_t epochs, Config *config);

/* The ways in which the candidate's config differs from the given one, as `name=value` between
 * spaces. Candidates with equal texts are the same trial. The caller frees it. */
char *space_describe(const Space *space, Candidate candidate, const Config *config);
