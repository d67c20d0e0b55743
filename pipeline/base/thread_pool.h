/* The thread pool that runs all arithmetic. A job is a number of tiles. Any thread may run any
 * tile, so a kernel's result may depend on its tiling, but never on which thread ran a tile.
 *
 * The caller runs tiles too, and never waits for a worker that has not started one. Each thread
 * begins with its own contiguous range of tiles, so successive jobs of the same shape find their
 * data in the same core's cache. A thread that has finished its range steals from the others. */
#pragma once

#include "pipeline/base/error.h"

#include <stddef.h>

typedef struct ThreadPool ThreadPool;

/* `thread` is below thread_pool_size(), and is for picking scratch memory. */
typedef void PoolTile(void *job, size_t tile, int thread);

/* `threads` counts the caller. */
ThreadPool *thread_pool_create(int threads, Error *error);
void thread_pool_destroy(ThreadPool *pool);
int thread_pool_size(const ThreadPool *pool);

/* Returns once every tile has run. Only one thread may call at a time. A single tile runs on the
 * calling thread. */
void thread_pool_run(ThreadPool *pool, size_t tiles, PoolTile *run, void *job);

/* The total time that thread_pool_run has spent on jobs that used several threads. */
double thread_pool_shared_seconds(const ThreadPool *pool);

/* How many tiles to divide `work` into. `min_tile_work` is the least work that is worth waking a
 * worker for; workers that are already awake get smaller tiles. The count depends on timing, so use
 * it only where the tiling cannot change the result. */
size_t thread_pool_tiles(const ThreadPool *pool, size_t work, size_t min_tile_work);

/* Runs the items from 0 to `count` as about this many equal ranges. */
typedef void PoolRange(void *job, size_t first, size_t end);
void thread_pool_split(ThreadPool *pool, size_t count, size_t tiles, PoolRange *run, void *job);
