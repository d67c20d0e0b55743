#include "pipeline/loader/workers.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

struct Crew {
    pthread_mutex_t lock;
    pthread_cond_t work, settled;
    Task *first, **last;
    pthread_t *threads;
    size_t started, idle, cancelling;
    bool closing;
};

void crew_lock(Crew *crew)
{
    pthread_mutex_lock(&crew->lock);
}

void crew_unlock(Crew *crew)
{
    pthread_mutex_unlock(&crew->lock);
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

void crew_wake(Waiter *waiter)
{
    if (waiter->asleep)
        pthread_cond_signal(&waiter->condition);
    waiter->asleep = false;
}

void crew_submit(Crew *crew, Task *task)
{
    task->state = TASK_QUEUED;
    task->next = NULL;
    *crew->last = task;
    crew->last = &task->next;
    if (crew->idle)
        pthread_cond_signal(&crew->work);
    else
        crew_wake(task->waiter);
}

static void unlink_task(Crew *crew, Task *task)
{
    Task **link = &crew->first;
    while (*link != task)
        link = &(*link)->next;
    if (!(*link = task->next))
        crew->last = link;
}

static void run_task(Crew *crew, Task *task)
{
    unlink_task(crew, task);
    task->state = TASK_RUNNING;
    crew_unlock(crew);
    task->run(task);
    crew_lock(crew);
    task->state = TASK_DONE;
    crew_wake(task->waiter);
    if (crew->cancelling)
        pthread_cond_broadcast(&crew->settled);
}

bool crew_wait(Crew *crew, Waiter *waiter, Task *wanted, double deadline)
{
    if (waiter->helps && crew->first) {
        run_task(crew, wanted && wanted->state == TASK_QUEUED ? wanted : crew->first);
        return true;
    }
    waiter->asleep = true;
    double since = clock_seconds();
    struct timespec until = {0};
    if (deadline < INFINITY)
        until = (struct timespec){(time_t)deadline, (long)((deadline - floor(deadline)) * 1e9)};
    int late = deadline < INFINITY ? pthread_cond_timedwait(&waiter->condition, &crew->lock, &until)
                                   : pthread_cond_wait(&waiter->condition, &crew->lock);
    waiter->asleep = false;
    waiter->slept += clock_seconds() - since;
    return !late;
}

void crew_cancel(Crew *crew, Task *task)
{
    if (task->state == TASK_QUEUED)
        unlink_task(crew, task);
    crew->cancelling++;
    while (task->state == TASK_RUNNING)
        pthread_cond_wait(&crew->settled, &crew->lock);
    crew->cancelling--;
    task->state = TASK_DONE;
}

static void *work(void *argument)
{
    Crew *crew = argument;
    crew_lock(crew);
    while (!crew->closing) {
        if (crew->first) {
            run_task(crew, crew->first);
            continue;
        }
        crew->idle++;
        pthread_cond_wait(&crew->work, &crew->lock);
        crew->idle--;
    }
    crew_unlock(crew);
    return NULL;
}

Crew *crew_create(size_t threads, Error *error)
{
    Crew *crew = memory_allocate(1, sizeof *crew);
    crew->threads = memory_allocate(threads, sizeof *crew->threads);
    crew->last = &crew->first;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->work, NULL);
    pthread_cond_init(&crew->settled, NULL);
    for (; crew->started < threads; crew->started++)
        if (!thread_start(&crew->threads[crew->started], "reader", work, crew, error)) {
            crew_destroy(crew);
            return NULL;
        }
    return crew;
}

void crew_destroy(Crew *crew)
{
    if (!crew)
        return;
    crew_lock(crew);
    crew->closing = true;
    pthread_cond_broadcast(&crew->work);
    crew_unlock(crew);
    for (size_t i = 0; i < crew->started; i++)
        pthread_join(crew->threads[i], NULL);
    free(crew->threads);
    free(crew);
}
