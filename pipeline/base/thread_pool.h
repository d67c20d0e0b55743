/* The one pool that runs all arithmetic. A job is a count of tiles. Any thread may run any tile,
 * so a kernel's result must depend on its tiling alone, never on who ran what.
 *
 * The caller works too, and never waits for a worker that has not started a tile. Each thread
 * begins with its own contiguous share, so like jobs find their data in the same core's cache. */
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

/* Returns once every tile has run. One caller at a time. A single tile runs in place. */
void thread_pool_run(ThreadPool *pool, size_t tiles, PoolTile *run, void *job);

/* The caller's time in jobs of several tiles. */
double thread_pool_shared_seconds(const ThreadPool *pool);

/* How many tiles to cut this much work into, where `repaying` of it is worth waking a worker for.
 * Those that are awake already take less. It depends on timing, so the result must not depend on
 * it. */
size_t thread_pool_tiles(const ThreadPool *pool, size_t work, size_t repaying);

/* Runs the items from 0 to `count` as about this many equal ranges. */
typedef void PoolRange(void *job, size_t first, size_t end);
void thread_pool_split(ThreadPool *pool, size_t count, size_t tiles, PoolRange *run, void *job);
