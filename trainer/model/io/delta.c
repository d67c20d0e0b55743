#include "trainer/model/io/delta.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/feature_tensors.h"
#include "trainer/model/io/row_column.h"

#include <stdlib.h>

/* A tensor of the delta, and where it goes in the model. */
typedef struct StagedTensor {
    ManifestEntry entry;
    size_t rows, row_bytes;
    void *data; /* NULL for optimiser state, which a delta does not have */
} StagedTensor;

typedef struct TableDelta {
    Table *table;
    StagedTensor tensors[MOST_ROW_ENTRIES]; /* the first is the keys */
    size_t tensor_count;

    uint32_t *rows; /* the table's row for each key; NO_ROW until a new key is added */
    size_t key_count;
    uint32_t *added_rows, *evicted_rows;
    size_t added_count, evicted_count;
} TableDelta;

struct Delta {
    Model *model;
    StagedTensor *dense;
    size_t dense_count;
    TableDelta tables[GROUPS];
    Bytes features;
};

/* `rows` may be SIZE_MAX, for any number. */
static bool stage_tensor(StagedTensor *tensor, const ManifestEntry *entry, size_t rows,
                         const ModelDir *dir, Error *error)
{
    *tensor = (StagedTensor){.entry = *entry};
    if (entry->is_state)
        return true;
    RowColumn column;
    if (!row_column_find(&dir->weights, entry, dir->precision, rows, &column, error))
        return false;
    tensor->rows = column.values.rows;
    tensor->row_bytes = column.row_bytes;
    tensor->data = memory_resize(NULL, tensor->rows, tensor->row_bytes);
    return row_column_read(&dir->weights, &column, 0, tensor->rows, tensor->data, error);
}

static bool stage_dense(Delta *delta, const ModelDir *dir, Error *error)
{
    ManifestEntry *entries = memory_allocate(MOST_DENSE_ENTRIES, sizeof *entries);
    delta->dense_count = manifest_dense(delta->model, entries);
    delta->dense = memory_allocate(delta->dense_count, sizeof *delta->dense);
    bool staged = true;
    for (size_t i = 0; staged && i < delta->dense_count; i++)
        staged = stage_tensor(&delta->dense[i], &entries[i], entries[i].rows, dir, error);
    free(entries);
    return staged;
}

/* Returns whether the bit was set already. */
static bool set_bit(uint64_t *bits, uint32_t index)
{
    bool was_set = bits[index / 64] >> index % 64 & 1;
    bits[index / 64] |= (uint64_t)1 << index % 64;
    return was_set;
}

/* A key that was evicted and then admitted again is in both of the delta's lists, and stays. */
static void find_evicted_rows(TableDelta *part, const uint64_t *keys, size_t count)
{
    uint64_t *seen = memory_allocate(part->table->end / 64 + 1, sizeof *seen);
    for (size_t i = 0; i < part->key_count; i++)
        if (part->rows[i] != NO_ROW)
            set_bit(seen, part->rows[i]);
    uint32_t *rows = part->evicted_rows = memory_resize(NULL, count, sizeof *rows);
    table_find(part->table, keys, count, rows);
    for (size_t i = 0; i < count; i++)
        if (rows[i] != NO_ROW && !set_bit(seen, rows[i]))
            rows[part->evicted_count++] = rows[i];
    free(seen);
}

static bool stage_table(TableDelta *part, const Model *model, Group group, const ModelDir *dir,
                        Error *error)
{
    part->table = model->embeddings[group].table;
    if (!part->table)
        return true;
    ManifestEntry entries[MOST_ROW_ENTRIES];
    part->tensor_count = manifest_of_rows(model, group, entries);
    if (!stage_tensor(&part->tensors[0], &entries[0], SIZE_MAX, dir, error))
        return false;
    part->key_count = part->tensors[0].rows;
    for (size_t i = 1; i < part->tensor_count; i++)
        if (!stage_tensor(&part->tensors[i], &entries[i], part->key_count, dir, error))
            return false;
    part->rows = memory_resize(NULL, part->key_count, sizeof *part->rows);
    part->added_rows = memory_resize(NULL, part->key_count, sizeof *part->added_rows);
    table_find(part->table, part->tensors[0].data, part->key_count, part->rows);

    ManifestEntry entry = manifest_removed(model, group);
    if (!tensors_has(&dir->weights, entry.name))
        return true;
    StagedTensor removed;
    bool staged = stage_tensor(&removed, &entry, SIZE_MAX, dir, error);
    if (staged)
        find_evicted_rows(part, removed.data, removed.rows);
    free(removed.data);
    return staged;
}

Delta *delta_read(Model *model, const ModelDir *dir, Error *error)
{
    Delta *delta = memory_allocate(1, sizeof *delta);
    delta->model = model;
    bool staged = stage_dense(delta, dir, error) &&
                  feature_tensors_read(&dir->weights, &delta->features, error);
    for (Group group = 0; staged && group < GROUPS; group++)
        staged = stage_table(&delta->tables[group], model, group, dir, error);
    if (staged)
        return delta;
    delta_free(delta);
    return NULL;
}

void delta_free(Delta *delta)
{
    if (!delta)
        return;
    for (size_t i = 0; i < delta->dense_count; i++)
        free(delta->dense[i].data);
    for (TableDelta *part = delta->tables; part < delta->tables + GROUPS; part++) {
        for (size_t i = 0; i < part->tensor_count; i++)
            free(part->tensors[i].data);
        free(part->rows);
        free(part->added_rows);
        free(part->evicted_rows);
    }
    bytes_free(&delta->features);
    free(delta->dense);
    free(delta);
}

/* table_add may run out of memory, which leaves the table as it was. */
static bool add_keys(TableDelta *part, Error *error)
{
    enum { AHEAD = 16 };
    Table *table = part->table;
    const uint64_t *keys = part->tensors[0].data;
    for (size_t i = 0; i < part->key_count; i++) {
        if (i + AHEAD < part->key_count && part->rows[i + AHEAD] == NO_ROW)
            index_prefetch(&table->index, keys[i + AHEAD]);
        if (part->rows[i] != NO_ROW)
            continue;
        uint32_t row = table_add(table, keys[i]);
        if (row == NO_ROW)
            return error_set(error, "the model's table does not fit in this machine's memory");
        part->rows[i] = part->added_rows[part->added_count++] = row;
    }
    return true;
}

bool delta_add_keys(void *argument, Error *error)
{
    Delta *delta = argument;
    for (Group group = 0; group < GROUPS; group++)
        if (!add_keys(&delta->tables[group], error))
            return false;
    return !delta->model->store || store_stage(delta->model->store, &delta->features, error);
}

void delta_remove_added_keys(Delta *delta)
{
    for (TableDelta *part = delta->tables; part < delta->tables + GROUPS; part++)
        while (part->added_count)
            table_remove(part->table, part->added_rows[--part->added_count]);
}

static void write_rows(const TableDelta *part)
{
    for (size_t i = 0; i < part->evicted_count; i++)
        table_remove(part->table, part->evicted_rows[i]);
    for (size_t i = 1; i < part->tensor_count; i++) {
        const StagedTensor *tensor = &part->tensors[i];
        size_t size = tensor->row_bytes;
        for (size_t j = 0; tensor->data && j < part->key_count; j++)
            memcpy(table_row(part->table, part->rows[j]) + tensor->entry.row_offset,
                   (const char *)tensor->data + j * size, size);
    }
}

bool delta_write(void *argument, Error *error)
{
    const Delta *delta = argument;
    Model *model = delta->model;
    Device *device = model->device;
    if (model->store)
        store_merge_staged(model->store);
    for (size_t i = 0; i < delta->dense_count; i++) {
        const StagedTensor *tensor = &delta->dense[i];
        if (tensor->data)
            device->upload(device, tensor->entry.memory, tensor->data,
                           tensor->rows * tensor->row_bytes);
    }
    for (Group group = 0; group < GROUPS; group++) {
        if (!delta->tables[group].table)
            continue;
        write_rows(&delta->tables[group]);
        if (!embeddings_push(&model->embeddings[group], error))
            return false;
    }
    return device->is_healthy(device, error);
}
