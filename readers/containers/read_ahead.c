/* Group N goes to slot N modulo the number of threads. A thread claims the next group once its slot
 * has been taken, and reads it without the lock. */
#include "readers/containers/read_ahead.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/stage_time.h"
#include "readers/formats/columnar.h"

#include <stdlib.h>

typedef struct GroupSlot {
    RowGroup group;
    Error error;
    bool is_done, is_read;
} GroupSlot;

struct ReadAhead {
    ReadAheadOptions options;
    pthread_t *threads;
    size_t started;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    GroupSlot *slots;
    uint64_t claimed, taken; /* the next group of each kind */
    bool is_closing;
};

static bool read_group(const ReadAhead *ahead, uint64_t number, RowGroup *group, Error *error)
{
    const ReadAheadOptions *options = &ahead->options;
    PipelineStage outer = stage_enter(STAGE_DECODE);
    bool is_read = options->calls->read(options->reader, number, options->projection, group, error);
    stage_enter(outer);
    return is_read;
}

static void *read_groups(void *argument)
{
    ReadAhead *ahead = argument;
    pthread_mutex_lock(&ahead->lock);
    while (!ahead->is_closing && ahead->claimed < ahead->options.end) {
        if (ahead->claimed - ahead->taken == ahead->options.threads) {
            pthread_cond_wait(&ahead->changed, &ahead->lock);
            continue;
        }
        uint64_t number = ahead->claimed++;
        GroupSlot *slot = &ahead->slots[number % ahead->options.threads];
        pthread_mutex_unlock(&ahead->lock);
        slot->is_read = read_group(ahead, number, &slot->group, &slot->error);
        pthread_mutex_lock(&ahead->lock);
        slot->is_done = true;
        pthread_cond_broadcast(&ahead->changed);
    }
    pthread_mutex_unlock(&ahead->lock);
    return NULL;
}

ReadAhead *read_ahead_create(ReadAheadOptions options)
{
    ReadAhead *ahead = memory_allocate(1, sizeof *ahead);
    *ahead = (ReadAhead){.options = options,
                         .threads = memory_allocate(options.threads, sizeof(pthread_t)),
                         .slots = memory_allocate(options.threads, sizeof(GroupSlot)),
                         .claimed = options.first,
                         .taken = options.first};
    pthread_mutex_init(&ahead->lock, NULL);
    pthread_cond_init(&ahead->changed, NULL);
    return ahead;
}

void read_ahead_destroy(ReadAhead *ahead)
{
    pthread_mutex_lock(&ahead->lock);
    ahead->is_closing = true;
    pthread_cond_broadcast(&ahead->changed);
    pthread_mutex_unlock(&ahead->lock);
    for (size_t i = 0; i < ahead->started; i++)
        pthread_join(ahead->threads[i], NULL);
    for (size_t i = 0; i < ahead->options.threads; i++)
        row_group_free(&ahead->slots[i].group);
    free(ahead->threads);
    free(ahead->slots);
    free(ahead);
}

bool read_ahead_start(ReadAhead *ahead, Error *error)
{
    for (; ahead->started < ahead->options.threads; ahead->started++)
        if (!thread_start(&ahead->threads[ahead->started], "row groups", read_groups, ahead, error))
            return false;
    return true;
}

bool read_ahead_take(ReadAhead *ahead, RowGroup *group, Error *error)
{
    *group = (RowGroup){0};
    if (ahead->taken >= ahead->options.end)
        return true;
    if (!ahead->started) {
        ahead->claimed++;
        return read_group(ahead, ahead->taken++, group, error);
    }
    GroupSlot *slot = &ahead->slots[ahead->taken % ahead->options.threads];
    pthread_mutex_lock(&ahead->lock);
    while (!slot->is_done)
        pthread_cond_wait(&ahead->changed, &ahead->lock);
    bool is_read = slot->is_read;
    if (!is_read)
        *error = slot->error;
    *group = slot->group;
    slot->group = (RowGroup){0};
    slot->is_done = false;
    ahead->taken++;
    pthread_cond_broadcast(&ahead->changed);
    pthread_mutex_unlock(&ahead->lock);
    return is_read;
}
