/* One group's table, as a device sees it. Keys are always looked up on the host. The floats are
 *
 *   shared      in the table itself, when the device is the host;
 *   mirrored    on the GPU under the same row numbers (mirror.h);
 *   on host     in the table, with a batch's rows sent to the GPU and back (working_rows.h).
 *
 * In the last two the GPU draws a new row's weights and applies all updates, so they give the same
 * bits.
 *
 * A row is its wide weight and that weight's optimiser state, then its embedding and that state.
 *
 * A table that is only scored may hold quantized vectors (quantize.h) in place of floats. It is
 * then on the host for any device, and each batch's rows are decoded into the staging buffer. */
#pragma once

#include "kernels/devices.h"
#include "trainer/model/autograd/tape.h"
#include "trainer/model/embedding/mirror.h"
#include "trainer/model/embedding/working_rows.h"
#include "trainer/model/features.h"

typedef enum Kind {
    KIND_WIDE,
    KIND_EMBEDDING,
    SPARSE_KINDS,
    KIND_DENSE = SPARSE_KINDS,
    KINDS
} Kind;

typedef enum Placement { PLACEMENT_SHARED, PLACEMENT_MIRRORED, PLACEMENT_ON_HOST } Placement;

typedef struct Embeddings {
    Table *table;
    Segment segments[SPARSE_KINDS];
    RowPrecision precision;
    uint64_t seed;
    ThreadPool *pool;
    Placement placement;
    bool must_mirror;     /* fail, rather than stay on the host, when the device is full */
    bool is_used_on_host; /* the table's own floats must be current after each step */
    Mirror mirror;
    WorkingRows working;
} Embeddings;

/* One batch's rows. The pointers into the staging buffer are the host's. */
typedef struct Lookup {
    size_t fresh;
    Rows rows;                       /* whole, where the device finds them */
    RowSources sources;              /* set for a step on a GPU */
    const float *sent[SPARSE_KINDS]; /* set for scoring with PLACEMENT_ON_HOST */

    /* From embeddings_gather on. */
    Tensor *vectors[SPARSE_KINDS];
    TableVectors in_table[SPARSE_KINDS];
} Lookup;

/* What a network does with one kind of vectors. */
typedef struct VectorUse {
    bool is_trained;
    bool is_only_pooled; /* no operation but tape_bags reads them */
} VectorUse;

/* With int8, the wide weights are fp16: a scale for so few would save nothing. */
static inline RowPrecision kind_precision(Kind kind, RowPrecision precision)
{
    return kind == KIND_WIDE && precision == ROW_PRECISION_INT8 ? ROW_PRECISION_FP16 : precision;
}

/* The room that a row's quantized vectors take, in floats. It needs only the segments' widths and
 * the precision. */
size_t embeddings_quantized_floats(const Embeddings *embeddings);

/* Where a row's weights of this kind start, in bytes. */
size_t embeddings_row_offset(const Embeddings *embeddings, Kind kind);

/* For embeddings that have their table. */
void embeddings_place(Embeddings *embeddings, const Devices *devices, TablePlacement wanted,
                      bool is_used_on_host);
void embeddings_free(Embeddings *embeddings);

/* The most that embeddings_locate adds to the staging buffer for a key, in 4-byte words. */
size_t embeddings_staged_words(const Embeddings *embeddings);

/* Sets ids->resolving for a training batch. If it `is_ahead`, the caller then runs resolve_lane on
 * it for each of the table's lanes, before embeddings_locate. */
void embeddings_begin_resolving(const Embeddings *embeddings, uint64_t clock, bool is_ahead,
                                Ids *ids);

/* Finds the batch's rows, and adds to the staging buffer whatever the device lacks. When `learning`
 * it admits and evicts, and `clock` counts; otherwise it changes nothing. */
bool embeddings_locate(Embeddings *embeddings, bool learning, uint64_t clock, Features *features,
                       Ids *ids, Lookup *lookup, Error *error);

/* Once the staging buffer is sent: puts the rows' weights on the tape. */
void embeddings_gather(const Embeddings *embeddings, ptrdiff_t device_offset,
                       const VectorUse uses[SPARSE_KINDS], Tape *tape, Lookup *lookup);

/* For vectors that have a gradient. */
void embeddings_update(Device *device, Kind kind, const Update *update, const Lookup *lookup);

/* Follows all the updates of a step. */
void embeddings_end_step(Embeddings *embeddings);

/* Brings the mirror up to date with the table, after loading. */
bool embeddings_push(Embeddings *embeddings, Error *error);

/* Brings the table up to date with the GPU, at least for the rows whose bits are set. */
bool embeddings_pull(Embeddings *embeddings, const uint64_t *wanted, Error *error);
