/* A bounded queue of requests, and the threads that score them in order of arrival. The server's
 * other threads stay free to read requests, to refuse them, and to answer health checks. */
#pragma once

#include "pipeline/base/error.h"

#include <sys/queue.h>

/* A request's own struct starts with this. */
typedef struct Work {
    STAILQ_ENTRY(Work) link;
} Work;

enum { MOST_WORK_IN_BATCH = 64 };

/* They are called on the threads of the queue. */
typedef struct WorkFunctions {
    /* The part of a batch that the item would take. A thread takes the first item that waits, and
     * those after it as long as the parts add up to at most 1. It is called under the queue's lock.
     */
    double (*share)(const Work *work);

    /* Whether the item must wait until no batch is running. It too is called under the lock. */
    bool (*is_exclusive)(const Work *work);

    /* If the queue is stopping, `is_cancelled` is true and the function should return at once. */
    void (*run)(Work *const *batch, size_t count, bool is_cancelled);

    /* The item's place is free by now, so a client that is answered here can take it again. */
    void (*finish)(Work *work);
} WorkFunctions;

typedef struct WorkQueue WorkQueue;

/* It holds one batch for each thread, and `most_waiting` items more. */
WorkQueue *work_queue_start(size_t threads, size_t most_waiting, WorkFunctions functions,
                            Error *error);

/* Reserves a place, unless the queue is full or has stopped. work_queue_add must follow. */
bool work_queue_reserve(WorkQueue *queue);
void work_queue_add(WorkQueue *queue, Work *work);

/* The number of items beyond one batch for each thread. */
size_t work_queue_waiting(WorkQueue *queue);

/* Cancels the items that wait, and lets those that have started finish. */
void work_queue_stop(WorkQueue *queue);

/* After work_queue_stop. Both accept NULL. */
void work_queue_free(WorkQueue *queue);
