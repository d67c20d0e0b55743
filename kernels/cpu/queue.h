/* Shares a whole step among the threads, with few hand-offs.
 *
 * Between queue_begin and queue_end, operations are not run but sorted into levels, by the
 * memory that they read and write. The operations of one level run in one job of the thread pool.
 * Those that work example by example share a level even if they depend on each other: a thread
 * takes a block of rows through all of them, in order.
 *
 * So a click model's step has four levels: the gathers; the forward and backward passes of all
 * layers; the gradients of the weights, each one sum over the whole batch; and the updates. The
 * results have the same bits as without the queue. */
#pragma once

#include "pipeline/base/thread_pool.h"

/* A tile of about this many floats takes several microseconds, which is worth giving to another
 * thread. */
enum { TILE_FLOATS = 12 << 10 };

typedef struct Cpu Cpu;
typedef struct Queue Queue;

/* Memory that an operation uses, and that another operation of the step may write. */
typedef struct Access {
    const void *start; /* may be NULL */
    size_t floats;
    size_t stride; /* if not 0, item i uses only `floats` floats, from start + i * stride on */
    bool writes;
} Access;

#define READS(start, floats) ((Access){start, floats, 0, false})
#define WRITES(start, floats) ((Access){start, floats, 0, true})
#define READS_ROWS(start, width) ((Access){start, width, width, false})
#define WRITES_ROWS(start, width) ((Access){start, width, width, true})

enum { MOST_ACCESSES = 6, MOST_ARGUMENT_BYTES = 320 };

/* Runs the items from `first` to before `end`. Any division of the items gives the same bits. */
typedef void RunItems(const Cpu *cpu, const void *arguments, size_t first, size_t end, int thread);

typedef struct Operation {
    RunItems *run;
    const void *arguments; /* the queue copies them */
    size_t argument_bytes;
    size_t items;
    size_t work;       /* in the unit of TILE_FLOATS */
    size_t most_tiles; /* 0 for no limit */
    Access accesses[MOST_ACCESSES];
} Operation;

/* The first three members of an Operation. */
#define CALLS(function, arguments) function, &(arguments), sizeof(arguments)

/* `cpu` is what the operations are given. Release the queue with free(). */
Queue *queue_create(const Cpu *cpu, ThreadPool *pool);

/* The step has `rows` examples and this many dense weights. If it would gain nothing, the queue
 * stays closed. */
void queue_begin(Queue *queue, size_t rows, size_t weights);
void queue_end(Queue *queue);
bool queue_is_open(const Queue *queue);

/* Adds the operation to an open queue, and otherwise runs it. */
void queue_submit(Queue *queue, const Operation *operation);

/* Runs all that is queued. It comes before any use of device memory that is not an Operation. */
void queue_flush(Queue *queue);

/* queue_flush, and then thread_pool_run with denormal numbers taken as zero. Decaying optimiser
 * state is full of them, and each costs as much as a hundred other operations. */
void queue_run(Queue *queue, size_t tiles, PoolTile *run, void *job);
