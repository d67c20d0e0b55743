#include "trainer/guard/model_undo.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/sharded_tensors.h"

#include <stdio.h>
#include <stdlib.h>

static size_t bytes_of(const ManifestEntry *entry)
{
    size_t size = entry->element == ELEMENT_F64 || entry->element == ELEMENT_I64 ? 8 : 4;
    return entry->rows * (entry->columns == FLAT ? 1 : entry->columns) * size;
}

/* The copies follow one another, each at a whole word. */
static size_t room_for(const ManifestEntry *entry)
{
    return round_up(bytes_of(entry), sizeof(uint64_t));
}

static ManifestEntry describe(const ModelUndo *undo, size_t snapshot, const char *name,
                              ManifestEntry entry)
{
    snprintf(entry.name, sizeof entry.name, "guard.%.64s.%u.%.50s", undo->name, (uint8_t)snapshot,
             name);
    entry.is_state = true;
    return entry;
}

/* It is saved as bits, so a challenger that is about to diverge cannot fail the checkpoint. */
static ManifestEntry describe_dense(const ModelUndo *undo, size_t snapshot, size_t index, size_t at)
{
    const ManifestEntry *entry = &undo->entries[index];
    return describe(undo, snapshot, entry->name,
                    (ManifestEntry){.element = ELEMENT_I32,
                                    .columns = FLAT,
                                    .memory = undo->dense[snapshot].data + at,
                                    .rows = bytes_of(entry) / sizeof(uint32_t)});
}

static ManifestEntry describe_point(const ModelUndo *undo, size_t snapshot)
{
    return describe(undo, snapshot, "point",
                    (ManifestEntry){.element = ELEMENT_I64,
                                    .columns = FLAT,
                                    .memory = (void *)&undo->points[snapshot],
                                    .rows = sizeof(LearnerPoint) / sizeof(uint64_t)});
}

/* The rows are saved as they lie in the table, so their name has what decides that layout. */
static ManifestEntry describe_log(const ModelUndo *undo, size_t snapshot, Group group, bool of_rows)
{
    const Model *model = undo->learner->model;
    const RowLog *log = &undo->tables[group].logs[snapshot];
    const Bytes *items = of_rows ? &log->rows : &log->added;
    size_t size = of_rows ? model->embeddings[group].table->row_bytes : sizeof(uint64_t);
    char name[64];
    snprintf(name, sizeof name, "%s_%u.%.12s.%.12s", of_rows ? "rows" : "added", (uint8_t)group,
             RULE_NAMES[model->options.rules[KIND_WIDE]],
             RULE_NAMES[model->options.rules[KIND_EMBEDDING]]);
    return describe(undo, snapshot, name,
                    (ManifestEntry){.element = ELEMENT_I32,
                                    .columns = size / sizeof(uint32_t),
                                    .memory = items->data,
                                    .rows = items->size / size,
                                    .layer = OF_TABLE});
}

static bool has_table(const ModelUndo *undo, Group group)
{
    return undo->share.holds_rows && undo->learner->model->embeddings[group].table;
}

static void add_entry(Bytes *entries, ManifestEntry entry)
{
    bytes_append(entries, &entry, sizeof entry);
}

void model_undo_list(const ModelUndo *undo, Bytes *entries)
{
    for (size_t snapshot = 0; snapshot < SNAPSHOTS; snapshot++) {
        if (undo->share.is_leader)
            add_entry(entries, describe_point(undo, snapshot));
        for (size_t i = 0, at = 0; i < undo->entry_count; at += room_for(&undo->entries[i++]))
            if (partition_has(undo->share.layers, undo->entries[i].layer))
                add_entry(entries, describe_dense(undo, snapshot, i, at));
        for (Group group = 0; group < GROUPS; group++) {
            if (!has_table(undo, group))
                continue;
            add_entry(entries, describe_log(undo, snapshot, group, true));
            add_entry(entries, describe_log(undo, snapshot, group, false));
        }
    }
}

static bool read_tensor(const TensorFile *file, ManifestEntry entry, Error *error)
{
    Array array;
    return tensors_find(file, entry.name, entry.element, entry.rows, entry.columns, &array,
                        error) &&
           tensors_read(file, array, 0, array.rows, entry.memory, error);
}

/* Each item starts with its key. It keeps those that this process holds. */
static bool read_log(const TensorFile *file, ManifestEntry entry, Partition own, Bytes *items,
                     Error *error)
{
    enum { BLOCK_ITEMS = 2048 };
    Array array;
    if (!tensors_find(file, entry.name, entry.element, SIZE_MAX, entry.columns, &array, error))
        return false;
    RowRange range = sharded_tensors_rows_of(file, array, own);
    for (size_t first = range.first; first < range.end; first += BLOCK_ITEMS) {
        size_t count = MINIMUM(BLOCK_ITEMS, range.end - first), size = array.row_bytes;
        char *block = bytes_reserve(items, count * size);
        if (!tensors_read(file, array, first, count, block, error))
            return false;
        for (const char *item = block; item < block + count * size; item += size) {
            uint64_t key;
            memcpy(&key, item, sizeof key);
            if (own.size && partition_of_key(key, own.size) != own.rank)
                continue;
            memmove(items->data + items->size, item, size);
            items->size += size;
        }
    }
    return true;
}

static bool read_snapshot(ModelUndo *undo, size_t snapshot, const TensorFile *file, Error *error)
{
    Partition own = undo->learner->model->options.rows;
    bool read = read_tensor(file, describe_point(undo, snapshot), error);
    for (size_t i = 0, at = 0; read && i < undo->entry_count; at += room_for(&undo->entries[i++]))
        read = read_tensor(file, describe_dense(undo, snapshot, i, at), error);
    for (Group group = 0; read && group < GROUPS; group++) {
        RowLog *log = &undo->tables[group].logs[snapshot];
        if (has_table(undo, group))
            read =
                read_log(file, describe_log(undo, snapshot, group, true), own, &log->rows, error) &&
                read_log(file, describe_log(undo, snapshot, group, false), own, &log->added, error);
    }
    return read && undo->points[snapshot].step <= learner_step(undo->learner);
}

static void copy_present(ModelUndo *undo, size_t snapshot)
{
    const Learner *learner = undo->learner;
    Device *device = learner->devices.chosen;
    LearnerPoint *point = &undo->points[snapshot];
    *point =
        (LearnerPoint){.step = learner_step(learner),
                       .clock = undo->share.holds_rows ? learner->clock : learner->state->clock};
    if (learner->optimizer.loss_scale)
        device->download(device, &point->loss_scale, learner->optimizer.loss_scale,
                         sizeof(LossScale));
    for (size_t i = 0, at = 0; i < undo->entry_count; at += room_for(&undo->entries[i++]))
        device->download(device, undo->dense[snapshot].data + at, undo->entries[i].memory,
                         bytes_of(&undo->entries[i]));
}

static void start_from_present(ModelUndo *undo)
{
    for (size_t snapshot = 0; snapshot < SNAPSHOTS; snapshot++) {
        copy_present(undo, snapshot);
        for (RowUndo *table = undo->tables; table < undo->tables + GROUPS; table++)
            table->logs[snapshot].rows.size = table->logs[snapshot].added.size = 0;
    }
}

static void list_dense(ModelUndo *undo)
{
    ManifestEntry *all = memory_allocate(MOST_DENSE_ENTRIES, sizeof *all);
    size_t bytes = 0;
    for (size_t i = 0, count = manifest_dense(undo->learner->model, all); i < count; i++) {
        if (all[i].layer == OF_TABLE || !bytes_of(&all[i]))
            continue;
        bytes += room_for(&all[i]);
        all[undo->entry_count++] = all[i];
    }
    undo->entries = memory_resize(all, undo->entry_count, sizeof *all);
    for (size_t snapshot = 0; snapshot < SNAPSHOTS; snapshot++)
        bytes_reserve(&undo->dense[snapshot], bytes);
}

bool model_undo_open(ModelUndo *undo, Learner *learner, const char *name, ModelShare share,
                     const TensorFile *saved, Error *error)
{
    *undo = (ModelUndo){.learner = learner, .name = name, .share = share};
    list_dense(undo);
    Error unfit;
    if (!saved || !read_snapshot(undo, 0, saved, &unfit) || !read_snapshot(undo, 1, saved, &unfit))
        start_from_present(undo);
    for (Group group = 0; group < GROUPS; group++)
        if (has_table(undo, group) &&
            !row_undo_open(&undo->tables[group], &learner->model->embeddings[group], error))
            return false;
    return true;
}

void model_undo_close(ModelUndo *undo)
{
    for (Group group = 0; group < GROUPS; group++)
        row_undo_close(&undo->tables[group]);
    for (size_t snapshot = 0; snapshot < SNAPSHOTS; snapshot++)
        bytes_free(&undo->dense[snapshot]);
    free(undo->entries);
}

bool model_undo_advance(ModelUndo *undo, Error *error)
{
    Bytes spare = undo->dense[0];
    undo->dense[0] = undo->dense[1];
    undo->dense[1] = spare;
    undo->points[0] = undo->points[1];
    copy_present(undo, 1);
    for (Group group = 0; group < GROUPS; group++)
        if (has_table(undo, group) && !row_undo_advance(&undo->tables[group], error))
            return false;
    return true;
}

/* A schedule or an optimiser that a restart has begun since the snapshot begins at the snapshot. */
static void restore_optimizer(Learner *learner, const LearnerPoint *point)
{
    Optimizer *optimizer = &learner->optimizer;
    Device *device = learner->devices.chosen;
    optimizer->skipped_steps += learner_step(learner) - point->step;
    optimizer->origin = MINIMUM(optimizer->origin, point->step);
    for (Kind kind = 0; kind < KINDS; kind++)
        optimizer->since[kind] = MINIMUM(optimizer->since[kind], point->step);
    if (optimizer->loss_scale && point->loss_scale.scale > 0)
        device->upload(device, optimizer->loss_scale, &point->loss_scale, sizeof(LossScale));
}

bool model_undo_restore(ModelUndo *undo, size_t snapshot, Error *error)
{
    Learner *learner = undo->learner;
    Device *device = learner->devices.chosen;
    LearnerPoint point = undo->points[snapshot];
    restore_optimizer(learner, &point);
    learner->clock = point.clock;
    learner->rollbacks++;
    for (size_t i = 0, at = 0; i < undo->entry_count; at += room_for(&undo->entries[i++]))
        device->upload(device, undo->entries[i].memory, undo->dense[snapshot].data + at,
                       bytes_of(&undo->entries[i]));
    for (Group group = 0; group < GROUPS; group++)
        if (has_table(undo, group) &&
            !row_undo_restore(&undo->tables[group], snapshot, point.clock, error))
            return false;
    start_from_present(undo);
    return device->is_healthy(device, error);
}
