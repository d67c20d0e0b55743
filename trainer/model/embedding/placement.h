/* One group's table, as a device sees it. Keys are always looked up on the host. The floats are
 *
 *   shared      in the table itself, when the device is the host;
 *   mirrored    on the device under the same row numbers, the table's own being stale;
 *   on host     in the table, with a batch's rows sent over and their gradients brought back.
 *
 * A row is its wide weight and that weight's optimiser state, then its embedding and that state. */
#pragma once

#include "trainer/model/autograd/tape.h"
#include "trainer/model/embedding/table.h"
#include "trainer/model/features.h"

typedef enum Kind {
    KIND_WIDE,
    KIND_EMBEDDING,
    SPARSE_KINDS,
    KIND_DENSE = SPARSE_KINDS,
    KINDS
} Kind;

typedef enum Placement { PLACEMENT_SHARED, PLACEMENT_MIRRORED, PLACEMENT_ON_HOST } Placement;

/* One kind of weights within a row. A new one is center +- radius, by the seed and its key. */
typedef struct Segment {
    size_t offset, width;
    float center, radius;
} Segment;

typedef struct Embeddings {
    Table *table;
    Segment segments[SPARSE_KINDS];
    uint64_t seed;
    Device *device, *host;
    ThreadPool *pool;
    Placement placement;
    bool must_mirror; /* fail, rather than stay on the host, when the device is full */
    float *mirror;
    size_t mirror_rows;
    float *floats; /* scratch */
    size_t float_capacity;
} Embeddings;

/* One batch's rows. */
typedef struct Lookup {
    size_t fresh;
    const uint32_t *fresh_rows;      /* staged, when mirrored */
    const float *sent[SPARSE_KINDS]; /* staged: new rows whole in [0], or else the weights */
    Tensor *vectors[SPARSE_KINDS];
    const uint32_t *staged_rows;
} Lookup;

void embeddings_free(Embeddings *embeddings);

/* Sets ids->resolving for a training batch. If it `is_ahead`, the caller then runs resolve_lane on
 * it for each of the table's lanes, before embeddings_locate. Only a shared table allows that. */
void embeddings_begin_resolving(const Embeddings *embeddings, uint64_t clock, bool is_ahead,
                                Ids *ids);

/* Finds the batch's rows, and adds to the staging buffer whatever the device lacks. When `learning`
 * it admits and evicts, and `clock` counts; otherwise it changes nothing. */
bool embeddings_locate(Embeddings *embeddings, bool learning, uint64_t clock, Features *features,
                       Ids *ids, Lookup *lookup, Error *error);

/* Once the staging buffer is sent: puts the rows' weights on the tape. */
void embeddings_gather(const Embeddings *embeddings, const Ids *ids, ptrdiff_t device_offset,
                       const bool trained[SPARSE_KINDS], Tape *tape, Lookup *lookup);

/* `host_rates` is the host's copy of update->rates, for a table that is updated on the host. */
void embeddings_update(Embeddings *embeddings, Kind kind, const Update *update,
                       const StepRates *host_rates, const Ids *ids, const Lookup *lookup);

/* Brings the mirror up to date with the table, after loading. */
bool embeddings_push(Embeddings *embeddings, Error *error);

/* Brings the table up to date with the mirror, for the rows whose bits are set. */
bool embeddings_pull(Embeddings *embeddings, const uint64_t *wanted, Error *error);
