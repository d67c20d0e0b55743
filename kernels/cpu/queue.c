#include "kernels/cpu/queue.h"

#include "pipeline/base/memory.h"

#include <assert.h>
#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { MOST_QUEUED = 128 };

/* Each block packs all the weights again, so a block is as large as the threads allow. But its
 * activations must stay in the cache. */
enum { FEWEST_BLOCK_ROWS = 16, MOST_BLOCK_ROWS = 128, ROW_MULTIPLE = 8 };

/* The weights that stay in a core's own cache; and the work below which a step is not shared. */
enum { CACHED_WEIGHTS = 128 << 10, QUEUED_FROM_TERMS = 1 << 19 };

typedef struct Queued {
    Operation operation;
    bool is_by_rows;
    size_t level, tiles;
    alignas(max_align_t) char arguments[MOST_ARGUMENT_BYTES];
} Queued;

struct Queue {
    const Cpu *cpu;
    ThreadPool *pool;
    size_t rows; /* of the batch; 0 unless the queue is open */
    size_t count;
    Queued operations[MOST_QUEUED];
};

/* One job of the thread pool. Its first tiles are the blocks of rows. */
typedef struct Level {
    const Cpu *cpu;
    size_t rows, block_rows, blocks, tiles;
    const Queued *by_rows[MOST_QUEUED], *others[MOST_QUEUED];
    size_t by_rows_count, other_count;
} Level;

Queue *queue_create(const Cpu *cpu, ThreadPool *pool)
{
    Queue *queue = memory_allocate(1, sizeof *queue);
    queue->cpu = cpu;
    queue->pool = pool;
    return queue;
}

typedef struct PoolJob {
    PoolTile *run;
    void *job;
} PoolJob;

/* Restores the thread's floating-point mode afterwards, because the thread may next parse numbers,
 * or belong to a program that embeds libpipeline. */
static void run_without_denormals(void *argument, size_t tile, int thread)
{
    const PoolJob *given = argument;
#ifdef __x86_64__
    enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40 };
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
    given->run(given->job, tile, thread);
    _mm_setcsr(mode);
#else
    given->run(given->job, tile, thread);
#endif
}

void queue_run(Queue *queue, size_t tiles, PoolTile *run, void *job)
{
    queue_flush(queue);
    thread_pool_run(queue->pool, tiles, run_without_denormals, &(PoolJob){run, job});
}

static size_t count_tiles(const Queue *queue, const Operation *operation)
{
    size_t tiles = MAXIMUM(thread_pool_tiles(queue->pool, operation->work, TILE_FLOATS), 1);
    tiles = MINIMUM(tiles, operation->items);
    return operation->most_tiles ? MINIMUM(tiles, operation->most_tiles) : tiles;
}

static void run_share(const Cpu *cpu, const Operation *operation, size_t tile, size_t tiles,
                      int thread)
{
    operation->run(cpu, operation->arguments, operation->items * tile / tiles,
                   operation->items * (tile + 1) / tiles, thread);
}

static void run_tile(void *argument, size_t tile, int thread)
{
    const Level *level = argument;
    if (tile < level->blocks) {
        size_t first = tile * level->block_rows;
        size_t end = MINIMUM(first + level->block_rows, level->rows);
        for (size_t i = 0; i < level->by_rows_count; i++) {
            const Operation *operation = &level->by_rows[i]->operation;
            operation->run(level->cpu, operation->arguments, first, end, thread);
        }
        return;
    }

    /* The last operation of a backward pass, the embeddings' gradient, is often one long tile. So
     * it is started first. */
    const Queued *const *other = level->others + level->other_count - 1;
    for (tile -= level->blocks; tile >= (*other)->tiles; other--)
        tile -= (*other)->tiles;
    run_share(level->cpu, &(*other)->operation, tile, (*other)->tiles, thread);
}

static void divide_into_blocks(Level *level, size_t threads)
{
    size_t blocks = round_up(divide_up(level->rows, MOST_BLOCK_ROWS), threads);
    level->block_rows =
        MAXIMUM(round_up(divide_up(level->rows, blocks), ROW_MULTIPLE), FEWEST_BLOCK_ROWS);
    level->blocks = divide_up(level->rows, level->block_rows);
}

/* Runs the operations of this level among the first `count`, and returns how many they are. */
static size_t run_level(Queue *queue, size_t number, size_t count)
{
    Level level = {.cpu = queue->cpu, .rows = queue->rows};
    for (Queued *at = queue->operations; at < queue->operations + count; at++) {
        if (at->level != number)
            continue;
        if (at->is_by_rows) {
            level.by_rows[level.by_rows_count++] = at;
        } else {
            level.others[level.other_count++] = at;
            level.tiles += at->tiles = count_tiles(queue, &at->operation);
        }
    }
    if (level.by_rows_count)
        divide_into_blocks(&level, (size_t)thread_pool_size(queue->pool));
    queue_run(queue, level.blocks + level.tiles, run_tile, &level);
    return level.by_rows_count + level.other_count;
}

void queue_flush(Queue *queue)
{
    size_t count = queue->count;
    queue->count = 0;
    for (size_t level = 0, done = 0; done < count; level++)
        done += run_level(queue, level, count);
}

static uintptr_t end_of(const Access *access, size_t items)
{
    return (uintptr_t)access->start +
           ((items - 1) * access->stride + access->floats) * sizeof(float);
}

/* Whether both use row i of one matrix, and no other row, for their item i. */
static bool use_same_rows(const Access *a, const Access *b)
{
    uintptr_t low = MINIMUM((uintptr_t)a->start, (uintptr_t)b->start);
    uintptr_t high = MAXIMUM(end_of(a, 1), end_of(b, 1));
    return a->stride == b->stride && high - low <= a->stride * sizeof(float);
}

/* The lowest level that `later` may have on account of `earlier`. */
static size_t level_after(const Queued *earlier, const Queued *later)
{
    size_t level = 0;
    for (const Access *a = earlier->operation.accesses;
         a < earlier->operation.accesses + MOST_ACCESSES; a++)
        for (const Access *b = later->operation.accesses;
             a->start && b < later->operation.accesses + MOST_ACCESSES; b++) {
            if (!b->start || !(a->writes || b->writes) ||
                end_of(a, earlier->operation.items) <= (uintptr_t)b->start ||
                end_of(b, later->operation.items) <= (uintptr_t)a->start)
                continue;
            if (!earlier->is_by_rows || !later->is_by_rows || !use_same_rows(a, b))
                return earlier->level + 1;
            level = earlier->level;
        }
    return level;
}

static bool works_by_rows(const Operation *operation, size_t rows)
{
    bool has_rows = false;
    for (size_t i = 0; i < MOST_ACCESSES; i++)
        has_rows |= operation->accesses[i].stride > 0;
    return has_rows && operation->items == rows;
}

static void enqueue(Queue *queue, const Operation *operation)
{
    if (queue->count == MOST_QUEUED)
        queue_flush(queue);
    Queued *added = &queue->operations[queue->count++];
    assert(operation->argument_bytes <= MOST_ARGUMENT_BYTES);
    added->operation = *operation;
    added->operation.arguments =
        memcpy(added->arguments, operation->arguments, operation->argument_bytes);
    added->is_by_rows = works_by_rows(operation, queue->rows);
    added->level = 0;
    for (const Queued *earlier = added; earlier-- > queue->operations;)
        if (earlier->level >= added->level) {
            size_t level = level_after(earlier, added);
            added->level = MAXIMUM(added->level, level);
        }
}

typedef struct Immediate {
    const Cpu *cpu;
    const Operation *operation;
    size_t tiles;
} Immediate;

static void run_immediate(void *argument, size_t tile, int thread)
{
    const Immediate *job = argument;
    run_share(job->cpu, job->operation, tile, job->tiles, thread);
}

void queue_submit(Queue *queue, const Operation *operation)
{
    if (!operation->items)
        return;
    if (queue_is_open(queue)) {
        enqueue(queue, operation);
        return;
    }
    Immediate job = {queue->cpu, operation, count_tiles(queue, operation)};
    queue_run(queue, job.tiles, run_immediate, &job);
}

bool queue_is_open(const Queue *queue)
{
    return queue->rows > 0;
}

void queue_begin(Queue *queue, size_t rows, size_t weights)
{
    size_t threads = (size_t)thread_pool_size(queue->pool);
    bool repays_packing = weights <= CACHED_WEIGHTS || rows >= threads * MOST_BLOCK_ROWS;
    if (repays_packing && rows * weights >= QUEUED_FROM_TERMS)
        queue->rows = rows;
}

void queue_end(Queue *queue)
{
    queue_flush(queue);
    queue->rows = 0;
}
