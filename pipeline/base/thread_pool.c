#include "pipeline/base/thread_pool.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/stage_time.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

/* How long an idle thread spins before it sleeps. It covers the gaps between one step's
 * operations. */
static const double SPIN_SECONDS = 200e-6;

enum { FINER_WHEN_AWAKE = 8 };

typedef struct Worker {
    /* The unclaimed tiles: the first in the low 32 bits, and the end in the high 32.
     * thread_pool_run stores it with release order after it sets the job. A claim acquires it
     * before it reads the job. */
    alignas(CACHE_LINE) _Atomic uint64_t range;
    ThreadPool *pool;
    pthread_t thread;
} Worker;

struct ThreadPool {
    Worker *workers; /* [0] is the caller */
    int threads;
    PoolTile *run;
    void *job;
    _Atomic int active; /* how many workers have tiles; the others do not touch their cache lines */
    _Atomic uint64_t generation;
    _Atomic bool closing;

    alignas(CACHE_LINE) _Atomic size_t unfinished;
    alignas(CACHE_LINE) double shared_seconds;

    alignas(CACHE_LINE) _Atomic int sleepers;
    _Atomic bool caller_asleep;
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
};

/* A worker takes tiles from the front of its own range, and steals from the back of another's. */
static bool claim(Worker *worker, bool owner, size_t *tile)
{
    uint64_t range = atomic_load_explicit(&worker->range, memory_order_relaxed);
    while ((uint32_t)range < range >> 32) {
        uint64_t rest = owner ? range + 1 : range - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&worker->range, &range, rest)) {
            *tile = owner ? (uint32_t)range : rest >> 32;
            return true;
        }
    }
    return false;
}

static void wake(ThreadPool *pool, pthread_cond_t *condition)
{
    pthread_mutex_lock(&pool->lock);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(condition);
}

static void run_tiles(ThreadPool *pool, int self)
{
    size_t done = 0, tile;
    int active = pool->active;
    for (int i = 0; self < active && i < active; i++)
        for (; claim(&pool->workers[(self + i) % active], i == 0, &tile); done++)
            pool->run(pool->job, tile, self);
    if (done && atomic_fetch_sub(&pool->unfinished, done) == done && pool->caller_asleep)
        wake(pool, &pool->finished);
}

static bool has_new_job(ThreadPool *pool, uint64_t seen)
{
    return pool->generation != seen;
}

static bool is_finished(ThreadPool *pool, uint64_t unused)
{
    (void)unused;
    return pool->unfinished == 0;
}

/* Yields while it spins, so that a data loader thread can use this core between two tiles. */
static bool spin_until(ThreadPool *pool, bool (*ready)(ThreadPool *, uint64_t), uint64_t argument)
{
    for (double deadline = 0;;) {
        for (int i = 0; i < 64; i++) {
            if (ready(pool, argument))
                return true;
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        }
        double now = clock_seconds();
        if (deadline == 0)
            deadline = now + SPIN_SECONDS;
        if (now > deadline)
            return false;
        sched_yield();
    }
}

static void *work(void *argument)
{
    Worker *worker = argument;
    ThreadPool *pool = worker->pool;
    for (uint64_t seen = 0;;) {
        if (!spin_until(pool, has_new_job, seen)) {
            pthread_mutex_lock(&pool->lock);
            pool->sleepers++;
            while (!has_new_job(pool, seen))
                pthread_cond_wait(&pool->posted, &pool->lock);
            pool->sleepers--;
            pthread_mutex_unlock(&pool->lock);
        }
        seen = pool->generation;
        if (pool->closing)
            return NULL;
        run_tiles(pool, (int)(worker - pool->workers));
    }
}

static void stop_workers(ThreadPool *pool, int started)
{
    pool->closing = true;
    pool->generation++;
    wake(pool, &pool->posted);
    for (int i = 1; i < started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    free(pool->workers);
    free(pool);
}

ThreadPool *thread_pool_create(int threads, Error *error)
{
    ThreadPool *pool = memory_allocate(1, sizeof *pool);
    pool->workers = memory_allocate((size_t)threads, sizeof *pool->workers);
    pool->threads = threads;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->posted, NULL);
    pthread_cond_init(&pool->finished, NULL);
    for (int i = 1; i < threads; i++) {
        pool->workers[i].pool = pool;
        if (!thread_start(&pool->workers[i].thread, "arithmetic", work, &pool->workers[i], error)) {
            stop_workers(pool, i);
            return NULL;
        }
    }
    return pool;
}

void thread_pool_destroy(ThreadPool *pool)
{
    if (pool)
        stop_workers(pool, pool->threads);
}

int thread_pool_size(const ThreadPool *pool)
{
    return pool->threads;
}

double thread_pool_shared_seconds(const ThreadPool *pool)
{
    return pool->shared_seconds;
}

static void await_tiles(ThreadPool *pool)
{
    if (spin_until(pool, is_finished, 0))
        return;
    pthread_mutex_lock(&pool->lock);
    pool->caller_asleep = true;
    while (pool->unfinished)
        pthread_cond_wait(&pool->finished, &pool->lock);
    pool->caller_asleep = false;
    pthread_mutex_unlock(&pool->lock);
}

void thread_pool_run(ThreadPool *pool, size_t tiles, PoolTile *run, void *job)
{
    size_t threads = MINIMUM((size_t)pool->threads, tiles);
    if (threads <= 1) {
        for (size_t tile = 0; tile < tiles; tile++)
            run(job, tile, 0);
        return;
    }
    double start = clock_seconds();
    PipelineStage own = stage_enter(STAGE_OTHER);
    pool->run = run;
    pool->job = job;
    pool->unfinished = tiles;
    for (size_t i = 0; i < threads; i++) {
        uint64_t first = tiles * i / threads, end = tiles * (i + 1) / threads;
        atomic_store_explicit(&pool->workers[i].range, end << 32 | first, memory_order_release);
    }
    pool->active = (int)threads;
    pool->generation++;
    if (pool->sleepers)
        wake(pool, &pool->posted);

    run_tiles(pool, 0);
    await_tiles(pool);
    stage_enter(own);
    pool->shared_seconds += clock_seconds() - start;
}

size_t thread_pool_tiles(const ThreadPool *pool, size_t work, size_t min_tile_work)
{
    size_t awake = (size_t)(pool->threads - pool->sleepers);
    return MAXIMUM(work / min_tile_work, MINIMUM(work * FINER_WHEN_AWAKE / min_tile_work, awake));
}

typedef struct Split {
    PoolRange *run;
    void *job;
    size_t count, tiles;
} Split;

static void run_range(void *argument, size_t tile, int thread)
{
    (void)thread;
    const Split *split = argument;
    split->run(split->job, split->count * tile / split->tiles,
               split->count * (tile + 1) / split->tiles);
}

void thread_pool_split(ThreadPool *pool, size_t count, size_t tiles, PoolRange *run, void *job)
{
    if (tiles <= 1 || pool->threads == 1)
        run(job, 0, count);
    else
        thread_pool_run(pool, tiles, run_range, &(Split){run, job, count, tiles});
}
