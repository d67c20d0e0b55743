/* The threads that decode chunks, and collate and resolve batches, and the one lock of the data
 * loader.
 *
 * A thread that has to wait runs queued work items first. So the batcher and a trainer without a
 * batch also do this work, and everything gets done even with no worker threads. An item's result
 * must therefore not depend on which thread runs it, or when. */
#pragma once

#include "pipeline/base/machine.h"
#include "pipeline/base/stage_time.h"

#include <stddef.h>

/* Seconds that a thread has spent in workers_wait. */
typedef struct WaitTimes {
    double resolving; /* running the resolve stage, or asleep until a lane of it was done */
    double slept;     /* asleep for any other reason */
} WaitTimes;

/* A condition variable on which one thread waits for one purpose. Initialise with waiter_init. */
typedef struct Waiter {
    pthread_cond_t condition;
    bool asleep;
    bool helps; /* the thread runs work items while it waits */
    WaitTimes times;
} Waiter;

typedef struct WorkItem WorkItem;
struct WorkItem {
    void (*run)(WorkItem *item);
    void (*finish)(WorkItem *item); /* may be NULL. It runs afterwards, with the lock held */
    PipelineStage stage;            /* that its CPU time counts for */
    Waiter *waiter; /* woken when the item is done, or when no worker is idle to run it */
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

/* Runs one queued item, preferably `wanted`, or else sleeps until woken. The lock is released
 * meanwhile. Returns false if the deadline, in clock_seconds, passed during the sleep. */
bool workers_wait(Workers *workers, Waiter *waiter, WorkItem *wanted, double deadline);

void workers_wake(Waiter *waiter);

/* Removes the item from the queue, or waits for it if it is running. */
void workers_cancel(Workers *workers, WorkItem *item);
