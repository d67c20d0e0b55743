/* Safetensors files: a JSON header, then raw little-endian arrays. They are read and written in
 * pieces at any offset, so a table never has a second copy in memory. */
#pragma once

#include "pipeline/base/json.h"

typedef enum Element {
    ELEMENT_F32,
    ELEMENT_F64,
    ELEMENT_I8,
    ELEMENT_I32,
    ELEMENT_I64,
    ELEMENT_F16,
    ELEMENT_BF16
} Element;

/* An array's place in its file. An array whose `columns` is FLAT has one dimension. */
#define FLAT SIZE_MAX
typedef struct Array {
    uint64_t offset;
    size_t rows, row_bytes;
} Array;

/* Start from a zeroed one. */
typedef struct TensorFile {
    char *path;
    int descriptor; /* valid while `path` is set */
    json_t *header;
    uint64_t data_start, data_size;
    struct TensorReader *reader; /* NULL unless the arrays lie in several files */
} TensorFile;

/* Reads a file's data from elsewhere, as in sharded_tensors.h. `offset` is as in Array. */
typedef struct TensorReader {
    bool (*read)(const TensorFile *file, void *to, size_t size, uint64_t offset, Error *error);
    void (*close)(struct TensorReader *reader);
} TensorReader;

void tensors_close(TensorFile *file);

/* Writing: declare every array, create the file, write the arrays, and call tensors_finish, which
 * syncs the file to disk. */
Array tensors_declare(TensorFile *file, const char *name, Element element, size_t rows,
                      size_t columns);
bool tensors_create(TensorFile *file, const char *path, Error *error);
bool tensors_write(const TensorFile *file, Array array, size_t first, size_t count,
                   const void *rows, Error *error);
bool tensors_finish(const TensorFile *file, Error *error);

/* Reading. The TensorFile takes over the descriptor, even if tensors_open fails. */
bool tensors_open(TensorFile *file, int descriptor, const char *path, Error *error);
bool tensors_has(const TensorFile *file, const char *name);

/* The type and the columns that the file gives for an array. tensors_find checks them. */
void tensors_describe(const TensorFile *file, const char *name, Element *element, size_t *columns);

/* Fails unless the file has the array with this type and shape. SIZE_MAX `rows` match any number.
 */
bool tensors_find(const TensorFile *file, const char *name, Element element, size_t rows,
                  size_t columns, Array *array, Error *error);
bool tensors_read(const TensorFile *file, Array array, size_t first, size_t count, void *rows,
                  Error *error);

/* Reads a whole array of this shape as floats. The file may store it as F32, F16 or BF16. */
bool tensors_read_floats(const TensorFile *file, const char *name, size_t rows, size_t columns,
                         float *values, Error *error);

/* For a TensorReader: reads at an offset from the start of the file itself. */
bool tensors_read_bytes(const TensorFile *file, void *to, size_t size, uint64_t offset,
                        Error *error);

/* Writes all the arrays to a new file, a piece at a time, and syncs it. It fails as soon as another
 * thread sets `stop`, which may be NULL. */
bool tensors_copy(const TensorFile *from, const char *path, const _Atomic bool *stop, Error *error);
