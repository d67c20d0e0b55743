/* How a trainer in a team gets through its batches. */
#include "trainer/distributed/protocol.h"

#include "trainer/distributed/global_shuffle.h"

#include <unistd.h>

enum { NAP_MICROSECONDS = 2000 };

bool worker_is_mid_window(const Job *job)
{
    return job->loader && !job->processes->own.has_ended &&
           loader_position(job->loader)->window.run_count;
}

/* NULL if there is none just now. Trouble with inputs of its own is reported, and ends them. */
static bool fetch(Job *job, bool patient, Batch **batch, Error *error)
{
    ProcessGroup *processes = job->processes;
    Error trouble;
    Next next = processes->own.has_ended ? NEXT_END : step_fetch(job, patient, batch, &trouble);
    *batch = next == NEXT_BATCH ? *batch : NULL;
    processes->own.has_ended = next == NEXT_END || next == NEXT_FAILED;
    if (next == NEXT_FAILED && !processes->trouble.kind)
        processes->trouble = trouble;
    return process_group_is_healthy(job, error);
}

static bool learn(Job *job, Work work, Error *error)
{
    ProcessGroup *processes = job->processes;
    uint64_t step = job->step;
    if (work.features && !step_learn(job, work.features, error))
        return false;
    processes->own.steps += job->step - step;
    processes->own.examples += work.features ? work.features->rows : 0;
    processes->own.tokens += work.features ? work.features->tokens : 0;
    if (!work.batch)
        return true;
    step_advance(job, work.batch);
    if (work.batch->rejects.size && (processes->has_splits || process_group_is_leader(job)))
        bytes_append(&processes->rejects, work.batch->rejects.data, work.batch->rejects.size);
    return true;
}

static bool report_fewer_batches(const ProcessGroup *processes, Error *error)
{
    if (processes->trouble.kind)
        return *error = processes->trouble, false;
    return error_set(error, "its inputs have ended before another trainer's; data.shard = rows "
                            "needs them to be the same");
}

bool worker_step_sync(Job *job, Batch *batch, bool only_mid_window, Error *error)
{
    ProcessGroup *processes = job->processes;
    while (!processes->has_splits && !batch)
        if (!fetch(job, true, &batch, error) ||
            (processes->own.has_ended && !report_fewer_batches(processes, error)))
            return false;
    if (processes->has_splits && (!only_mid_window || worker_is_mid_window(job)) &&
        !fetch(job, processes->is_patient, &batch, error))
        return false;
    Features *features = batch && batch->examples.count
                             ? batch->features
                             : features_of_nothing(&job->model->collator, &processes->nothing);
    uint64_t step = job->step;
    processes->own.batches += batch != NULL;
    if (!learn(job, (Work){features, batch}, error))
        return false;

    /* One whose partitions are idle must not hold up those who have data. */
    processes->is_patient = features->rows || job->step == step;
    if (processes->own.has_ended && job->step == step)
        usleep(NAP_MICROSECONDS);
    return true;
}

/* With rows asked for a step ahead, each piece of work waits for one turn. */
static bool pass_on(Job *job, Work work, Error *error)
{
    ProcessGroup *processes = job->processes;
    if (!job->strategy->request)
        return learn(job, work, error);
    if (work.features)
        job->strategy->request(job->strategy, work.features);
    Work ready = processes->waiting;
    processes->waiting = work;
    return learn(job, ready, error);
}

static bool turn(Job *job, bool may_read, bool is_last, Error *error)
{
    ProcessGroup *processes = job->processes;
    GlobalShuffle *shuffle = processes->shuffle;
    Work work = {0};
    if (may_read && (!shuffle || global_shuffle_has_room(shuffle)) &&
        !fetch(job, !shuffle, &work.batch, error))
        return false;
    bool has_read = work.batch;
    processes->own.batches += has_read;
    if (shuffle) {
        if (has_read)
            global_shuffle_deal(shuffle, &work.batch->examples);
        if (!learn(job, work, error))
            return false;
        work = (Work){global_shuffle_take(shuffle, !has_read, is_last), NULL};
    } else if (has_read && work.batch->examples.count && ((Features *)work.batch->features)->rows) {
        work.features = work.batch->features;
    } else if (processes->own.has_ended && !processes->waiting.batch && may_read) {
        usleep(NAP_MICROSECONDS);
    }
    return pass_on(job, work, error) && process_group_is_healthy(job, error);
}

bool worker_step_async(Job *job, Error *error)
{
    return turn(job, true, false, error);
}

/* Whether it is in a window shows only once its batch is trained, so none is left waiting. */
bool worker_settle(Job *job, uint64_t batches, bool whole_windows, Error *error)
{
    ProcessGroup *processes = job->processes;
    bool going = pass_on(job, (Work){0}, error);
    while (going && (processes->has_splits ? whole_windows && worker_is_mid_window(job)
                                           : processes->own.batches < batches))
        going = (!processes->own.has_ended || report_fewer_batches(processes, error)) &&
                worker_step_async(job, error) && pass_on(job, (Work){0}, error);
    if (going && processes->shuffle)
        global_shuffle_mark(processes->shuffle);
    while (going && processes->shuffle && !global_shuffle_is_drained(processes->shuffle))
        going = turn(job, false, true, error);
    return going && pass_on(job, (Work){0}, error) && job->strategy->settle(job->strategy, error);
}
