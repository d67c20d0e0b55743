#include "trainer/tune/search.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/base/signals.h"
#include "trainer/tasks/training_task.h"
#include "trainer/tune/trial.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_EPOCHS = 64, FEWEST_PATIENCE = 2 };

/* A new trial takes some choices from another family once in so many times. */
enum { CROSSING_ODDS = 5 };

/* After so many proposals in a row that are repeats or invalid, there is nothing left to try. */
enum { MOST_PROPOSALS = 200 };

/* A curve is taken to rise by at most this many times its gain over the last half of its length. */
static const double OPTIMISM = 1.5;

/* A trial that is not the best of its family may take this share of the budget. */
static const double SLOW_SHARE = 0.2;

static const double PROGRESS_SECONDS = 10;
enum { POLL_MILLISECONDS = 50 };

typedef struct Search {
    const Space *space;
    const TrainingTask *task;
    SearchLimits limits;
    atomic_size_t running; /* threads */

    pthread_mutex_t lock; /* guards the rest, and the entries */
    Leaderboard *board;
    uint64_t proposals;
    Error error; /* why the first trial has failed, if it has */
} Search;

/* The best candidate of some family. The better families are chosen more often, and the worse ones
 * are given up one by one, until only the best is left. */
static Candidate choose_parent(const Search *search, double spent, uint64_t seed)
{
    const Leaderboard *board = search->board;
    double families = (double)search->space->tunables->start_count + 1;
    size_t rank = (size_t)(pow(random_unit(seed), 1.5) * families * (1 - spent));
    Candidate parent = search->space->origin;
    for (size_t i = 0, seen = 0; i < board->count && seen <= rank; i++) {
        const Entry *entry = board->entries[i];
        if (entry == leaderboard_best_of_family(board, entry->candidate.family, NULL)) {
            parent = entry->candidate;
            seen++;
        }
    }
    return parent;
}

/* The changes get fewer as the time or the trials run out. */
static Candidate propose(Search *search)
{
    const Space *space = search->space;
    const SearchLimits *limits = &search->limits;
    uint64_t index = search->proposals++;
    if (!index)
        return space->origin;
    if (index <= space->tunables->start_count)
        return space_start(space, index - 1);

    uint64_t seed = random_at(random_at(space->given->job.seed, 't'), index);
    double spent = fmax((clock_seconds() - limits->started) / (limits->deadline - limits->started),
                        (double)search->board->count / (double)limits->trials);
    spent = fmin(spent, 1);
    Candidate parent = choose_parent(search, spent, random_at(seed, 0));
    if (!random_below(random_at(seed, 1), CROSSING_ODDS))
        parent = space_cross(space, parent, choose_parent(search, 0, random_at(seed, 2)),
                             random_at(seed, 3));
    return space_mutate(space, parent, 5 - 2 * spent, random_at(seed, 4));
}

static bool is_over(const Search *search)
{
    return signals_received() || clock_seconds() > search->limits.deadline ||
           search->board->count >= search->limits.trials || search->error.kind == ERROR_USAGE;
}

/* Returns NULL if the search is over, and otherwise fills the config. */
static Entry *begin_entry(Search *search, Config *config)
{
    Entry *entry = NULL;
    pthread_mutex_lock(&search->lock);
    for (size_t i = 0; !entry && i < MOST_PROPOSALS && !is_over(search); i++) {
        Candidate candidate = propose(search);
        if (space_configure(search->space, candidate, MOST_EPOCHS, config))
            entry = leaderboard_add(search->board, candidate,
                                    space_describe(search->space, candidate, config));
        if (!entry)
            config_free(config);
    }
    pthread_mutex_unlock(&search->lock);
    return entry;
}

/* A trial's evaluations so far. */
typedef struct LearningCurve {
    struct CurvePoint {
        double epochs, best; /* the best value until then */
    } * points;
    size_t count, capacity;
    uint64_t stale; /* epochs since the last one that was the best */
} LearningCurve;

static void curve_add(LearningCurve *curve, double epochs, double value)
{
    ARRAY_RESERVE(curve->points, curve->capacity, curve->count + 1);
    double best = curve->count ? fmax(curve->points[curve->count - 1].best, value) : value;
    curve->points[curve->count++] = (struct CurvePoint){epochs, best};
}

static double curve_hope(const LearningCurve *curve)
{
    struct CurvePoint last = curve->points[curve->count - 1];
    for (size_t i = curve->count; i-- > 0;)
        if (2 * curve->points[i].epochs <= last.epochs)
            return last.best + OPTIMISM * (last.best - curve->points[i].best);
    return INFINITY;
}

/* Whether the job would keep its best epoch on dev, and not its last. */
static bool keeps_best(const Search *search, const Config *config)
{
    return search->space->searches_epochs ||
           (config->train.patience && search->space->cache->dev_kind != DEV_LATEST);
}

typedef struct Evaluation {
    DevScore score;
    double epochs;
    bool is_last;
} Evaluation;

static void record(Search *search, Entry *entry, const Config *config, LearningCurve *curve,
                   Evaluation now)
{
    bool can_win = now.is_last || (now.epochs >= 1 && keeps_best(search, config));
    curve_add(curve, now.epochs, now.score.value);
    curve->stale = entry->can_win && now.score.value <= entry->score.value ? curve->stale + 1 : 0;
    bool breaks_ties = config->train.ties == TIES_LOSS;
    if (entry->can_win &&
        (curve->stale && !(breaks_ties && dev_score_beats(now.score, entry->score))))
        return;
    entry->score = now.score;
    entry->epochs = now.epochs;
    entry->can_win = can_win;
    leaderboard_sort(search->board);
}

/* A trial competes with its own family. So the config as given is never dropped. */
static Ending judge(const Search *search, const Entry *entry, const Config *config,
                    const LearningCurve *curve)
{
    uint64_t patience = config->train.patience;
    if (!patience)
        patience = MAXIMUM(FEWEST_PATIENCE, (uint64_t)entry->epochs / 3);
    if (keeps_best(search, config) && curve->stale >= patience)
        return ENDING_FINISHED;
    const Entry *rival = leaderboard_best_of_family(search->board, entry->candidate.family, entry);
    if (entry->candidate.is_given ||
        (rival && curve->points[curve->count - 1].best >= rival->score.value))
        return ENDING_NONE;
    if (rival && curve_hope(curve) < rival->score.value)
        return ENDING_DROPPED;
    if (entry != search->board->entries[0] &&
        entry->seconds > SLOW_SHARE * (search->limits.deadline - search->limits.started))
        return ENDING_TIMEOUT;
    return ENDING_NONE;
}

static bool measure(const Search *search, Trial *trial, DevScore *score, Error *error)
{
    json_t *metrics = trial_evaluate(trial, error);
    if (!metrics)
        return false;
    const char *metric = search->task->best_metric;
    *score = (DevScore){metric_value(metrics, metric), metric_value(metrics, "loss")};
    json_decref(metrics);
    if (!isfinite(score->loss))
        return error_set(error, "the loss is not finite");
    if (!isnan(score->value))
        return true;
    error_usage(error, "the held-out examples have no %s, so trials cannot be compared", metric);
    return error_hint(
        error, "Their labels may all be alike. Set data.dev or data.dev_share to hold out others.");
}

static Ending train_trial(Search *search, Entry *entry, const Config *config, Trial *trial,
                          Error *error)
{
    double started = clock_seconds();
    uint64_t last_epoch = search->space->cache->is_repeatable ? config->train.epochs : 1;
    LearningCurve curve = {0};
    Ending ending = ENDING_NONE;
    for (uint64_t quarters = 1; !ending; quarters += MINIMUM(quarters, 4)) {
        Evaluation now = {.epochs = (double)quarters / 4};
        TrialStop stop = trial_train(trial, now.epochs, search->limits.deadline, error);
        if (stop == TRIAL_INTERRUPTED) {
            ending = ENDING_TIMEOUT;
        } else if (stop == TRIAL_FAILED || !measure(search, trial, &now.score, error)) {
            ending = ENDING_FAILED;
        } else {
            now.is_last = stop == TRIAL_AT_LAST_STEP || now.epochs == (double)last_epoch;
            pthread_mutex_lock(&search->lock);
            entry->seconds = clock_seconds() - started;
            record(search, entry, config, &curve, now);
            ending = now.is_last ? ENDING_FINISHED : judge(search, entry, config, &curve);
            pthread_mutex_unlock(&search->lock);
        }
    }
    free(curve.points);
    return ending;
}

static void run_trial(Search *search, Entry *entry, const Config *config)
{
    Error error = {0};
    double started = clock_seconds();
    Ending ending = ENDING_FAILED;
    Trial *trial = trial_open(config, search->limits.table_bytes, &error);
    if (trial && trial_start(trial, search->space->cache, &error))
        ending = train_trial(search, entry, config, trial, &error);
    trial_close(trial);

    pthread_mutex_lock(&search->lock);
    entry->ending = ending;
    entry->seconds = clock_seconds() - started;
    if (ending == ENDING_FAILED && entry->candidate.is_given)
        search->error = error;
    pthread_mutex_unlock(&search->lock);
}

static void *run_trials(void *argument)
{
    Search *search = argument;
    log_mute_thread(true);
    Config config = {0};
    for (Entry *entry; (entry = begin_entry(search, &config)); config_free(&config))
        run_trial(search, entry, &config);
    search->running--;
    return NULL;
}

/* Returns whether some trial has a result. */
static bool describe_progress(Search *search, Bytes *line)
{
    const SearchLimits *limits = &search->limits;
    line->size = 0;
    pthread_mutex_lock(&search->lock);
    bytes_print(line, "%.0f of %.0f s  trials %zu", clock_seconds() - limits->started,
                limits->deadline - limits->started, search->board->count);
    bool has_result = leaderboard_contenders(search->board);
    if (has_result) {
        const Entry *best = search->board->entries[0];
        bytes_print(line, "  best %s %.4f (trial %zu)", search->task->best_metric,
                    best->score.value, best->number);
    }
    pthread_mutex_unlock(&search->lock);
    return has_result;
}

static void show_progress(Search *search)
{
    Bytes line = {0};
    double logged = clock_seconds();
    bool has_logged_result = false;
    while (search->running) {
        await_readable(-1, POLL_MILLISECONDS);
        bool has_result = describe_progress(search, &line);
        if (clock_seconds() - logged >= PROGRESS_SECONDS || has_result != has_logged_result) {
            has_logged_result = has_result;
            log_info("%s", line.data);
            logged = clock_seconds();
        }
        if (log_terminal_width() > (int)line.size)
            log_status(line.data);
    }
    log_status(NULL);
    describe_progress(search, &line);
    log_info("%s", line.data);
    bytes_free(&line);
}

static bool conclude(const Search *search, Error *error)
{
    bool has_result = leaderboard_contenders(search->board);
    if (search->error.kind == ERROR_USAGE || (search->error.kind && !has_result)) {
        *error = search->error;
        return false;
    }
    if (!has_result)
        log_warning("no trial had a result in time, so the config is unchanged; raise --budget, or "
                    "lower --rows");
    return true;
}

bool search_run(const Space *space, SearchLimits limits, Leaderboard *board, Error *error)
{
    Search search = {.space = space,
                     .task = training_task_of(space->given),
                     .limits = limits,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .board = board};
    pthread_t *threads = memory_allocate(limits.threads, sizeof *threads);
    size_t started = 0;
    for (; started < limits.threads; started++) {
        search.running++;
        if (!thread_start(&threads[started], "trial", run_trials, &search, error)) {
            search.running--;
            break;
        }
    }
    if (started && started < limits.threads)
        log_warning("only %zu trials run at a time: %s", started, error->message);
    show_progress(&search);
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    free(threads);
    return started && conclude(&search, error);
}
