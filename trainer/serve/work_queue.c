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
    size_t places; /* of items that are reserved or listed, and one for each running batch */
    size_t listed, running_batches;
    bool is_stopping;
};

/* The thread that ends the running batch takes an exclusive item, so no other needs waking. */
static bool must_wait(const WorkQueue *queue)
{
    if (!queue->listed)
        return !queue->is_stopping || queue->places;
    return queue->running_batches && queue->functions.is_exclusive(STAILQ_FIRST(&queue->items));
}

/* Takes a batch, and leaves the other free threads an equal part of the items. Returns 0 once the
 * queue is stopping, and no item can come any more. It needs the lock. */
static size_t take(WorkQueue *queue, Work *batch[MOST_WORK_IN_BATCH])
{
    while (must_wait(queue))
        pthread_cond_wait(&queue->changed, &queue->lock);
    if (!queue->listed)
        return 0;
    size_t count = 0, most = queue->listed;
    if (!queue->functions.is_exclusive(STAILQ_FIRST(&queue->items)))
        most = divide_up(most, queue->thread_count - queue->running_batches);
    for (double shares = 0; count < MINIMUM(most, MOST_WORK_IN_BATCH); count++) {
        batch[count] = STAILQ_FIRST(&queue->items);
        shares += queue->functions.share(batch[count]);
        if (count && shares > 1)
            break;
        STAILQ_REMOVE_HEAD(&queue->items, link);
    }
    queue->listed -= count;
    queue->places -= count - 1;
    queue->running_batches++;
    return count;
}

static void *work_until_stopped(void *argument)
{
    WorkQueue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    Work *batch[MOST_WORK_IN_BATCH];
    for (size_t count; (count = take(queue, batch));) {
        bool is_cancelled = queue->is_stopping;
        pthread_mutex_unlock(&queue->lock);
        queue->functions.run(batch, count, is_cancelled);
        pthread_mutex_lock(&queue->lock);
        queue->places--;
        queue->running_batches--;
        pthread_mutex_unlock(&queue->lock);
        for (size_t i = 0; i < count; i++)
            queue->functions.finish(batch[i]);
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
    queue->listed++;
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
