#include "trainer/serve/work_queue.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <stdlib.h>

struct WorkQueue {
    WorkFunctions functions;
    size_t capacity, thread_count;
    pthread_t *threads;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, Work) items;
    size_t places; /* that are reserved, waiting or running */
    bool is_stopping;
};

/* Returns NULL once the queue is stopping, and no item can come any more. It needs the lock. */
static Work *take(WorkQueue *queue)
{
    while (STAILQ_EMPTY(&queue->items) && (!queue->is_stopping || queue->places))
        pthread_cond_wait(&queue->changed, &queue->lock);
    Work *work = STAILQ_FIRST(&queue->items);
    if (work)
        STAILQ_REMOVE_HEAD(&queue->items, link);
    return work;
}

static void *work_until_stopped(void *argument)
{
    WorkQueue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    for (Work *work; (work = take(queue));) {
        bool is_cancelled = queue->is_stopping;
        pthread_mutex_unlock(&queue->lock);
        queue->functions.run(work, is_cancelled);
        pthread_mutex_lock(&queue->lock);
        queue->places--;
        pthread_mutex_unlock(&queue->lock);
        queue->functions.finish(work);
        pthread_mutex_lock(&queue->lock);
    }
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

WorkQueue *work_queue_start(size_t threads, size_t most_waiting, WorkFunctions functions,
                            Error *error)
{
    WorkQueue *queue = memory_allocate(1, sizeof *queue);
    *queue = (WorkQueue){.functions = functions,
                         .capacity = threads + most_waiting,
                         .threads = memory_allocate(threads, sizeof(pthread_t)),
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&queue->items);
    for (; queue->thread_count < threads; queue->thread_count++)
        if (!thread_start(&queue->threads[queue->thread_count], "scorer", work_until_stopped, queue,
                          error)) {
            work_queue_stop(queue);
            work_queue_free(queue);
            return NULL;
        }
    return queue;
}

bool work_queue_reserve(WorkQueue *queue)
{
    pthread_mutex_lock(&queue->lock);
    bool has_room = !queue->is_stopping && queue->places < queue->capacity;
    queue->places += has_room;
    pthread_mutex_unlock(&queue->lock);
    return has_room;
}

void work_queue_add(WorkQueue *queue, Work *work)
{
    pthread_mutex_lock(&queue->lock);
    STAILQ_INSERT_TAIL(&queue->items, work, link);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->changed);
}

size_t work_queue_waiting(WorkQueue *queue)
{
    pthread_mutex_lock(&queue->lock);
    size_t waiting = queue->places - MINIMUM(queue->places, queue->thread_count);
    pthread_mutex_unlock(&queue->lock);
    return waiting;
}

void work_queue_stop(WorkQueue *queue)
{
    if (!queue)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->is_stopping = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    for (size_t i = 0; i < queue->thread_count; i++)
        pthread_join(queue->threads[i], NULL);
}

void work_queue_free(WorkQueue *queue)
{
    if (queue)
        free(queue->threads);
    free(queue);
}
