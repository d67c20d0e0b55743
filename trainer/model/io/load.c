#include "trainer/model/io/load.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/feature_tensors.h"
#include "trainer/model/io/lora_files.h"
#include "trainer/model/io/row_column.h"
#include "trainer/model/io/sharded_tensors.h"

#include <stdlib.h>

enum { BLOCK_ROWS = 2048 };

/* The file that holds the tensor. NULL for optimiser state that is missing or has another size. */
static const TensorFile *file_for(const ModelDir *dir, const ManifestEntry *entry, size_t rows)
{
    if (!entry->is_state)
        return &dir->weights;
    if (!dir->optimizer.header)
        return NULL;
    Array unused;
    Error ignored;
    if (!tensors_find(&dir->optimizer, entry->name, entry->element, rows, entry->columns, &unused,
                      &ignored))
        return NULL;
    return &dir->optimizer;
}

static bool import_dense(const Model *model, const ModelDir *dir, const ManifestEntry *entry,
                         Error *error)
{
    Device *device = model->device;
    if (entry->is_adapter && json_object_get(dir->model, MERGED_FROM)) {
        device->clear(device, entry->rows * entry->columns, entry->memory);
        return true;
    }
    Partition partition = entry->layer == OF_TABLE ? model->options.rows : (Partition){0};
    size_t rows = entry->all_rows ? entry->all_rows : entry->rows * MAXIMUM(partition.size, 1);
    const TensorFile *file = file_for(dir, entry, rows);
    Array array;
    if (!file || partition.rank >= MAXIMUM(partition.size, 1))
        return true;
    if (!tensors_find(file, entry->name, entry->element, rows, entry->columns, &array, error))
        return false;
    if (!entry->on_device || (device->is_host && entry->layer != OF_TABLE))
        return tensors_read(file, array, partition.rank * entry->rows, entry->rows, entry->memory,
                            error);
    void *copy = memory_resize(NULL, entry->rows, array.row_bytes);
    bool read = tensors_read(file, array, entry->first_row, entry->rows, copy, error);
    if (read)
        device->upload(device, entry->memory, copy, entry->rows * array.row_bytes);
    free(copy);
    return read;
}

/* Where the files hold a table's arrays. The first array is the keys. */
typedef struct SavedRows {
    size_t count;
    ManifestEntry entries[MOST_ROW_ENTRIES];
    const TensorFile *files[MOST_ROW_ENTRIES];
    RowColumn columns[MOST_ROW_ENTRIES];
    Array removed;
} SavedRows;

static bool find_rows(const Model *model, Group group, const ModelDir *dir, SavedRows *saved,
                      Error *error)
{
    *saved = (SavedRows){0};
    saved->count = manifest_of_rows(model, group, saved->entries);
    for (size_t i = 0; i < saved->count; i++) {
        const ManifestEntry *entry = &saved->entries[i];
        size_t rows = i ? saved->columns[0].values.rows : SIZE_MAX;
        saved->files[i] = file_for(dir, entry, rows);
        if (!saved->files[i])
            continue;
        if (!row_column_find(saved->files[i], entry, dir->precision, rows, &saved->columns[i],
                             error))
            return false;
    }
    ManifestEntry removed = manifest_removed(model, group);
    if (!saved->count || !tensors_has(&dir->weights, removed.name))
        return true;
    return tensors_find(&dir->weights, removed.name, removed.element, SIZE_MAX, FLAT,
                        &saved->removed, error);
}

static bool remove_keys(Table *table, const TensorFile *file, Array array, Error *error)
{
    for (size_t first = 0; first < array.rows; first += BLOCK_ROWS) {
        uint64_t keys[BLOCK_ROWS];
        uint32_t rows[BLOCK_ROWS];
        size_t count = MINIMUM(BLOCK_ROWS, array.rows - first);
        if (!tensors_read(file, array, first, count, keys, error))
            return false;
        table_find(table, keys, count, rows);
        for (size_t i = 0; i < count; i++)
            if (rows[i] != NO_ROW && table_is_live(table, rows[i]))
                table_remove(table, rows[i]);
    }
    return true;
}

/* Finds or adds each key's row. A key that another process holds gets NO_ROW. */
static bool find_or_add_rows(Table *table, Partition partition, const uint64_t *keys, size_t count,
                             uint32_t *rows, Error *error)
{
    table_find(table, keys, count, rows);
    for (size_t i = 0; i < count; i++) {
        if (partition.size && partition_of_key(keys[i], partition.size) != partition.rank)
            continue;
        if (rows[i] == NO_ROW)
            rows[i] = table_add(table, keys[i]);
        if (rows[i] == NO_ROW)
            return error_set(error, "the model's table does not fit in this machine's memory");
        if (table->policy.history)
            *table_history(table, rows[i]) = (RowHistory){(uint32_t)table->clock, 1};
    }
    return true;
}

static bool check_rows_fit(const Table *table, size_t rows, Error *error)
{
    uint64_t needed = rows * table->row_bytes, available = machine_memory();
    if (needed <= available)
        return true;
    return error_usage(error, "the model's table needs %zu MB, and this process has %zu MB",
                       (size_t)(needed >> 20), (size_t)(available >> 20));
}

static bool import_rows(Model *model, Group group, const ModelDir *dir, Error *error)
{
    Table *table = model->embeddings[group].table;
    Partition partition = model->options.rows;
    if (partition.size && partition.rank >= partition.size)
        return true;
    SavedRows saved;
    if (!find_rows(model, group, dir, &saved, error))
        return false;
    const RowColumn *columns = saved.columns;
    Array keys = columns[0].values;
    size_t own_rows = keys.rows / MAXIMUM(partition.size, 1);
    if (!check_rows_fit(table, own_rows, error))
        return false;
    if (!table->count)
        index_reserve(&table->index, own_rows);

    char *block = memory_resize(NULL, BLOCK_ROWS, table->row_bytes);
    bool read = remove_keys(table, &dir->weights, saved.removed, error);
    RowRange range = sharded_tensors_rows_of(&dir->weights, keys, partition);
    for (size_t first = range.first; read && first < range.end; first += BLOCK_ROWS) {
        uint32_t rows[BLOCK_ROWS];
        size_t size = MINIMUM(BLOCK_ROWS, range.end - first);
        read = tensors_read(&dir->weights, keys, first, size, block, error) &&
               find_or_add_rows(table, partition, (uint64_t *)block, size, rows, error);
        for (size_t i = 1; read && i < saved.count; i++) {
            if (!saved.files[i])
                continue;
            read = row_column_read(saved.files[i], &columns[i], first, size, block, error);
            for (size_t j = 0; read && j < size; j++)
                if (rows[j] != NO_ROW)
                    memcpy(table_row(table, rows[j]) + saved.entries[i].row_offset,
                           block + j * columns[i].row_bytes, columns[i].row_bytes);
        }
    }
    free(block);
    return read && embeddings_push(&model->embeddings[group], error);
}

static bool load_dense(Model *model, const ModelDir *dir, bool only_of_tables, Error *error)
{
    ManifestEntry *entries = memory_allocate(MOST_DENSE_ENTRIES, sizeof *entries);
    bool read = true;
    for (size_t i = 0, count = manifest_dense(model, entries); read && i < count; i++)
        if (!only_of_tables || entries[i].layer == OF_TABLE)
            read = import_dense(model, dir, &entries[i], error);
    free(entries);
    return read;
}

bool model_load_layers(Model *model, const ModelDir *dir, Error *error)
{
    return load_dense(model, dir, false, error);
}

bool model_load_admission_counts(Model *model, const ModelDir *dir, Error *error)
{
    return load_dense(model, dir, true, error);
}

bool model_load_rows(Model *model, const ModelDir *dir, bool may_lack, Error *error)
{
    ManifestEntry entries[MOST_ROW_ENTRIES];
    for (Group group = 0; group < GROUPS; group++) {
        if (!manifest_of_rows(model, group, entries))
            continue;
        if (may_lack && !tensors_has(&dir->weights, entries[0].name))
            continue;
        if (!import_rows(model, group, dir, error))
            return false;
    }
    return model->device->is_healthy(model->device, error);
}

bool model_load(Model *model, const ModelDir *dir, Error *error)
{
    if (model->task->recall && !model->task->recall(model, dir->model, error))
        return false;
    return model_load_layers(model, dir, error) && model_load_rows(model, dir, false, error) &&
           feature_tensors_load(model, dir, error);
}
