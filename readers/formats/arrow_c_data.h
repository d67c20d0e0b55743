/* The structs of Apache Arrow's C data and stream interfaces, as its specification fixes them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE
#define ARROW_FLAG_NULLABLE 2

struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
};

struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
};
#endif

#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE
struct ArrowArrayStream {
    int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *out);
    int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *out);
    const char *(*get_last_error)(struct ArrowArrayStream *);
    void (*release)(struct ArrowArrayStream *);
    void *private_data;
};
#endif

typedef struct ArrowSchema ArrowSchema;
typedef struct ArrowArray ArrowArray;
typedef struct ArrowArrayStream ArrowArrayStream;

/* The chosen columns of a Parquet row group, an ORC stripe or an Arrow record batch, as one struct
 * array. Each has its own schema, since a column may have a dictionary in only some of them. */
typedef struct RowGroup {
    ArrowSchema schema;
    ArrowArray array;
    uint64_t bytes; /* of its buffers */
} RowGroup;

/* Which columns to read: a flag for each top-level one, and for each leaf in depth-first order. */
typedef struct Projection {
    bool *columns, *leaves;
    uint64_t leaf_count;
} Projection;
