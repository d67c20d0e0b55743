#include "trainer/checkpoint/async_writer.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/model/io/row_column.h"

#include <math.h>
#include <stdlib.h>

/* async_writer_pump leaves half of the blocks free for rows that are about to change. */
enum { BLOCKS = 8, BLOCK_BYTES = 1 << 20 };

/* Dense weights beyond this many bytes are not copied. The training thread writes them itself. */
enum { MOST_COPIED = 64 << 20 };

/* The folder's own files come first, and then the shard's. Each pair is indexed by is_state. */
enum { SHARD_FILES = 2, FILES = 4 };

/* A buffer of whole rows of one table, on its way to the writer thread. */
typedef struct RowBlock {
    struct TableWriter *source;
    char *rows;
    size_t count;
} RowBlock;

/* The progress of writing one table. */
typedef struct TableWriter {
    TableWatcher watcher;
    AsyncWriter *writer;
    Table *table;
    ManifestEntry contents[MOST_ROW_ENTRIES];
    RowColumn columns[MOST_ROW_ENTRIES];
    size_t content_count, block_rows;

    /* a bit for each row not yet sent; the table's lock guards this and the next three */
    uint64_t *pending;
    size_t words, next_word;
    RowBlock *block;
    size_t written; /* belongs to the writer thread */
} TableWriter;

/* A tensor that is written in one piece, such as a layer's weights. */
typedef struct DenseTensor {
    ManifestEntry content;
    Array array;
} DenseTensor;

struct AsyncWriter {
    WriteOptions options;
    TensorFile files[FILES];
    TableWriter tables[GROUPS];
    DenseTensor *dense;
    size_t dense_count, dense_capacity;
    bool has_copies; /* the dense tensors were copied, so the writer thread writes them */
    pthread_t thread;
    Error error; /* belongs to the writer thread until that is joined */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    RowBlock blocks[BLOCKS], *empty[BLOCKS], *full[BLOCKS];
    size_t empty_count, full_count;
    bool all_sent, done;
};

static TensorFile *file_for(AsyncWriter *writer, const ManifestEntry *content, bool is_row)
{
    const WrittenPart *part = &writer->options.part;
    bool is_of_table = is_row || content->layer == OF_TABLE;
    bool is_in_shard = part->has_shard && (part->is_follower || is_of_table);
    return &writer->files[(is_in_shard ? SHARD_FILES : 0) + content->is_state];
}

static bool create_files(AsyncWriter *writer, Error *error)
{
    const WriteOptions *options = &writer->options;
    for (int is_state = 0; is_state <= options->with_state; is_state++) {
        Path own = path_join(options->folder, is_state ? STATE_TENSORS : MODEL_TENSORS);
        Path shard = path_join(options->folder, shard_name(options->part.shard, is_state).text);
        if (!options->part.is_follower &&
            !tensors_create(&writer->files[is_state], own.text, error))
            return false;
        if (options->part.has_shard &&
            !tensors_create(&writer->files[SHARD_FILES + is_state], shard.text, error))
            return false;
    }
    return true;
}

static bool finish_files(AsyncWriter *writer, Error *error)
{
    ShardSums *sums = writer->options.part.sums;
    for (size_t i = 0; i < FILES; i++) {
        const TensorFile *file = &writer->files[i];
        if (!file->path)
            continue;
        if (sums && i >= SHARD_FILES &&
            !file_sum(file->descriptor, file->path, &sums->files[i - SHARD_FILES], error))
            return false;
        if (!tensors_finish(file, error))
            return false;
    }
    return true;
}

/* A step that diverges leaves weights that are huge but finite, which only the next loss would
 * show. Such weights are not saved. */
static const float LARGEST_WEIGHT = 1e9F;

static bool check_finite(const AsyncWriter *writer, const ManifestEntry *content,
                         const void *values, size_t bytes, Error *error)
{
    float bound = content->is_state ? INFINITY : LARGEST_WEIGHT;
    int diverged = 0;
    for (size_t i = 0; content->element == ELEMENT_F32 && i < bytes / sizeof(float); i++)
        diverged |= !(fabsf(((const float *)values)[i]) < bound);
    if (diverged && writer->options.has_diverged)
        *writer->options.has_diverged = true;
    if (diverged) {
        error_set(error, "%s is huge or no longer finite, so it was not saved", content->name);
        error_hint(error,
                   "Lower the learning rate and run again, to resume from the last checkpoint.");
    }
    return !diverged;
}

static inline void copy_column(char *to, const char *from, size_t count, size_t size, size_t stride)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * stride, size);
}

static bool write_block(AsyncWriter *writer, const RowBlock *block, char *column, Error *error)
{
    TableWriter *source = block->source;
    size_t stride = source->table->row_bytes;
    for (size_t i = 0; i < source->content_count; i++) {
        const ManifestEntry *content = &source->contents[i];
        size_t size = source->columns[i].row_bytes;
        if (content->is_state && !writer->options.with_state)
            continue;
        if (size == 4)
            copy_column(column, block->rows + content->row_offset, block->count, 4, stride);
        else if (size == 8)
            copy_column(column, block->rows + content->row_offset, block->count, 8, stride);
        else
            copy_column(column, block->rows + content->row_offset, block->count, size, stride);
        if (!check_finite(writer, content, column, block->count * size, error) ||
            !row_column_write(file_for(writer, content, true), &source->columns[i], source->written,
                              block->count, column, error))
            return false;
    }
    source->written += block->count;
    return true;
}

static bool write_dense(AsyncWriter *writer, Error *error)
{
    if (!create_files(writer, error))
        return false;
    for (size_t i = 0; i < writer->dense_count; i++) {
        const ManifestEntry *content = &writer->dense[i].content;
        Array array = writer->dense[i].array;
        if (!check_finite(writer, content, content->memory, array.rows * array.row_bytes, error) ||
            !tensors_write(file_for(writer, content, false), array, 0, array.rows, content->memory,
                           error))
            return false;
    }
    return true;
}

/* Gives back a written block, if any, and waits for a full one. Returns NULL after the last. */
static RowBlock *swap_block(AsyncWriter *writer, RowBlock *block)
{
    pthread_mutex_lock(&writer->lock);
    if (block)
        writer->empty[writer->empty_count++] = block;
    pthread_cond_broadcast(&writer->changed);
    while (!writer->full_count && !writer->all_sent)
        pthread_cond_wait(&writer->changed, &writer->lock);
    block = writer->full_count ? writer->full[--writer->full_count] : NULL;
    pthread_mutex_unlock(&writer->lock);
    return block;
}

/* After a failure the thread keeps taking blocks, so that nothing waits for an empty one. */
static void *run_writer(void *argument)
{
    AsyncWriter *writer = argument;
    Error *error = &writer->error;
    char *column = memory_resize(NULL, BLOCK_BYTES, 1);
    bool written = !writer->has_copies || write_dense(writer, error);
    for (RowBlock *block = NULL; (block = swap_block(writer, block));)
        written = written && write_block(writer, block, column, error);
    free(column);
    written = written && finish_files(writer, error);
    if (written && writer->options.on_durable)
        writer->options.on_durable(writer->options.context, error);
    pthread_mutex_lock(&writer->lock);
    writer->done = true;
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

static void send_block(TableWriter *source)
{
    AsyncWriter *writer = source->writer;
    pthread_mutex_lock(&writer->lock);
    writer->full[writer->full_count++] = source->block;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    source->block = NULL;
}

static void take_block(TableWriter *source)
{
    AsyncWriter *writer = source->writer;
    pthread_mutex_lock(&writer->lock);
    while (!writer->empty_count)
        pthread_cond_wait(&writer->changed, &writer->lock);
    source->block = writer->empty[--writer->empty_count];
    pthread_mutex_unlock(&writer->lock);
    if (!source->block->rows)
        source->block->rows = memory_resize(NULL, BLOCK_BYTES, 1);
    source->block->source = source;
    source->block->count = 0;
}

static void send_rows(TableWriter *source, size_t first, size_t count)
{
    size_t size = source->table->row_bytes;
    for (size_t some; count; first += some, count -= some) {
        if (!source->block)
            take_block(source);
        some = MINIMUM(count, source->block_rows - source->block->count);
        memcpy(source->block->rows + source->block->count * size,
               table_row(source->table, (uint32_t)first), some * size);
        if ((source->block->count += some) == source->block_rows)
            send_block(source);
    }
}

static void send_if_pending(TableWatcher *watcher, uint32_t row)
{
    TableWriter *source = (TableWriter *)watcher;
    uint64_t bit = (uint64_t)1 << row % 64;
    if (row / 64 < source->words && (source->pending[row / 64] & bit)) {
        source->pending[row / 64] &= ~bit;
        send_rows(source, row, 1);
    }
}

static void send_pending_rows(TableWatcher *watcher, const uint32_t *rows, size_t count)
{
    for (size_t i = 0; i < count; i++)
        send_if_pending(watcher, rows[i]);
}

/* Sends about one block of rows. Returns true once the table has no pending rows. */
static bool pump_table(TableWriter *source)
{
    for (size_t sent = 0; source->next_word < source->words && sent < source->block_rows;
         source->next_word++) {
        uint64_t bits = source->pending[source->next_word];
        source->pending[source->next_word] = 0;
        if (bits == UINT64_MAX) {
            send_rows(source, source->next_word * 64, 64);
            sent += 64;
            continue;
        }
        for (; bits; bits &= bits - 1, sent++)
            send_rows(source, source->next_word * 64 + (size_t)__builtin_ctzll(bits), 1);
    }
    if (source->next_word < source->words)
        return false;
    if (source->block)
        send_block(source);
    return true;
}

/* The resolve stage sends rows too, as a watcher, and so with this lock held. */
static bool pump_locked(TableWriter *source)
{
    if (!source->table)
        return true;
    pthread_mutex_lock(&source->table->lock);
    bool is_done = pump_table(source);
    pthread_mutex_unlock(&source->table->lock);
    if (is_done)
        table_unwatch(source->table, &source->watcher);
    return is_done;
}

static bool pump(AsyncWriter *writer)
{
    for (Group group = 0; group < GROUPS; group++)
        if (!pump_locked(&writer->tables[group]))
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
    bool done = writer->done, has_room = !writer->all_sent && writer->empty_count > BLOCKS / 2;
    pthread_mutex_unlock(&writer->lock);
    if (has_room)
        pump(writer);
    return done;
}

static void add_dense(AsyncWriter *writer, ManifestEntry content)
{
    if (content.is_state && !writer->options.with_state)
        return;
    Array array = tensors_declare(file_for(writer, &content, false), content.name, content.element,
                                  content.rows, content.columns);

    ARRAY_RESERVE(writer->dense, writer->dense_capacity, writer->dense_count + 1);
    writer->dense[writer->dense_count++] = (DenseTensor){content, array};
}

/* Copies the dense tensors for the writer thread, or writes them now if they are too large. */
static bool copy_or_write_dense(AsyncWriter *writer, Device *device, Error *error)
{
    size_t total = 0;
    for (size_t i = 0; i < writer->dense_count; i++)
        if (writer->dense[i].content.on_device)
            total += writer->dense[i].array.rows * writer->dense[i].array.row_bytes;
    writer->has_copies = !device->is_host || total <= MOST_COPIED;
    if (!writer->has_copies)
        return write_dense(writer, error);
    for (DenseTensor *tensor = writer->dense; tensor < writer->dense + writer->dense_count;
         tensor++) {
        size_t bytes = tensor->array.rows * tensor->array.row_bytes;
        void *copy = memory_resize(NULL, bytes, 1);
        if (tensor->content.on_device)
            device->download(device, copy, tensor->content.memory, bytes);
        else if (bytes)
            memcpy(copy, tensor->content.memory, bytes);
        tensor->content.memory = copy;
    }
    return device->is_healthy(device, error);
}

static bool add_table(AsyncWriter *writer, Model *model, Group group, Error *error)
{
    const WriteOptions *options = &writer->options;
    Table *table = model->embeddings[group].table;
    TableWriter *source = &writer->tables[group];
    *source = (TableWriter){.watcher = {send_pending_rows, send_if_pending, NULL},
                            .writer = writer,
                            .table = table,
                            .block_rows = BLOCK_BYTES / table->row_bytes,
                            .words = (table->end + 63) / 64};
    source->pending = memory_resize(NULL, source->words, sizeof(uint64_t));
    size_t rows = 0;
    for (size_t i = 0; i < source->words; i++) {
        source->pending[i] =
            table->live[i] & (options->changed[group] ? options->changed[group][i] : UINT64_MAX);
        rows += (size_t)__builtin_popcountll(source->pending[i]);
    }
    source->content_count = manifest_of_rows(model, group, source->contents);
    for (size_t i = 0; i < source->content_count; i++) {
        const ManifestEntry *content = &source->contents[i];
        source->columns[i] =
            row_column_declare(file_for(writer, content, true), content, options->precision, rows);
    }
    if (options->removed[group]) {
        ManifestEntry removed = manifest_removed(model, group);
        removed.memory = options->removed[group]->data;
        removed.rows = options->removed[group]->size / sizeof(uint64_t);
        add_dense(writer, removed);
    }
    return embeddings_pull(&model->embeddings[group], source->pending, error);
}

static void free_writer(AsyncWriter *writer)
{
    for (size_t i = 0; writer->has_copies && i < writer->dense_count; i++)
        free(writer->dense[i].content.memory);
    for (size_t i = 0; i < BLOCKS; i++)
        free(writer->blocks[i].rows);
    for (Group group = 0; group < GROUPS; group++)
        free(writer->tables[group].pending);
    for (size_t i = 0; i < FILES; i++)
        tensors_close(&writer->files[i]);
    free(writer->dense);
    free(writer);
}

AsyncWriter *async_writer_begin(Model *model, const WriteOptions *options, Error *error)
{
    AsyncWriter *writer = memory_allocate(1, sizeof *writer);
    writer->options = *options;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->changed, NULL);
    for (; writer->empty_count < BLOCKS; writer->empty_count++)
        writer->empty[writer->empty_count] = &writer->blocks[writer->empty_count];

    ManifestEntry *contents = memory_allocate(MOST_DENSE_ENTRIES, sizeof *contents);
    for (size_t i = 0, count = manifest_dense(model, contents); i < count; i++)
        if (contents[i].layer == OF_TABLE ? !options->part.without_rows
                                          : partition_has(options->part.layers, contents[i].layer))
            add_dense(writer, contents[i]);
    free(contents);
    for (size_t i = 0; i < options->extra_count; i++)
        add_dense(writer, options->extras[i]);
    bool begun = model->device->is_healthy(model->device, error);
    for (Group group = 0; begun && !options->part.without_rows && group < GROUPS; group++)
        if (model->embeddings[group].table)
            begun = add_table(writer, model, group, error);
    if (!begun || !copy_or_write_dense(writer, model->device, error) ||
        !thread_start(&writer->thread, "writer", run_writer, writer, error)) {
        free_writer(writer);
        return NULL;
    }
    for (TableWriter *source = writer->tables; source < writer->tables + GROUPS; source++)
        if (source->table)
            table_watch(source->table, &source->watcher);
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
