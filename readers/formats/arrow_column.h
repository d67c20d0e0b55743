/* A column in Arrow's C data interface, with its type parsed. It borrows the schema and the array,
 * whose offsets Arrow has checked. An index counts from the array's start, and a slot from the
 * start of its buffers. */
#pragma once

#include "readers/formats/arrow_c_data.h"
#include "readers/formats/row.h"

typedef enum ColumnType {
    COLUMN_UNUSABLE, /* it cannot be a feature */
    COLUMN_NULL,
    COLUMN_BOOLEAN,
    COLUMN_SIGNED,
    COLUMN_UNSIGNED,
    COLUMN_REAL,
    COLUMN_DECIMAL,
    COLUMN_DATE,
    COLUMN_TIMESTAMP,
    COLUMN_TIME_OF_DAY,
    COLUMN_DURATION,
    COLUMN_UUID,
    COLUMN_TEXT, /* strings, and binary values */
    COLUMN_TEXT_VIEW,
    COLUMN_FIXED_TEXT,
    COLUMN_DICTIONARY, /* its one child holds the values */
    COLUMN_LIST,
    COLUMN_LIST_VIEW,
    COLUMN_FIXED_LIST,
    COLUMN_STRUCT,
    COLUMN_MAP, /* its one child is a struct of keys and values */
} ColumnType;

/* A view is a 32-bit size, and then either the text, or its first bytes, its buffer and its offset.
 */
enum { VIEW_SIZE = 16 };

typedef struct ArrowColumn {
    const char *name, *format;
    size_t name_size;
    ColumnType type;
    int64_t width; /* bytes of a value, an offset or an index; or elements of a fixed list */
    int64_t scale; /* a decimal's; or ticks in a second; or, for a date, in a day */
    struct ArrowColumn *children;
    size_t child_count;

    /* The rest is set only if there is an array. */
    const ArrowArray *array;
    int64_t offset;
    const uint8_t *validity; /* NULL if no value is null */
    const char *values;
    int64_t text_size; /* of all the values of a COLUMN_TEXT */

    /* A dictionary's entries' keys, as columnar_tile.h describes them; or NULL. */
    _Atomic uint64_t *keys;
} ArrowColumn;

/* `array` may be NULL. */
void arrow_column_init(ArrowColumn *column, const ArrowSchema *schema, const ArrowArray *array);
void arrow_column_free(ArrowColumn *column);

/* For an error about a COLUMN_UNUSABLE: "a union". */
const char *arrow_column_describe(const ArrowColumn *column);

static inline bool arrow_column_is_null(const ArrowColumn *column, int64_t slot)
{
    return column->validity && !(column->validity[slot >> 3] >> (slot & 7) & 1);
}

static inline int64_t arrow_load_signed(const void *buffer, int64_t width, int64_t slot)
{
    const char *at = (const char *)buffer + slot * width;
    int64_t wide;
    int32_t usual;
    int16_t narrow;
    if (width == 4) {
        memcpy(&usual, at, sizeof usual);
        return usual;
    }
    if (width == 8) {
        memcpy(&wide, at, sizeof wide);
        return wide;
    }
    if (width == 1)
        return *(const int8_t *)at;
    memcpy(&narrow, at, sizeof narrow);
    return narrow;
}

static inline uint64_t arrow_load_unsigned(const void *buffer, int64_t width, int64_t slot)
{
    return (uint64_t)arrow_load_signed(buffer, width, slot) & UINT64_MAX >> (64 - 8 * width);
}

/* The indexes, in its child, of a list's or a map's elements. */
typedef struct ElementRange {
    int64_t first, end;
} ElementRange;
ElementRange arrow_column_elements(const ArrowColumn *column, int64_t slot);

static inline bool arrow_column_is_text(const ArrowColumn *column)
{
    return column->type >= COLUMN_TEXT && column->type <= COLUMN_FIXED_TEXT;
}

static inline bool arrow_column_is_list(const ArrowColumn *column)
{
    return column->type >= COLUMN_LIST && column->type <= COLUMN_FIXED_LIST;
}

/* The bytes of a text. They are not padded. */
Slice arrow_column_text(const ArrowColumn *column, int64_t slot);

/* Gives the field a value that is not null, a text, or made of other values. */
void arrow_column_put(const ArrowColumn *column, int64_t slot, Row *row, const Field *field);
