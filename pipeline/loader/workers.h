/* The threads that decode chunks and prepare batches, and the one lock that the data path shares.
 *
 * Whoever has to wait runs queued tasks first, so the batcher and a starved trainer lend a hand,
 * and a crew with no threads of its own still gets everything done. A task's result must therefore
 * not depend on who runs it, or when. */
#pragma once

#include "pipeline/base/machine.h"

#include <stddef.h>

/* One thread's place to sleep for one purpose. Start from waiter_init. */
typedef struct Waiter {
    pthread_cond_t condition;
    bool asleep;
    bool helps;   /* it runs tasks while it waits */
    double slept; /* seconds, in all */
} Waiter;

typedef struct Task Task;
struct Task {
    void (*run)(Task *task);
    Waiter *waiter; /* woken when it is done, or when there is no one else to run it */
    enum { TASK_DONE, TASK_QUEUED, TASK_RUNNING } state;
    Task *next;
};

typedef struct Crew Crew;

Crew *crew_create(size_t threads, Error *error);
void crew_destroy(Crew *crew);

void crew_lock(Crew *crew);
void crew_unlock(Crew *crew);

void waiter_init(Waiter *waiter, bool helps);

/* The rest are called with the lock held. */

void crew_submit(Crew *crew, Task *task);

/* One round of waiting: runs a task, `wanted` for choice, or else sleeps until woken. The lock is
 * let go meanwhile. False once the deadline, in clock_seconds, has passed. */
bool crew_wait(Crew *crew, Waiter *waiter, Task *wanted, double deadline);

void crew_wake(Waiter *waiter);

/* Returns once no one runs the task, and no one will. */
void crew_cancel(Crew *crew, Task *task);
