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

typedef struct WorkItem WorkItem;
struct WorkItem {
    void (*run)(WorkItem *item);
    Waiter *waiter; /* woken when it is done, or when there is no one else to run it */
    enum { WORK_DONE, WORK_QUEUED, WORK_RUNNING } state;
    WorkItem *next;
};

typedef struct Workers Workers;

Workers *workers_create(size_t threads, Error *error);
void workers_destroy(Workers *workers);

void workers_lock(Workers *workers);
void workers_unlock(Workers *workers);

void waiter_init(Waiter *waiter, bool helps);

/* The rest are called with the lock held. */

void workers_submit(Workers *workers, WorkItem *item);

/* One round of waiting: runs a task, `wanted` for choice, or else sleeps until woken. The lock is
 * let go meanwhile. False once the deadline, in clock_seconds, has passed. */
bool workers_wait(Workers *workers, Waiter *waiter, WorkItem *wanted, double deadline);

void workers_wake(Waiter *waiter);

/* Returns once no one runs the task, and no one will. */
void workers_cancel(Workers *workers, WorkItem *item);
