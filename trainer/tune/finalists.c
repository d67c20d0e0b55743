#include "trainer/tune/finalists.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "trainer/tasks/training_task.h"
#include "trainer/tune/trial.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct Final {
    const Space *space;
    SearchLimits limits;
    DataCache earlier;
    Entry **entries; /* each belongs to the thread that has taken it */
    size_t count;
    atomic_size_t taken;
} Final;

static void test_entry(const Final *final, Entry *entry)
{
    Error ignored;
    Config config = {0};
    space_configure(final->space, entry->candidate, (uint64_t)entry->epochs, &config);
    Trial *trial = trial_open(&config, final->limits.table_bytes, &ignored);
    TrialStop stop = TRIAL_FAILED;
    if (trial && trial_start(trial, &final->earlier, &ignored))
        stop = trial_train(trial, ceil(entry->epochs), final->limits.deadline, &ignored);
    if (stop == TRIAL_REACHED || stop == TRIAL_AT_LAST_STEP) {
        json_t *metrics = trial_evaluate(trial, &ignored);
        entry->second_value = metric_value(metrics, training_task_of(&config)->best_metric);
        entry->is_finalist = isfinite(entry->second_value);
        json_decref(metrics);
    }
    trial_close(trial);
    config_free(&config);
}

static void *test_entries(void *argument)
{
    Final *final = argument;
    log_mute_thread(true);
    for (size_t next; (next = final->taken++) < final->count;)
        test_entry(final, final->entries[next]);
    log_mute_thread(false);
    return NULL;
}

/* The calling thread is one of them, so the work is done even if no other starts. */
static void run_threads(Final *final)
{
    size_t others = MINIMUM(final->limits.threads, final->count) - 1, started = 0;
    pthread_t *threads = memory_allocate(others + 1, sizeof *threads);
    while (started < others &&
           thread_start(&threads[started], "trial", test_entries, final, &(Error){0}))
        started++;
    test_entries(final);
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

void finalists_test(const Space *space, SearchLimits limits, Leaderboard *board)
{
    Final final = {.space = space,
                   .limits = limits,
                   .entries = memory_allocate(board->count + 1, sizeof(Entry *))};
    for (size_t i = 0; i < board->count; i++)
        if (board->entries[i] ==
            leaderboard_best_of_family(board, board->entries[i]->candidate.family, NULL))
            final.entries[final.count++] = board->entries[i];
    if (final.count > 1 && !signals_received()) {
        log_info("testing %zu finalists on earlier rows", final.count);
        data_cache_split_again(&final.earlier, space->cache);
        run_threads(&final);
        data_cache_free(&final.earlier);
        for (size_t i = 1; i < final.count; i++)
            final.entries[i]->is_finalist &= final.entries[0]->is_finalist;
        leaderboard_sort(board);
    }
    free((void *) final.entries);
}
