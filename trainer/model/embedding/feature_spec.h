/* A click model's sparse features: which there are, and what weights each has. A feature is a
 * category, a number's bucket, or a cross. */
#pragma once

#include "kernels/device.h"
#include "pipeline/config/schema.h"

/* Features with the same kinds and sizes of weights share a table, so that no row has unused
 * space. Features with a model.field_dim take the groups from GROUP_SIZED on. */
typedef enum Group {
    GROUP_BOTH,
    GROUP_WIDE,
    GROUP_DEEP,
    GROUP_SIZED,
    GROUPS = GROUP_SIZED + 5,
    GROUP_NONE = GROUPS
} Group;

typedef struct RowLayout {
    bool has_wide;
    size_t dim;
} RowLayout;

/* What a network needs from each feature. */
typedef struct Needs {
    bool wide, embeddings;
    bool equal_widths; /* the narrower embeddings are padded */
    bool squares;      /* the sums of the squared values */
} Needs;

enum { MOST_CROSSED = 4, MOST_LABELS = 8 };

typedef struct Feature {
    char *name;
    Group group;
    uint64_t seed;
    uint32_t column, width; /* of its embedding in the deep input */
    bool is_averaged;

    /* A sequence with embeddings uses the rows of the feature `shared`, and not their wide weights.
     * One without has wide weights of its own. */
    bool is_sequence;
    uint16_t shared;

    uint16_t crossed[MOST_CROSSED]; /* for a cross, the features that it multiplies */
    size_t crossed_count;
} Feature;

typedef struct FeatureSpec {
    Feature *features; /* the categories, a bucket for each number, then the crosses */
    size_t count, categories, numbers;
    size_t embedding_dim, widest, deep_columns;
    Needs needs;
    RowLayout row_layouts[GROUPS + 1];
    size_t group_count;
    bool shares_rows;     /* some sequence has embeddings */
    bool averages;        /* some feature is averaged */
    size_t sizes[GROUPS]; /* the number of features in each group */
    bool buckets_values;  /* model.bucket_values */
    bool is_plain;        /* the features are just the categories, all in one group */
} FeatureSpec;

bool feature_spec_build(FeatureSpec *spec, const Config *config, const Schema *schema, Needs needs,
                        Error *error);
void feature_spec_free(FeatureSpec *spec);
