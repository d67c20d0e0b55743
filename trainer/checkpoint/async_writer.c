#include "trainer/checkpoint/async_writer.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/model_dir.h"

#include <math.h>
#include <stdlib.h>

/* Pumping leaves half of the crates for rows that cannot wait. */
enum { CRATES = 8, CRATE_BYTES = 1 << 20 };

/* Layers beyond this size are not copied. The trainer waits instead until the system has them. */
enum { MOST_COPIED = 64 << 20 };

/* Whole rows of one table. */
typedef struct Crate {
    struct Shelf *shelf;
    char *rows;
    size_t count;
} Crate;

/* One table's share of the work. */
typedef struct Shelf {
    TableWatcher watcher;
    AsyncWriter *writer;
    Table *table;
    ManifestEntry contents[MOST_ROW_ENTRIES];
    Array arrays[MOST_ROW_ENTRIES];
    size_t content_count, crate_rows;

    uint64_t *pending; /* the trainer's, like the next three */
    size_t words, next_word;
    Crate *crate;
    size_t written; /* the writer's */
} Shelf;

typedef struct Whole {
    ManifestEntry content;
    Array array;
} Whole;

struct AsyncWriter {
    WriteOptions options;
    TensorFile files[2]; /* by ManifestEntry.is_state */
    Shelf row_layouts[GROUPS];
    Whole *wholes;
    size_t whole_count, whole_capacity;
    bool has_copies; /* of the wholes, which are then the writer's to write */
    pthread_t thread;
    Error error; /* the writer's, until it is joined */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    Crate crates[CRATES], *empty[CRATES], *full[CRATES];
    size_t empty_count, full_count;
    bool all_sent, done;
};

/* A step that diverges leaves weights that are huge but finite. Only the next loss would show
 * it. */
static const float LARGEST_WEIGHT = 1e9F;

static bool check_finite(const ManifestEntry *content, const void *values, size_t bytes,
                         Error *error)
{
    float bound = content->is_state ? INFINITY : LARGEST_WEIGHT;
    int spoiled = 0;
    for (size_t i = 0; content->element == ELEMENT_F32 && i < bytes / sizeof(float); i++)
        spoiled |= !(fabsf(((const float *)values)[i]) < bound);
    if (spoiled) {
        error_set(error, "%s is huge or no longer finite, so it was not saved", content->name);
        error_hint(error,
                   "Lower the learning rate and run again, to go on from the last checkpoint.");
    }
    return !spoiled;
}

static inline void copy_column(char *to, const char *from, size_t count, size_t size, size_t stride)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * stride, size);
}

static bool write_crate(AsyncWriter *writer, const Crate *crate, char *column, Error *error)
{
    Shelf *shelf = crate->shelf;
    size_t stride = shelf->table->row_bytes;
    for (size_t i = 0; i < shelf->content_count; i++) {
        const ManifestEntry *content = &shelf->contents[i];
        size_t size = shelf->arrays[i].row_bytes;
        if (content->is_state && !writer->options.with_state)
            continue;
        if (size == 4)
            copy_column(column, crate->rows + content->at, crate->count, 4, stride);
        else if (size == 8)
            copy_column(column, crate->rows + content->at, crate->count, 8, stride);
        else
            copy_column(column, crate->rows + content->at, crate->count, size, stride);
        if (!check_finite(content, column, crate->count * size, error) ||
            !tensors_write(&writer->files[content->is_state], shelf->arrays[i], shelf->written,
                           crate->count, column, error))
            return false;
    }
    shelf->written += crate->count;
    return true;
}

static bool write_wholes(AsyncWriter *writer, Error *error)
{
    const char *folder = writer->options.folder;
    bool written =
        tensors_create(&writer->files[0], path_join(folder, MODEL_TENSORS).text, error) &&
        (!writer->options.with_state ||
         tensors_create(&writer->files[1], path_join(folder, STATE_TENSORS).text, error));
    for (const Whole *whole = writer->wholes;
         written && whole < writer->wholes + writer->whole_count; whole++)
        written = check_finite(&whole->content, whole->content.memory,
                               whole->array.rows * whole->array.row_bytes, error) &&
                  tensors_write(&writer->files[whole->content.is_state], whole->array, 0,
                                whole->array.rows, whole->content.memory, error);
    return written;
}

/* Returns the crate that it is done with, and sleeps for the next. NULL after the last. */
static Crate *swap_crate(AsyncWriter *writer, Crate *crate)
{
    pthread_mutex_lock(&writer->lock);
    if (crate)
        writer->empty[writer->empty_count++] = crate;
    pthread_cond_broadcast(&writer->changed);
    while (!writer->full_count && !writer->all_sent)
        pthread_cond_wait(&writer->changed, &writer->lock);
    crate = writer->full_count ? writer->full[--writer->full_count] : NULL;
    pthread_mutex_unlock(&writer->lock);
    return crate;
}

/* After a failure it still empties the crates, so that the trainer never waits for ever. */
static void *run_writer(void *argument)
{
    AsyncWriter *writer = argument;
    Error *error = &writer->error;
    char *column = memory_resize(NULL, CRATE_BYTES, 1);
    bool written = !writer->has_copies || write_wholes(writer, error);
    for (Crate *crate = NULL; (crate = swap_crate(writer, crate));)
        written = written && write_crate(writer, crate, column, error);
    free(column);
    if (written && tensors_finish(&writer->files[0], error) &&
        (!writer->options.with_state || tensors_finish(&writer->files[1], error)) &&
        writer->options.conclude)
        writer->options.conclude(writer->options.context, error);
    pthread_mutex_lock(&writer->lock);
    writer->done = true;
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

static void send_crate(Shelf *shelf)
{
    AsyncWriter *writer = shelf->writer;
    pthread_mutex_lock(&writer->lock);
    writer->full[writer->full_count++] = shelf->crate;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    shelf->crate = NULL;
}

static void take_crate(Shelf *shelf)
{
    AsyncWriter *writer = shelf->writer;
    pthread_mutex_lock(&writer->lock);
    while (!writer->empty_count)
        pthread_cond_wait(&writer->changed, &writer->lock);
    shelf->crate = writer->empty[--writer->empty_count];
    pthread_mutex_unlock(&writer->lock);
    if (!shelf->crate->rows)
        shelf->crate->rows = memory_resize(NULL, CRATE_BYTES, 1);
    shelf->crate->shelf = shelf;
    shelf->crate->count = 0;
}

static void send_rows(Shelf *shelf, size_t first, size_t count)
{
    size_t size = shelf->table->row_bytes;
    for (size_t some; count; first += some, count -= some) {
        if (!shelf->crate)
            take_crate(shelf);
        some = MINIMUM(count, shelf->crate_rows - shelf->crate->count);
        memcpy(shelf->crate->rows + shelf->crate->count * size,
               table_row(shelf->table, (uint32_t)first), some * size);
        if ((shelf->crate->count += some) == shelf->crate_rows)
            send_crate(shelf);
    }
}

static void send_if_pending(TableWatcher *watcher, uint32_t row)
{
    Shelf *shelf = (Shelf *)watcher;
    uint64_t bit = (uint64_t)1 << row % 64;
    if (row / 64 < shelf->words && (shelf->pending[row / 64] & bit)) {
        shelf->pending[row / 64] &= ~bit;
        send_rows(shelf, row, 1);
    }
}

static void send_those_pending(TableWatcher *watcher, const uint32_t *rows, size_t count)
{
    for (size_t i = 0; i < count; i++)
        send_if_pending(watcher, rows[i]);
}

/* Sends about a crate of rows. True once the table has none left. */
static bool pump_shelf(Shelf *shelf)
{
    for (size_t sent = 0; shelf->next_word < shelf->words && sent < shelf->crate_rows;
         shelf->next_word++) {
        uint64_t bits = shelf->pending[shelf->next_word];
        shelf->pending[shelf->next_word] = 0;
        if (bits == UINT64_MAX)
            send_rows(shelf, shelf->next_word * 64, 64), sent += 64;
        for (; bits && bits != UINT64_MAX; bits &= bits - 1, sent++)
            send_rows(shelf, shelf->next_word * 64 + (size_t)__builtin_ctzll(bits), 1);
    }
    if (shelf->next_word < shelf->words)
        return false;
    if (shelf->crate)
        send_crate(shelf);
    if (shelf->table)
        table_unwatch(shelf->table, &shelf->watcher);
    return true;
}

static bool pump(AsyncWriter *writer)
{
    for (Group group = 0; group < GROUPS; group++)
        if (!pump_shelf(&writer->row_layouts[group]))
            return false;
    pthread_mutex_lock(&writer->lock);
    writer->all_sent = true;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    return true;
}

bool async_writer_pump(AsyncWriter *writer)
{
    pthread_mutex_lock(&writer->lock);
    bool done = writer->done, has_room = !writer->all_sent && writer->empty_count > CRATES / 2;
    pthread_mutex_unlock(&writer->lock);
    if (has_room)
        pump(writer);
    return done;
}

static void add_whole(AsyncWriter *writer, ManifestEntry content)
{
    if (content.is_state && !writer->options.with_state)
        return;
    Array array = tensors_declare(&writer->files[content.is_state], content.name, content.element,
                                  content.rows, content.columns);

    ARRAY_RESERVE(writer->wholes, writer->whole_capacity, writer->whole_count + 1);
    writer->wholes[writer->whole_count++] = (Whole){content, array};
}

static bool secure_wholes(AsyncWriter *writer, Device *device, Error *error)
{
    size_t total = 0;
    for (size_t i = 0; i < writer->whole_count; i++)
        total += writer->wholes[i].content.on_device
                     ? writer->wholes[i].array.rows * writer->wholes[i].array.row_bytes
                     : 0;
    if (!(writer->has_copies = !device->is_host || total <= MOST_COPIED))
        return write_wholes(writer, error);
    for (Whole *whole = writer->wholes; whole < writer->wholes + writer->whole_count; whole++) {
        size_t bytes = whole->array.rows * whole->array.row_bytes;
        void *copy = memory_resize(NULL, bytes, 1);
        if (whole->content.on_device)
            device->download(device, copy, whole->content.memory, bytes);
        else if (bytes)
            memcpy(copy, whole->content.memory, bytes);
        whole->content.memory = copy;
    }
    return device->is_healthy(device, error);
}

static bool add_shelf(AsyncWriter *writer, Model *model, Group group, Error *error)
{
    const WriteOptions *options = &writer->options;
    Table *table = model->embeddings[group].table;
    Shelf *shelf = &writer->row_layouts[group];
    *shelf = (Shelf){.watcher = {send_those_pending, send_if_pending, NULL},
                     .writer = writer,
                     .table = table,
                     .crate_rows = CRATE_BYTES / table->row_bytes,
                     .words = (table->end + 63) / 64};
    shelf->pending = memory_resize(NULL, shelf->words, sizeof(uint64_t));
    size_t rows = 0;
    for (size_t i = 0; i < shelf->words; i++) {
        shelf->pending[i] =
            table->live[i] & (options->changed[group] ? options->changed[group][i] : UINT64_MAX);
        rows += (size_t)__builtin_popcountll(shelf->pending[i]);
    }
    shelf->content_count = manifest_of_rows(model, group, shelf->contents);
    for (size_t i = 0; i < shelf->content_count; i++) {
        const ManifestEntry *content = &shelf->contents[i];
        shelf->arrays[i] = tensors_declare(&writer->files[content->is_state], content->name,
                                           content->element, rows, content->columns);
    }
    if (options->removed[group]) {
        ManifestEntry removed = manifest_removed(model, group);
        removed.memory = options->removed[group]->data;
        removed.rows = options->removed[group]->size / sizeof(uint64_t);
        add_whole(writer, removed);
    }
    return embeddings_pull(&model->embeddings[group], shelf->pending, error);
}

static void free_writer(AsyncWriter *writer)
{
    for (size_t i = 0; writer->has_copies && i < writer->whole_count; i++)
        free(writer->wholes[i].content.memory);
    for (size_t i = 0; i < CRATES; i++)
        free(writer->crates[i].rows);
    for (Group group = 0; group < GROUPS; group++)
        free(writer->row_layouts[group].pending);
    tensors_close(&writer->files[0]);
    tensors_close(&writer->files[1]);
    free(writer->wholes);
    free(writer);
}

AsyncWriter *async_writer_begin(Model *model, const WriteOptions *options, Error *error)
{
    AsyncWriter *writer = memory_allocate(1, sizeof *writer);
    writer->options = *options;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->changed, NULL);
    for (; writer->empty_count < CRATES; writer->empty_count++)
        writer->empty[writer->empty_count] = &writer->crates[writer->empty_count];

    ManifestEntry *contents = memory_allocate(MOST_DENSE_ENTRIES, sizeof *contents);
    for (size_t i = 0, count = manifest_dense(model, contents); i < count; i++)
        if (contents[i].layer == OF_TABLE ? !options->without_rows
                                          : partition_has(options->layers, contents[i].layer))
            add_whole(writer, contents[i]);
    free(contents);
    for (size_t i = 0; i < options->extra_count; i++)
        add_whole(writer, options->extras[i]);
    bool begun = model->device->is_healthy(model->device, error);
    for (Group group = 0; begun && !options->without_rows && group < GROUPS; group++)
        begun = !model->embeddings[group].table || add_shelf(writer, model, group, error);
    if (!begun || !secure_wholes(writer, model->device, error) ||
        !thread_start(&writer->thread, "writer", run_writer, writer, error)) {
        free_writer(writer);
        return NULL;
    }
    for (Shelf *shelf = writer->row_layouts; shelf < writer->row_layouts + GROUPS; shelf++)
        if (shelf->table)
            table_watch(shelf->table, &shelf->watcher);
    return writer;
}

bool async_writer_finish(AsyncWriter *writer, Error *error)
{
    while (!pump(writer))
        ;
    pthread_join(writer->thread, NULL);
    bool written = !writer->error.kind;
    if (!written)
        *error = writer->error;
    free_writer(writer);
    return written;
}
