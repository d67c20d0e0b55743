/* Lists the tensors in a model's files. Saving and loading both use this list. */
#pragma once

#include "trainer/model/io/safetensors.h"
#include "trainer/model/model.h"

typedef struct ManifestEntry {
    char name[128];
    Element element;
    size_t columns; /* or FLAT */
    bool is_state;  /* it belongs in the optimiser's file, and is zeros if that lacks it */

    /* For a dense array. */
    void *memory;
    size_t rows;
    bool on_device;
    bool is_adapter;            /* it is zeros if the file is a merged model */
    size_t first_row, all_rows; /* this process's part of an OF_TABLE array, if that is known */

    /* For a column of an embedding table: its offset in bytes within each row. */
    size_t row_offset;
    bool is_row_weights; /* of this kind, in a table of this precision */
    Kind kind;
    RowPrecision precision;

    size_t layer; /* decides which parameter server holds a dense array; or OF_TABLE */
} ManifestEntry;

/* Marks an array of which each table shard has its own part. A file has the parts concatenated. */
#define OF_TABLE SIZE_MAX

enum { MOST_DENSE_ENTRIES = 2 * MOST_PARAMETERS + GROUPS + MOST_BUFFERS, MOST_ROW_ENTRIES = 7 };

/* Both return the number of entries that they wrote. A table's first entry is its keys. */
size_t manifest_dense(const Model *model, ManifestEntry *entries);
size_t manifest_of_rows(const Model *model, Group group, ManifestEntry *entries);

/* Whether this tensor of a file is the weights of a table, and if so of which kind. */
bool manifest_names_row_weights(const TensorFile *file, const char *name, Kind *kind);

/* The keys that a delta removes from a table. */
ManifestEntry manifest_removed(const Model *model, Group group);

extern const char *const RULE_NAMES[];
