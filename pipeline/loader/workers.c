#include "pipeline/loader/workers.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

struct Workers {
    pthread_mutex_t lock;
    pthread_cond_t work, item_done;
    WorkItem *first, **last;
    pthread_t *threads;
    size_t started, idle, cancelling;
    bool closing;
};

void workers_lock(Workers *workers)
{
    pthread_mutex_lock(&workers->lock);
}

void workers_unlock(Workers *workers)
{
    pthread_mutex_unlock(&workers->lock);
}

void waiter_init(Waiter *waiter, bool helps)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    *waiter = (Waiter){.helps = helps};
    pthread_cond_init(&waiter->condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void workers_wake(Waiter *waiter)
{
    if (waiter->asleep)
        pthread_cond_signal(&waiter->condition);
    waiter->asleep = false;
}

void workers_submit(Workers *workers, WorkItem *item)
{
    item->state = WORK_QUEUED;
    item->next = NULL;
    *workers->last = item;
    workers->last = &item->next;
    if (workers->idle)
        pthread_cond_signal(&workers->work);
    else
        workers_wake(item->waiter);
}

static void unlink_item(Workers *workers, WorkItem *item)
{
    WorkItem **link = &workers->first;
    while (*link != item)
        link = &(*link)->next;
    if (!(*link = item->next))
        workers->last = link;
}

static void run_item(Workers *workers, WorkItem *item)
{
    unlink_item(workers, item);
    item->state = WORK_RUNNING;
    workers_unlock(workers);
    PipelineStage own = stage_enter(item->stage);
    item->run(item);
    stage_enter(own);
    workers_lock(workers);
    item->state = WORK_DONE;
    if (item->finish)
        item->finish(item);
    workers_wake(item->waiter);
    if (workers->cancelling)
        pthread_cond_broadcast(&workers->item_done);
}

static bool is_resolving(const WorkItem *item)
{
    return item && item->stage >= STAGE_RESOLVE;
}

bool workers_wait(Workers *workers, Waiter *waiter, WorkItem *wanted, double deadline)
{
    double since = clock_seconds();
    if (waiter->helps && workers->first) {
        WorkItem *item = wanted && wanted->state == WORK_QUEUED ? wanted : workers->first;
        bool is_timed = is_resolving(item);
        run_item(workers, item);
        if (is_timed)
            waiter->times.resolving += clock_seconds() - since;
        return true;
    }
    stage_flush();
    double *seconds = is_resolving(wanted) ? &waiter->times.resolving : &waiter->times.slept;
    waiter->asleep = true;
    struct timespec until = {0};
    if (deadline < INFINITY)
        until = (struct timespec){(time_t)deadline, (long)((deadline - floor(deadline)) * 1e9)};
    int late = deadline < INFINITY
                   ? pthread_cond_timedwait(&waiter->condition, &workers->lock, &until)
                   : pthread_cond_wait(&waiter->condition, &workers->lock);
    waiter->asleep = false;
    *seconds += clock_seconds() - since;
    return !late;
}

void workers_cancel(Workers *workers, WorkItem *item)
{
    if (item->state == WORK_QUEUED)
        unlink_item(workers, item);
    workers->cancelling++;
    while (item->state == WORK_RUNNING)
        pthread_cond_wait(&workers->item_done, &workers->lock);
    workers->cancelling--;
    item->state = WORK_DONE;
}

static void *work(void *argument)
{
    Workers *workers = argument;
    workers_lock(workers);
    while (!workers->closing) {
        if (workers->first) {
            run_item(workers, workers->first);
            continue;
        }
        workers->idle++;
        pthread_cond_wait(&workers->work, &workers->lock);
        workers->idle--;
    }
    workers_unlock(workers);
    return NULL;
}

Workers *workers_create(size_t threads, Error *error)
{
    Workers *workers = memory_allocate(1, sizeof *workers);
    workers->threads = memory_allocate(threads, sizeof *workers->threads);
    workers->last = &workers->first;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->work, NULL);
    pthread_cond_init(&workers->item_done, NULL);
    for (; workers->started < threads; workers->started++)
        if (!thread_start(&workers->threads[workers->started], "reader", work, workers, error)) {
            workers_destroy(workers);
            return NULL;
        }
    return workers;
}

void workers_destroy(Workers *workers)
{
    if (!workers)
        return;
    workers_lock(workers);
    workers->closing = true;
    pthread_cond_broadcast(&workers->work);
    workers_unlock(workers);
    for (size_t i = 0; i < workers->started; i++)
        pthread_join(workers->threads[i], NULL);
    free(workers->threads);
    free(workers);
}
