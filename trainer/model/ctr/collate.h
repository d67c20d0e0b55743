/* Turns examples into a model's inputs: the logarithms and buckets of numbers, crosses, and each
 * table's distinct keys. It needs no weights, so it runs before the ring, on any thread. Training
 * and scoring both use it, and saved models depend on the keys that it makes. */
#pragma once

#include "pipeline/base/partition.h"
#include "pipeline/loader/examples.h"
#include "trainer/model/ctr/feature_spec.h"

/* One group's ids. `bags` has its counts and its arrays of ids set. */
typedef struct Ids {
    Bags bags;
    uint64_t *keys;             /* [distinct], outside the parcel */
    uint32_t *rows;             /* [distinct], for the model to fill */
    uint32_t *fresh;            /* [distinct], outside the parcel, likewise */
    uint32_t *uses;             /* [distinct], if the featurer `counts`: how often each was seen */
    float *clicks;              /* and the sum of those examples' labels */
    size_t *starts;             /* [owners + 1], if there are owners: where each one's keys start */
    const uint32_t *short_keys; /* [distinct], for dropout */
    const float *minus_squares; /* of the values, in the parcel, if the plan needs them */
    size_t capacity;
} Ids;

/* What the device needs lies in one pinned parcel, which travels in one copy. The pointers are the
 * host's. Start from a zeroed one, and use it again. */
typedef struct Features {
    size_t rows;
    const float *labels, *weights; /* the first are [labels][rows] */
    const uint32_t *row_keys;      /* for dropout */

    const float *numbers; /* [rows][plan.numbers]: the log of 1 + the magnitude, signed; or NaN */
    Ids groups[GROUPS];
    int64_t time; /* of a typical example, or NO_TIME */

    /* A text model has these instead of the arrays above. */
    struct Piece *pieces;
    size_t piece_count, tokens;
    double weight; /* of all the labels */

    char *staging;
    size_t size, capacity;
    Error error; /* if there is no parcel */

    uint64_t fingerprint; /* of the whole batch, if these are a slice of it */
    Examples slice, expanded[GROUPS];
} Features;

typedef struct Collator {
    const FeatureSpec *spec;
    Device *device, *host;
    size_t spare_floats[GROUPS]; /* room to leave in the parcel for each id */
    bool counts, drops;
    uint32_t owners; /* if not 0, the distinct keys are grouped by partition_of_key */
    Partition slice;
    const struct TextModel *text; /* or NULL */
    size_t pieces;
} Collator;

void features_prepare(const Collator *collator, const Examples *examples, Features *features);
/* Of just the featurer's slice of the examples, which may be empty. */
void features_prepare_slice(const Collator *collator, const Examples *examples, Features *features);

/* Of keys that were made elsewhere, each the one id of an example that has nothing else. The parcel
 * starts with `spare` bytes. */
void features_prepare_keys(const Collator *collator, const Examples keys[GROUPS], size_t spare,
                           Features *features);
/* Of no examples. */
Features *features_of_nothing(const Collator *collator, Features *features);

/* False if there was no memory for them. */
bool features_are_whole(const Features *features, Error *error);

void features_free(const Collator *collator, Features *features);

/* Empties the parcel, and makes it this large. */
bool features_reserve(const Collator *collator, Features *features, size_t bytes);

/* Takes room at the end of it. */
void *features_append(Features *features, size_t count, size_t size);
