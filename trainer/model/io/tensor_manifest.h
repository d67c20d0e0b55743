/* The one list of what a model's files hold, from which they are both written and read. */
#pragma once

#include "trainer/model/io/safetensors.h"
#include "trainer/model/model.h"

typedef struct ManifestEntry {
    char name[128];
    Element element;
    size_t columns; /* or FLAT */
    bool is_state;  /* it belongs in the optimiser's file, and is zeros if that lacks it */

    /* Either one whole array, */
    void *memory;
    size_t rows;
    bool on_device;
    size_t first_row, all_rows; /* if it is a known part of an array that is OF_TABLE */

    /* or some bytes of each row of a table. */
    size_t at;

    size_t layer; /* a whole array's, by which servers share them out; or OF_TABLE */
} ManifestEntry;

/* Each holder of rows has such an array of its own, and a file has all of them, end to end. */
#define OF_TABLE SIZE_MAX

enum { MOST_DENSE_ENTRIES = 2 * MOST_PARAMETERS + GROUPS + MOST_BUFFERS, MOST_ROW_ENTRIES = 7 };

/* Each returns how many it listed. A table's first is its keys. */
size_t manifest_dense(const Model *model, ManifestEntry *contents);
size_t manifest_of_rows(const Model *model, Group group, ManifestEntry *contents);

/* The keys that a delta takes out of a table. */
ManifestEntry manifest_removed(const Model *model, Group group);

extern const char *const RULE_NAMES[];
