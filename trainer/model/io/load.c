#include "trainer/model/io/load.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/tensor_manifest.h"

#include <stdlib.h>

enum { BLOCK_ROWS = 2048 };

/* NULL if this is state that the bundle lacks, or has in another size. */
static const TensorFile *file_for(const ModelDir *dir, const ManifestEntry *content, size_t rows)
{
    Array unused;
    Error ignored;
    if (!content->is_state)
        return &dir->weights;
    return dir->optimizer.header && tensors_find(&dir->optimizer, content->name, content->element,
                                                 rows, content->columns, &unused, &ignored)
               ? &dir->optimizer
               : NULL;
}

static bool import_whole(const Model *model, const ModelDir *dir, const ManifestEntry *content,
                         Error *error)
{
    Device *device = model->device;
    Partition share = content->layer == OF_TABLE ? model->options.rows : (Partition){0};
    size_t rows = content->all_rows ? content->all_rows : content->rows * MAXIMUM(share.size, 1);
    const TensorFile *file = file_for(dir, content, rows);
    Array array;
    if (!file || share.rank >= MAXIMUM(share.size, 1))
        return true;
    if (!tensors_find(file, content->name, content->element, rows, content->columns, &array, error))
        return false;
    if (!content->on_device || (device->is_host && content->layer != OF_TABLE))
        return tensors_read(file, array, share.rank * content->rows, content->rows, content->memory,
                            error);
    void *copy = memory_resize(NULL, content->rows, array.row_bytes);
    bool read = tensors_read(file, array, content->first_row, content->rows, copy, error);
    if (read)
        device->upload(device, content->memory, copy, content->rows * array.row_bytes);
    free(copy);
    return read;
}

/* Where a bundle has a table. Its first array is the keys. */
typedef struct SavedRows {
    size_t count;
    ManifestEntry contents[MOST_ROW_ENTRIES];
    const TensorFile *files[MOST_ROW_ENTRIES];
    Array arrays[MOST_ROW_ENTRIES], removed;
} SavedRows;

static bool find_rows(const Model *model, Group group, const ModelDir *dir, SavedRows *saved,
                      Error *error)
{
    *saved = (SavedRows){0};
    saved->count = manifest_of_rows(model, group, saved->contents);
    for (size_t i = 0; i < saved->count; i++) {
        const ManifestEntry *content = &saved->contents[i];
        size_t rows = i ? saved->arrays[0].rows : SIZE_MAX;
        if ((saved->files[i] = file_for(dir, content, rows)) &&
            !tensors_find(saved->files[i], content->name, content->element, rows, content->columns,
                          &saved->arrays[i], error))
            return false;
    }
    ManifestEntry removed = manifest_removed(model, group);
    return !saved->count || !tensors_has(&dir->weights, removed.name) ||
           tensors_find(&dir->weights, removed.name, removed.element, SIZE_MAX, FLAT,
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

/* Another process's key gets NO_ROW. */
static bool place_keys(Table *table, Partition share, const uint64_t *keys, size_t count,
                       uint32_t *rows, Error *error)
{
    table_find(table, keys, count, rows);
    for (size_t i = 0; i < count; i++) {
        if (share.size && partition_of_key(keys[i], share.size) != share.rank)
            continue;
        if (rows[i] == NO_ROW && (rows[i] = table_add(table, keys[i])) == NO_ROW)
            return error_set(error, "the model's table does not fit in this machine's memory");
        if (table->policy.history)
            *table_history(table, rows[i]) = (RowHistory){(uint32_t)table->clock, 1};
    }
    return true;
}

static bool import_rows(Model *model, Group group, const ModelDir *dir, Error *error)
{
    Table *table = model->embeddings[group].table;
    Partition share = model->options.rows;
    if (share.size && share.rank >= share.size)
        return true;
    SavedRows saved;
    if (!find_rows(model, group, dir, &saved, error))
        return false;
    const Array *arrays = saved.arrays;
    if (!table->count)
        index_reserve(&table->index, arrays[0].rows / MAXIMUM(share.size, 1));

    char *block = memory_resize(NULL, BLOCK_ROWS, table->row_bytes);
    bool read = remove_keys(table, &dir->weights, saved.removed, error);
    for (size_t first = 0; read && first < arrays[0].rows; first += BLOCK_ROWS) {
        uint32_t rows[BLOCK_ROWS];
        size_t size = MINIMUM(BLOCK_ROWS, arrays[0].rows - first);
        read = tensors_read(&dir->weights, arrays[0], first, size, block, error) &&
               place_keys(table, share, (uint64_t *)block, size, rows, error);
        for (size_t i = 1; read && i < saved.count; i++) {
            if (!saved.files[i] ||
                !(read = tensors_read(saved.files[i], arrays[i], first, size, block, error)))
                continue;
            for (size_t j = 0; j < size; j++)
                if (rows[j] != NO_ROW)
                    memcpy(table_row(table, rows[j]) + saved.contents[i].at,
                           block + j * arrays[i].row_bytes, arrays[i].row_bytes);
        }
    }
    free(block);
    return read && embeddings_push(&model->embeddings[group], error);
}

bool model_import_layers(Model *model, const ModelDir *dir, Error *error)
{
    ManifestEntry *contents = memory_allocate(MOST_DENSE_ENTRIES, sizeof *contents);
    bool read = true;
    for (size_t i = 0, count = manifest_dense(model, contents); read && i < count; i++)
        read = import_whole(model, dir, &contents[i], error);
    free(contents);
    return read;
}

bool model_import_rows(Model *model, const ModelDir *dir, bool may_lack, Error *error)
{
    ManifestEntry contents[MOST_ROW_ENTRIES];
    for (Group group = 0; group < GROUPS; group++)
        if (manifest_of_rows(model, group, contents) &&
            (!may_lack || tensors_has(&dir->weights, contents[0].name)) &&
            !import_rows(model, group, dir, error))
            return false;
    return model->device->is_healthy(model->device, error);
}

bool model_can_import(const Model *model, const ModelDir *dir, Error *error)
{
    ManifestEntry *contents = memory_allocate(MOST_DENSE_ENTRIES, sizeof *contents);
    bool found = true;
    for (const ManifestEntry *at = contents, *end = at + manifest_dense(model, contents);
         found && at < end; at++)
        found = at->is_state || tensors_find(&dir->weights, at->name, at->element, at->rows,
                                             at->columns, &(Array){0}, error);
    free(contents);
    SavedRows saved;
    for (Group group = 0; found && group < GROUPS; group++)
        found = find_rows(model, group, dir, &saved, error);
    return found;
}

bool model_import(Model *model, const ModelDir *dir, Error *error)
{
    return model_import_layers(model, dir, error) && model_import_rows(model, dir, false, error);
}
