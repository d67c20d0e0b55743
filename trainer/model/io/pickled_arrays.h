/* Finds the NumPy arrays in a pickled dictionary, which is what paddle.save writes. It follows the
 * pickle's structure and runs none of the functions that the pickle names. */
#pragma once

#include "pipeline/base/bytes.h"

/* An array of more than two dimensions has those after the first multiplied into `columns`. */
typedef struct PickledArray {
    const char *name;
    size_t name_size;
    bool is_float32; /* and little-endian, and in C's order */
    size_t rows, columns;
    const char *data; /* not aligned */
    size_t size;
} PickledArray;

typedef struct PickledArrays {
    PickledArray *items;
    size_t count, capacity;
} PickledArrays;

/* Reads protocols 2 to 4. The arrays point into `pickle`, whose bytes are changed. The caller frees
 * `arrays->items`, even after a failure. */
bool pickled_arrays_parse(Bytes *pickle, PickledArrays *arrays, Error *error);

/* Returns NULL if there is none. */
const PickledArray *pickled_arrays_find(const PickledArrays *arrays, const char *name);
