/* Copies a NumPy array of Python strings into the buffers of an Arrow large_string array. pyarrow
 * can do that too, but takes several times as long, which is then most of a prediction's time. */
#pragma once

#include "bindings/python/native/runner.h"

#include <sys/types.h>

enum { MISSING_OBJECTS = 3 };

/* The little of Python's C API that is needed. Python passes it in, so that the library needs no
 * Python headers, and suits every version. */
typedef struct PythonApi {
    const char *(*as_utf8)(void *string, ssize_t *size); /* PyUnicode_AsUTF8AndSize */
    double (*as_double)(void *number);                   /* PyFloat_AsDouble */
    const void *string_type, *float_type;
    size_t type_offset;                   /* of an object's pointer to its type */
    const void *missing[MISSING_OBJECTS]; /* None, pandas.NA and pandas.NaT */
} PythonApi;

/* Call it with the GIL. `validity` must be zeroed, and `offsets` has one more item than `objects`.
 * Returns the size of all the texts, which are copied only if that is at most `capacity`. Returns
 * -1 if an object is neither a string nor a missing value, or if Python has raised an exception. */
EXPORTED int64_t strings_copy(const PythonApi *api, void *const *objects, size_t count,
                              uint8_t *validity, int64_t *offsets, char *texts, int64_t capacity);
