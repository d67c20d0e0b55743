#include "readers/formats/columnar_tile.h"

#include <stdatomic.h>

static uint64_t cell_of_number(float number)
{
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return CELL_NUMBER + bits;
}

static uint64_t integer_cell(const ArrowColumn *column, const Field *field, int64_t slot)
{
    (void)field;
    return cell_of_number((float)arrow_load_signed(column->values, column->width, slot));
}

static uint64_t real_cell(const ArrowColumn *column, const Field *field, int64_t slot)
{
    (void)field;
    double wide;
    float usual;
    if (column->width == sizeof usual) {
        memcpy(&usual, column->values + slot * column->width, sizeof usual);
        wide = usual;
    } else {
        memcpy(&wide, column->values + slot * column->width, sizeof wide);
    }
    return fabs(wide) > FLT_MAX ? CELL_UNKNOWN : cell_of_number((float)wide);
}

static uint64_t entry_cell(const ArrowColumn *column, const Field *field, int64_t slot)
{
    (void)field;
    uint64_t entry = arrow_load_unsigned(column->values, column->width, slot);
    if (entry >= (uint64_t)column->children->array->length)
        return CELL_UNKNOWN;
    return atomic_load_explicit(&column->keys[entry], memory_order_relaxed);
}

static uint64_t text_cell(const ArrowColumn *column, const Field *field, int64_t slot)
{
    int64_t first = arrow_load_signed(column->values, column->width, slot);
    size_t size = (size_t)(arrow_load_signed(column->values, column->width, slot + 1) - first);
    if (!size)
        return CELL_MISSING;
    if (size > sizeof(uint64_t) || column->text_size - first < BYTES_PADDING)
        return CELL_UNKNOWN;
    uint64_t word = scan_word((const char *)column->array->buffers[2] + first, size);
    return key_is_plain(word, size) ? key_of_word(field->key_seed, word, size) : CELL_UNKNOWN;
}

static uint64_t view_cell(const ArrowColumn *column, const Field *field, int64_t slot)
{
    const char *view = column->values + slot * VIEW_SIZE;
    size_t size = (size_t)arrow_load_signed(view, 4, 0);
    if (!size)
        return CELL_MISSING;
    if (size > sizeof(uint64_t))
        return CELL_UNKNOWN;
    uint64_t word = scan_word(view + 4, size);
    return key_is_plain(word, size) ? key_of_word(field->key_seed, word, size) : CELL_UNKNOWN;
}

static uint64_t unknown_cell(const ArrowColumn *column, const Field *field, int64_t slot)
{
    (void)column, (void)field, (void)slot;
    return CELL_UNKNOWN;
}

typedef struct Tile {
    ArrowColumn column; /* a copy, which the stores to `cells` cannot alias */
    const Field *field;
    int64_t first;
    size_t count;
    uint64_t *cells;
    size_t stride;
} Tile;

static inline __attribute__((always_inline)) void gather(const Tile *tile,
                                                         __typeof__(text_cell) *cell_at)
{
    const ArrowColumn *column = &tile->column;
    for (size_t i = 0; i < tile->count; i++) {
        int64_t slot = column->offset + tile->first + (int64_t)i;
        tile->cells[i * tile->stride] =
            arrow_column_is_null(column, slot) ? CELL_MISSING : cell_at(column, tile->field, slot);
    }
}

void tile_gather(const ArrowColumn *column, const Field *field, int64_t first, size_t count,
                 uint64_t *cells, size_t stride)
{
    const Tile tile = {*column, field, first, count, cells, stride};
    bool is_number = field && field->direct_roles == ROLE_NUMBER;
    bool is_category = field && field->direct_roles == ROLE_CATEGORY && !field->many;
    if (is_number && column->type == COLUMN_SIGNED)
        gather(&tile, integer_cell);
    else if (is_number && column->type == COLUMN_REAL && column->width >= (int64_t)sizeof(float))
        gather(&tile, real_cell);
    else if (is_category && column->keys)
        gather(&tile, entry_cell);
    else if (is_category && column->type == COLUMN_TEXT)
        gather(&tile, text_cell);
    else if (is_category && column->type == COLUMN_TEXT_VIEW)
        gather(&tile, view_cell);
    else
        gather(&tile, unknown_cell);
}
