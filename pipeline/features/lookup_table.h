/* A side table of [lookups]: for each key, the values of some fields. Once it is filled it never
 * changes, so threads share it, and count their references to it. */
#pragma once

#include "pipeline/features/words.h"
#include "pipeline/loader/examples.h"

#include <stdatomic.h>

/* A field that the table has. Its places are those within LookupTable.rows. */
typedef struct LookupColumn {
    uint64_t seed; /* Field.seed */
    uint32_t number, width;
    uint32_t category, is_category;
} LookupColumn;

typedef struct LookupTable {
    _Atomic size_t references;
    uint64_t key_seed; /* Field.seed of the field that it is matched on */
    LookupColumn *columns;
    size_t column_count;
    Examples rows; /* Context.id is each one's key */
    uint64_t checksum;
    uint32_t *slots; /* one more than a row's index, placed by its key */
    size_t slot_count;
} LookupTable;

/* `schema` has the key with the role `id`, and the table's fields. */
LookupTable *lookup_table_create(const Schema *schema);

/* Adds a row, unless its key is repeated. */
bool lookup_table_add(LookupTable *table, const Examples *from, size_t row);

/* Ends the filling, and sets the checksum. */
void lookup_table_seal(LookupTable *table);

LookupTable *lookup_table_retain(LookupTable *table);
void lookup_table_release(LookupTable *table); /* which may be NULL */

/* The key's row, or SIZE_MAX. */
size_t lookup_table_find(const LookupTable *table, uint64_t key);

bool lookup_tables_have_same_columns(const LookupTable *one, const LookupTable *other);

void lookup_table_save(const LookupTable *table, Bytes *out);

/* Returns NULL if the words are not a saved table. */
LookupTable *lookup_table_load(WordReader *reader);
