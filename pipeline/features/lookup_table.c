#include "pipeline/features/lookup_table.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

static LookupTable *allocate(size_t columns, uint32_t numbers)
{
    LookupTable *table = memory_allocate(1, sizeof *table);
    table->references = 1;
    table->columns = memory_allocate(columns, sizeof(LookupColumn));
    examples_init(&table->rows, &(Schema){.numbers = numbers});
    return table;
}

LookupTable *lookup_table_create(const Schema *schema)
{
    LookupTable *table = allocate(schema->count, schema->numbers);
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if (field->roles & ROLE_ID)
            table->key_seed = field->seed;
        else if (field->roles)
            table->columns[table->column_count++] =
                (LookupColumn){field->seed, field->number, field->width, field->category,
                               (field->roles & ROLE_CATEGORY) != 0};
    return table;
}

static uint32_t *slot_of(const LookupTable *table, uint64_t key)
{
    for (uint64_t at = key;; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (!*slot || table->rows.contexts[*slot - 1].id == key)
            return slot;
    }
}

size_t lookup_table_find(const LookupTable *table, uint64_t key)
{
    return table->slot_count ? (size_t)*slot_of(table, key) - 1 : SIZE_MAX;
}

static void index_rows(LookupTable *table)
{
    for (table->slot_count = 64; table->slot_count < 4 * table->rows.count;)
        table->slot_count *= 2;
    free(table->slots);
    table->slots = memory_allocate(table->slot_count, sizeof *table->slots);
    for (size_t i = 0; i < table->rows.count; i++)
        *slot_of(table, table->rows.contexts[i].id) = (uint32_t)i + 1;
}

bool lookup_table_add(LookupTable *table, const Examples *from, size_t row)
{
    uint64_t key = from->contexts[row].id;
    if (lookup_table_find(table, key) != SIZE_MAX)
        return false;
    examples_append(&table->rows, from, row, 1);
    if (2 * table->rows.count > table->slot_count)
        index_rows(table);
    *slot_of(table, key) = (uint32_t)table->rows.count;
    return true;
}

void lookup_table_seal(LookupTable *table)
{
    Bytes saved = {0};
    lookup_table_save(table, &saved);
    table->checksum = XXH3_64bits(saved.data, saved.size);
    bytes_free(&saved);
}

LookupTable *lookup_table_retain(LookupTable *table)
{
    table->references++;
    return table;
}

void lookup_table_release(LookupTable *table)
{
    if (!table || --table->references)
        return;
    examples_free(&table->rows);
    free(table->columns);
    free(table->slots);
    free(table);
}

bool lookup_tables_have_same_columns(const LookupTable *one, const LookupTable *other)
{
    return one->column_count == other->column_count &&
           !memcmp(one->columns, other->columns, one->column_count * sizeof(LookupColumn));
}

void lookup_table_save(const LookupTable *table, Bytes *out)
{
    const Examples *rows = &table->rows;
    size_t ids = examples_id_count(rows);
    const uint64_t sizes[] = {table->key_seed, table->column_count, rows->number_width, rows->count,
                              ids};
    words_put_array(out, sizes, sizeof sizes);
    words_put_array(out, table->columns, table->column_count * sizeof(LookupColumn));
    for (size_t i = 0; i < rows->count; i++)
        words_put(out, rows->contexts[i].id);
    words_put_array(out, rows->numbers, rows->count * rows->number_width * sizeof(float));
    words_put_array(out, rows->offsets, (rows->count + 1) * sizeof(uint32_t));
    words_put_array(out, rows->keys, ids * sizeof(uint64_t));
    words_put_array(out, rows->fields, ids * sizeof(uint16_t));
    words_put_array(out, rows->values, ids * sizeof(float));
}

static void take_into(WordReader *reader, void *to, size_t count, size_t size)
{
    const void *from = words_take_array(reader, count, size);
    if (from && count && size)
        memcpy(to, from, count * size);
}

static bool is_consistent(const LookupTable *table, size_t ids)
{
    const Examples *rows = &table->rows;
    bool is_valid = !rows->offsets[0] && rows->offsets[rows->count] == ids;
    for (size_t i = 0; i < rows->count; i++)
        is_valid &= rows->offsets[i] <= rows->offsets[i + 1];
    for (size_t i = 0; i < ids; i++)
        is_valid &= isfinite(rows->values[i]);
    for (size_t i = 0; i < rows->count * rows->number_width; i++)
        is_valid &= !isinf(rows->numbers[i]);
    for (const LookupColumn *at = table->columns; at < table->columns + table->column_count; at++)
        is_valid &= (uint64_t)at->number + at->width <= rows->number_width;
    return is_valid;
}

LookupTable *lookup_table_load(WordReader *reader)
{
    const char *start = reader->at;
    uint64_t key_seed = words_take(reader), columns = words_take(reader),
             numbers = words_take(reader);
    uint64_t count = words_take(reader), ids = words_take(reader),
             words = reader->left / sizeof(uint64_t);
    if (reader->has_failed || columns > MAX_FIELDS || numbers > MAX_NUMBERS || count > words ||
        ids > words || count * numbers > 2 * words)
        return NULL;
    LookupTable *table = allocate(columns, (uint32_t)numbers);
    Examples *rows = &table->rows;
    table->key_seed = key_seed;
    table->column_count = columns;
    examples_reserve(rows, count, ids);
    take_into(reader, table->columns, columns, sizeof(LookupColumn));
    for (size_t i = 0; i < count; i++)
        rows->contexts[i] = (Context){.id = words_take(reader)};
    take_into(reader, rows->numbers, count * numbers, sizeof(float));
    take_into(reader, rows->offsets, count + 1, sizeof(uint32_t));
    take_into(reader, rows->keys, ids, sizeof(uint64_t));
    take_into(reader, rows->fields, ids, sizeof(uint16_t));
    take_into(reader, rows->values, ids, sizeof(float));
    rows->count = count;
    if (reader->has_failed || !is_consistent(table, ids)) {
        lookup_table_release(table);
        return NULL;
    }
    table->checksum = XXH3_64bits(start, (size_t)(reader->at - start));
    index_rows(table);
    return table;
}
