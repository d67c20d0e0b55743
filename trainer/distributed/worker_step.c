#include "trainer/distributed/worker_step.h"

#include "trainer/distributed/strategies.h"
#include "trainer/loop/challengers.h"
#include "trainer/tasks/loading.h"

#include <unistd.h>

enum { SLEEP_MICROSECONDS = 2000 };

Strategy *strategy_open(Learner *learner, ProcessGroup *processes, Error *error)
{
    Strategy *strategy;
    if (!processes->launch.servers)
        strategy = collective_open(learner, processes, error);
    else if (processes->mode == MODE_GEO)
        strategy = geo_open(learner, processes);
    else
        strategy = pserver_client_open(learner, processes);
    if (strategy && strategy->remote.fetch)
        learner->pass.remote = &strategy->remote;
    return strategy;
}

bool worker_open(Worker *worker, ProcessGroup *processes, Learner *learner, Error *error)
{
    *worker = (Worker){.processes = processes, .learner = learner, .waits_for_batch = true};
    if (process_group_is_server(processes))
        return true;
    if (!(worker->strategy = strategy_open(learner, processes, error)))
        return false;
    bool can_shuffle = processes->has_splits && processes->mode != MODE_SYNC;
    if (learner->settings->config->dist.global_shuffle && can_shuffle)
        worker->shuffle = global_shuffle_create(learner, processes);
    return true;
}

void worker_close(Worker *worker)
{
    global_shuffle_destroy(worker->shuffle);
    if (worker->strategy)
        worker->strategy->close(worker->strategy);
    bytes_free(&worker->rejects);
}

/* A global shuffle collates the examples that it receives, and not those that it reads. */
void worker_divide_data(const Worker *worker, LoaderOptions *loading)
{
    const Model *model = worker->learner->model;
    Partition own = process_group_trainer(worker->processes);
    if (!worker->processes->has_splits) {
        loading->preparer = loading_collate_slice(&model->collator);
        return;
    }
    loading->schedule.assigned = own;
    loading->schedule.split_size = model->config->data.split_size;
    loading->batch_size = (loading->batch_size + own.size - 1 - own.rank) / own.size;
    loading->batch_tokens = divide_up(loading->batch_tokens, own.size);
    if (worker->shuffle)
        loading->preparer.prepare = NULL;
}

/* As Lookahead.peek. A trainer takes part with an empty batch if its splits have ended, or if they
 * are live and have no batch yet. */
static bool peek(void *context, Features **features)
{
    Worker *worker = context;
    Lookahead *lookahead = &worker->processes->lookahead;
    Peeked *peeked = &worker->peeked;
    if (peeked->turn != lookahead->turn + 1) {
        peeked->turn = lookahead->turn + 1;
        peeked->next = step_peek(worker->stepper, worker->waits_for_batch, &peeked->batch);
    }
    bool has_examples = peeked->next == NEXT_BATCH && peeked->batch->examples.count;
    *features = has_examples ? peeked->batch->features : NULL;
    if (peeked->next == NEXT_IDLE)
        return worker->processes->has_live_inputs;
    return peeked->next == NEXT_BATCH || worker->processes->has_splits;
}

void worker_start(Worker *worker, DataLoader *loader, Stepper *stepper)
{
    worker->processes->lookahead = (Lookahead){.peek = peek, .worker = worker};
    worker->loader = loader;
    worker->stepper = stepper;
    profile_start(&worker->learner->profile, loader, worker->processes->messenger);
    if (worker->strategy && worker->strategy->start)
        worker->strategy->start(worker->strategy);
}

bool worker_is_mid_window(const Worker *worker)
{
    return worker->loader && !worker->own.has_ended &&
           loader_position(worker->loader)->window.run_count;
}

/* A server's work is all on its part of the model, and no step counts its time. */
ProcessSample worker_sample(const Worker *worker)
{
    Phase phase = process_group_is_server(worker->processes) ? PHASE_TABLE : PHASE_UPKEEP;
    return process_sample_take(&worker->learner->profile, phase, worker->own.examples,
                               step_counters(worker->stepper).ids);
}

/* Sets `batch` to NULL if none is ready. An input error is kept for the leader, and ends this
 * trainer's inputs. */
static bool fetch(Worker *worker, bool may_wait, Batch **batch, Error *error)
{
    Error input_error;
    Next next = worker->own.has_ended ? NEXT_END
                                      : step_fetch(worker->stepper, may_wait, batch, &input_error);
    *batch = next == NEXT_BATCH ? *batch : NULL;
    worker->own.has_ended = next == NEXT_END || next == NEXT_FAILED;
    if (next == NEXT_FAILED && !worker->input_error.kind)
        worker->input_error = input_error;
    return process_group_is_healthy(worker->processes, error);
}

static bool passes_over(const Worker *worker)
{
    return worker->learner->state->guard.passes_over;
}

bool worker_is_paced(const Worker *worker)
{
    return passes_over(worker) && !process_group_is_leader(worker->processes);
}

/* Trainers that share each batch leave its examples to the leader to count. */
static void pass_over(Worker *worker, const Batch *batch)
{
    bool counts = worker->processes->has_splits || process_group_is_leader(worker->processes);
    step_pass_over(worker->stepper, counts ? batch->examples.count : 0);
    worker->own.skipped += counts ? batch->examples.count : 0;
}

static bool learn(Worker *worker, Work work, Error *error)
{
    uint64_t step = worker->learner->state->step;
    if (work.features && !step_learn(worker->stepper, work.features, error))
        return false;
    worker->own.steps += worker->learner->state->step - step;
    worker->own.examples += work.features ? work.features->rows : 0;
    worker->own.tokens += work.features ? work.features->tokens : 0;
    if (!work.batch)
        return true;
    if (passes_over(worker) && work.batch->examples.count)
        pass_over(worker, work.batch);
    step_advance(worker->stepper, work.batch);
    if (work.batch->rejects.size &&
        (worker->processes->has_splits || process_group_is_leader(worker->processes)))
        bytes_append(&worker->rejects, work.batch->rejects.data, work.batch->rejects.size);
    return true;
}

static bool report_fewer_batches(const Worker *worker, Error *error)
{
    if (worker->input_error.kind) {
        *error = worker->input_error;
        return false;
    }
    return error_set(error, "its inputs have ended before another trainer's; data.shard = rows "
                            "needs them to be the same");
}

/* Takes this trainer's batch for a step with splits. It waits for an input that is not live, so
 * that the batches of a step do not depend on how fast each trainer reads. */
static bool fetch_from_splits(Worker *worker, bool only_mid_window, Batch **batch, Error *error)
{
    if (only_mid_window && !worker_is_mid_window(worker))
        return true;
    if (worker->processes->has_live_inputs) {
        const Peeked *peeked = &worker->peeked;
        bool has_announced_none =
            peeked->turn == worker->processes->lookahead.turn && peeked->next == NEXT_IDLE;
        return has_announced_none || fetch(worker, worker->waits_for_batch, batch, error);
    }
    while (!*batch && !worker->own.has_ended)
        if (!fetch(worker, true, batch, error))
            return false;
    return true;
}

/* The leader's loop has work to do after such a batch. */
static bool is_followed_by_work(const Batch *batch)
{
    return batch && (batch->ends_epoch || batch->advance.opens_partition);
}

bool worker_step_sync(Worker *worker, Batch *batch, bool only_mid_window, Error *error)
{
    Lookahead *lookahead = &worker->processes->lookahead;
    lookahead_begin_step(lookahead, !only_mid_window && !passes_over(worker));
    while (!worker->processes->has_splits && !batch) {
        if (!fetch(worker, true, &batch, error))
            return false;
        if (worker->own.has_ended)
            return report_fewer_batches(worker, error);
    }
    if (worker->processes->has_splits && !fetch_from_splits(worker, only_mid_window, &batch, error))
        return false;
    bool has_examples = batch && batch->examples.count;
    Features *features = has_examples && !passes_over(worker)
                             ? batch->features
                             : learner_empty_batch(worker->learner);
    uint64_t step = worker->learner->state->step;
    worker->own.batches += batch != NULL;
    worker->waits_for_batch = has_examples || !worker->processes->has_splits;
    lookahead->may_run_on &= !is_followed_by_work(batch) && !worker->input_error.kind;
    if (!learn(worker, (Work){features, batch}, error))
        return false;

    /* A trainer whose partitions are idle stops waiting for batches while other trainers have
     * data. */
    worker->waits_for_batch = features->rows || worker->learner->state->step == step;
    if (passes_over(worker))
        worker->waits_for_batch = has_examples || process_group_is_leader(worker->processes);
    if (worker->own.has_ended && worker->learner->state->step == step)
        usleep(SLEEP_MICROSECONDS);
    return true;
}

/* In async mode, requests the rows for this work, and trains the previous call's work. */
static bool learn_after_request(Worker *worker, Work work, Error *error)
{
    if (!worker->strategy->request)
        return learn(worker, work, error);
    if (work.features) {
        worker->strategy->request(worker->strategy, work.features);
        challengers_request(worker->learner->challengers, work.features);
    }
    Work ready = worker->waiting;
    worker->waiting = work;
    return learn(worker, ready, error);
}

static bool take_async_step(Worker *worker, bool may_read, bool is_last, Error *error)
{
    bool is_paced = worker_is_paced(worker);
    GlobalShuffle *shuffle = passes_over(worker) && !is_last ? NULL : worker->shuffle;
    Work work = {0};
    if (may_read && (!shuffle || global_shuffle_has_room(shuffle)) &&
        !fetch(worker, !shuffle && !is_paced, &work.batch, error))
        return false;
    bool has_read = work.batch;
    worker->own.batches += has_read;
    if (shuffle) {
        if (has_read)
            global_shuffle_scatter(shuffle, &work.batch->examples);
        if (!learn(worker, work, error))
            return false;
        work = (Work){global_shuffle_take(shuffle, !has_read, is_last), NULL};
    } else if (has_read && passes_over(worker)) {
        return learn(worker, work, error);
    } else if (has_read && work.batch->examples.count && ((Features *)work.batch->features)->rows) {
        work.features = work.batch->features;
    } else if (worker->own.has_ended && !worker->waiting.batch && may_read) {
        usleep(SLEEP_MICROSECONDS);
    }
    return learn_after_request(worker, work, error) &&
           process_group_is_healthy(worker->processes, error);
}

bool worker_step_async(Worker *worker, Error *error)
{
    return take_async_step(worker, true, false, error);
}

static bool needs_more_batches(const Worker *worker, uint64_t batches, bool whole_windows)
{
    if (worker->processes->has_splits)
        return whole_windows && worker_is_mid_window(worker);
    return worker->own.batches < batches;
}

/* A trainer's place in its shuffle window is known only once its batches are trained, so
 * prefetched work is trained before each check. */
bool worker_settle(Worker *worker, uint64_t batches, bool whole_windows, Error *error)
{
    bool going = learn_after_request(worker, (Work){0}, error);
    while (going && needs_more_batches(worker, batches, whole_windows)) {
        if (worker->own.has_ended)
            return report_fewer_batches(worker, error);
        going = worker_step_async(worker, error) && learn_after_request(worker, (Work){0}, error);
    }
    if (going && worker->shuffle)
        global_shuffle_flush(worker->shuffle);
    while (going && worker->shuffle && !global_shuffle_is_drained(worker->shuffle))
        going = take_async_step(worker, false, true, error);
    return going && learn_after_request(worker, (Work){0}, error) &&
           worker->strategy->settle(worker->strategy, error) &&
           challengers_settle(worker->learner->challengers, error);
}
