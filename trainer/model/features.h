/* A collated batch: examples laid out as a model's inputs. Collating needs no weights, so it runs
 * before the ring, on any thread. Training and scoring collate with the same code.
 *
 * All that the device needs lies in one pinned staging buffer, which is sent in one copy. The
 * pointers into that buffer are the host's; staged_at gives the device's. */
#pragma once

#include "pipeline/base/partition.h"
#include "pipeline/loader/examples.h"
#include "trainer/model/autograd/tensor.h"
#include "trainer/model/embedding/feature_spec.h"
#include "trainer/model/embedding/resolve.h"

/* The ids of the features that share one table. `bags` has its counts and its arrays of ids set. */
typedef struct Ids {
    Bags bags;
    size_t padded_ids, padded_distinct; /* the counts that the device is given */
    uint64_t *keys;                     /* [distinct], outside the staging buffer */
    uint32_t *rows;             /* [distinct]: the table's row for each key, once it is looked up */
    uint32_t *fresh;            /* [distinct], outside the buffer: scratch for that lookup */
    uint32_t *uses;             /* [distinct], if the collator `counts`: how often each was seen */
    float *clicks;              /* [distinct], likewise: the sum of those examples' labels */
    size_t *starts;             /* [owners + 1], if there are owners: where each one's keys start */
    const uint32_t *short_keys; /* [distinct], for dropout */
    const float *minus_squares; /* of the values, if the FeatureSpec needs them */
    size_t capacity;
    KeyBatch resolving; /* the keys on their way through resolve.h, in training */
} Ids;

/* The ids of one sequence field, which a network attends over. */
typedef struct SequenceIds {
    size_t count;
    const uint32_t *offsets;                 /* [rows + 1] */
    const uint32_t *indices, *rows;          /* [count]: as in Bags; and each id's example */
    const uint32_t *index_order, *row_order; /* as Gather.order, for those two */
    const float *values;
} SequenceIds;

/* What differs among the candidates that are ranked in one context. */
typedef struct SharedContext {
    const bool *varies;   /* by feature */
    VaryingColumns input; /* of the features' embeddings side by side, followed by the numbers */
    const BagSlot *slots; /* by feature, on the host: its place among those varying columns */
} SharedContext;

/* Start from a zeroed one, and use it again for the next batch. A task sets what it needs. */
typedef struct Features {
    size_t rows, tokens;
    double weight;        /* of all the labels */
    int64_t time;         /* of a typical example, or NO_TIME */
    uint64_t fingerprint; /* of the global batch, if these are a slice of it */
    size_t cut_crosses;
    bool is_bucketed; /* its layout is one of a few, so that its step can be replayed */

    /* The caller may set this before it collates examples to be scored. The first example is then
     * the context. Its row gets the ids of the features that do not vary, and the other rows get
     * the rest. Whatever is pooled from the first row's ids is added to every row. */
    const SharedContext *context;

    const float *labels;      /* [outputs][rows] */
    const float *weights;     /* [rows] */
    const uint32_t *row_keys; /* [rows], for dropout */
    const float *numbers;     /* [rows][numbers] */
    Ids groups[GROUPS];
    SequenceIds sequences[MOST_ATTENDED]; /* in the order of FeatureSpec.attended */

    struct MicroBatch *micro_batches; /* of packed tokens; see text/collate.h */
    size_t micro_batch_count, micro_batch_capacity;
    const void *head_inputs; /* what a TextHead.collate_batch has added, for its loss */

    struct Features *challengers; /* the same batch for each of the job's other models; or NULL */

    char *staging;
    size_t size, capacity;
    Error error; /* if there is no staging buffer */

    /* Scratch. */
    Examples slice, expanded[GROUPS];
    uint32_t *members; /* the windows that this trainer takes */
    size_t member_capacity;
} Features;

typedef struct Collator Collator;

/* With `is_global` the examples are the batch of all trainers, and only Collator.slice of them is
 * collated. That slice may be empty, and so may the examples. */
typedef void Collate(const Collator *collator, const Examples *examples, bool is_global,
                     Features *features);

struct Collator {
    Collate *collate;
    const struct Model *model;
    Device *device, *host;
    Partition slice; /* this trainer, among all trainers */
    size_t micro_batches;
    size_t most_tokens; /* if not 0, there are enough micro-batches for this many in each, on
                           average */
    bool uses_buckets;  /* sizes are padded as bucket_size says, which changes no result */

    /* For sparse features. */
    size_t spare_floats[GROUPS]; /* room to leave in the staging buffer for each id */
    bool counts, drops;          /* whether Ids needs `uses` and `clicks`; and `short_keys` */
    bool is_scoring; /* an example's crosses must then not depend on the rest of its batch */
    uint32_t owners; /* if not 0, the distinct keys are grouped by partition_of_key */
};

void features_collate(const Collator *collator, const Examples *examples, Features *features);
void features_collate_slice(const Collator *collator, const Examples *global, Features *features);

/* False if there was no memory for the staging buffer. */
bool features_check(const Features *features, Error *error);

void features_free(const Collator *collator, Features *features);

/* The rest is for a Collate. */

/* Copies the collator's slice of the global batch to features->slice. Returns where it started. */
size_t features_take_slice(const Collator *collator, const Examples *global, Features *features);

/* Empties the staging buffer, and makes room for this many bytes and a StepDescriptor. */
bool features_reserve(const Collator *collator, Features *features, size_t bytes);

/* Rounds a size up to one of `per_octave` sizes between two powers of two, and to a multiple of
 * `unit`. Both are powers of two. */
size_t bucket_size(size_t size, size_t per_octave, size_t unit);

/* Takes room at the end of the staging buffer, up to a whole cache line more than was asked for. */
void *features_append(Features *features, size_t count, size_t size);

/* The device's address of something in the staging buffer, given Pass.device_offset. */
static inline const void *staged_at(const void *pinned, ptrdiff_t device_offset)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return pinned ? (const void *)((uintptr_t)pinned + (uintptr_t)device_offset) : NULL;
}
