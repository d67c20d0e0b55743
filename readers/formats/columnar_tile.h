/* The fast way through a column of single numbers or categories. Walking dozens of columns row by
 * row defeats the CPU's prefetcher, so a tile of rows is first gathered column by column. */
#pragma once

#include "readers/formats/arrow_column.h"

enum { TILE_ROWS = 64 };

/* A cell of a tile, or an entry of ArrowColumn.keys, is one of these two, or else a key, or a
 * float's bits plus CELL_NUMBER. */
enum { CELL_UNKNOWN, CELL_MISSING };
#define CELL_NUMBER ((uint64_t)1 << 32)

/* Writes a cell for each of `count` rows, `stride` apart. `field` is NULL if all of the column's
 * values must take the slow way. */
void tile_gather(const ArrowColumn *column, const Field *field, int64_t first, size_t count,
                 uint64_t *cells, size_t stride);

static inline void row_put_key(Row *row, const Field *field, uint64_t key)
{
    const Examples *examples = &row->block->examples;
    size_t at = row->ids++;
    examples->keys[at] = key;
    examples->fields[at] = field->category;
    examples->values[at] = 1;
}

/* Returns false if the value must take the slow way. */
static inline bool tile_put(Row *row, const Field *field, uint64_t cell)
{
    if (cell <= CELL_MISSING)
        return cell == CELL_MISSING;
    if (field->direct_roles == ROLE_CATEGORY) {
        row_put_key(row, field, cell);
        return true;
    }
    if (row->filled[field->number])
        return false;
    row->filled[field->number] = 1;
    memcpy(&row->numbers[field->number], &(uint32_t){(uint32_t)cell}, sizeof(float));
    return true;
}
