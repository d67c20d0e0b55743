/* A column's hash is the sum of one term for each row, mixed from the row's number and its value.
 * The terms do not depend on each other, so the processor overlaps them. */
#include "readers/sources/frame.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/base/signals.h"
#include "readers/formats/arrow_column.h"

#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { ROWS_BETWEEN_CHECKS = 1 << 16 };

static const uint64_t NULL_HASH = 0x8f1bbcdcca62c1d6U;

static uint64_t hash_value(const ArrowColumn *column, int64_t index);

static uint64_t hash_elements(const ArrowColumn *column, int64_t slot)
{
    ElementRange range = arrow_column_elements(column, slot);
    uint64_t hash = COLUMN_LIST;
    for (int64_t index = range.first; index < range.end; index++)
        hash = random_at(random_mix(hash), hash_value(column->children, index));
    return hash;
}

static uint64_t hash_members(const ArrowColumn *column, int64_t slot)
{
    uint64_t hash = COLUMN_STRUCT;
    for (size_t i = 0; i < column->child_count; i++) {
        const ArrowColumn *member = &column->children[i];
        hash = random_at(XXH3_64bits_withSeed(member->name, member->name_size, hash),
                         hash_value(member, slot));
    }
    return hash;
}

static uint64_t hash_entry(const ArrowColumn *column, int64_t slot)
{
    uint64_t entry = arrow_load_unsigned(column->values, column->width, slot);
    if (entry >= (uint64_t)column->children->array->length)
        return NULL_HASH;
    return hash_value(column->children, (int64_t)entry);
}

static uint64_t hash_text(const ArrowColumn *column, int64_t slot)
{
    Slice text = arrow_column_text(column, slot);
    return XXH3_64bits(text.text, text.size);
}

/* The same bytes are another value under another format, such as a time in another unit. */
static uint64_t hash_bytes(const ArrowColumn *column, int64_t slot)
{
    uint64_t seed = random_at((uint64_t)column->scale,
                              (uint64_t)(*column->format) << 8 | (uint8_t)column->format[1]);
    if (column->width > (int64_t)sizeof(uint64_t))
        return XXH3_64bits_withSeed(column->values + slot * column->width, (size_t)column->width,
                                    seed);
    return seed ^ arrow_load_unsigned(column->values, column->width, slot);
}

/* A column that cannot be a feature has no effect on training, so its values are left out. */
static uint64_t hash_value(const ArrowColumn *column, int64_t index)
{
    int64_t slot = index + column->offset;
    if (column->type == COLUMN_UNUSABLE || column->type == COLUMN_NULL ||
        arrow_column_is_null(column, slot))
        return NULL_HASH;
    if (arrow_column_is_text(column))
        return hash_text(column, slot);
    if (arrow_column_is_list(column) || column->type == COLUMN_MAP)
        return hash_elements(column, slot);
    switch (column->type) {
    case COLUMN_BOOLEAN: return random_at('b', column->values[slot >> 3] >> (slot & 7) & 1);
    case COLUMN_SIGNED: return (uint64_t)arrow_load_signed(column->values, column->width, slot);
    case COLUMN_UNSIGNED:
        return random_at('u', arrow_load_unsigned(column->values, column->width, slot));
    case COLUMN_DICTIONARY: return hash_entry(column, slot);
    case COLUMN_STRUCT: return hash_members(column, slot);
    default: return hash_bytes(column, slot);
    }
}

/* `before` is the number of rows in earlier batches. */
static void add_batch(const Frame *frame, const ArrowArray *batch, uint64_t before, uint64_t *sums)
{
    ArrowColumn table;
    arrow_column_init(&table, &frame->schema, batch);
    for (int64_t first = 0; first < batch->length && !signals_received();
         first += ROWS_BETWEEN_CHECKS) {
        int64_t end = MINIMUM(first + ROWS_BETWEEN_CHECKS, batch->length);
        for (size_t i = 0; i < table.child_count; i++) {
            uint64_t sum = 0;
            for (int64_t row = first; row < end; row++)
                sum += random_at(random_mix(hash_value(&table.children[i], row + table.offset)),
                                 before + (uint64_t)row);
            sums[i] += sum;
        }
    }
    arrow_column_free(&table);
}

bool frame_hash(const Frame *frame, uint64_t *hash, Error *error)
{
    size_t columns = (size_t)frame->schema.n_children;
    uint64_t *sums = memory_allocate(columns, sizeof *sums), before = 0;
    for (const ArrowArray *batch = frame->batches; batch < frame->batches + frame->count; batch++) {
        add_batch(frame, batch, before, sums);
        before += (uint64_t)batch->length;
    }
    *hash = frame->rows;
    for (size_t i = 0; i < columns; i++) {
        const char *name = frame->schema.children[i]->name;
        *hash = random_at(XXH3_64bits_withSeed(name, name ? strlen(name) : 0, *hash), sums[i]);
    }
    free(sums);
    if (!signals_received())
        return true;
    *error = (Error){.kind = ERROR_FAILED};
    return false;
}
