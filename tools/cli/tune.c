/* `tune`: decodes the data once, searches the task's settings on it, and prints the best config. */
#include "tools/cli/command.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "pipeline/config/key_types.h"
#include "trainer/tasks/training_task.h"
#include "trainer/tune/finalists.h"
#include "trainer/tune/result.h"
#include "trainer/tune/search.h"
#include "trainer/tune/trial.h"

/* Without --rows, trials get so many rows that some tens of them fit in the budget. */
enum { ROWS_PER_SECOND = 5000, FEWEST_ROWS = 100000 };

/* The shares of the budget for reading train, or dev; and of the memory, for the cache and for all
 * the trials' tables. The cache may take twice its share while it is filled. */
static const double READING_SHARE = 0.2, CACHE_SHARE = 0.25, TABLES_SHARE = 0.5;

/* Of the budget, if there are to be finalists. */
static const double FINALISTS_SHARE = 0.2;

typedef struct Limits {
    CacheLimits cache;
    SearchLimits search;
} Limits;

static bool read_limits(const Arguments *arguments, const Config *config, Limits *limits,
                        Error *error)
{
    const char *text = arguments_flag(arguments, "--budget");
    double budget = 300, now = clock_seconds(), memory = (double)machine_memory();
    if (text && !(*text && KEY_DURATION.parse(&(Key){.rule = "0.1..1e8"}, text, &budget)))
        return error_usage(error, "--budget: \"%s\" is not a time, such as 30s or 5m", text);
    size_t threads = config->job.threads ? config->job.threads : (size_t)machine_cores();
    limits->cache = (CacheLimits){MAXIMUM((uint64_t)(budget * ROWS_PER_SECOND), FEWEST_ROWS),
                                  (uint64_t)(memory * CACHE_SHARE), budget * READING_SHARE};
    limits->search = (SearchLimits){now, now + budget, UINT64_MAX, threads,
                                    (uint64_t)(memory * TABLES_SHARE) / threads};
    if (!arguments_count(arguments, "--rows", &limits->cache.rows, error) ||
        !arguments_count(arguments, "--trials", &limits->search.trials, error))
        return false;
    if (!limits->cache.rows || !limits->search.trials)
        return error_usage(error, "--rows and --trials must be at least 1");
    return true;
}

static bool check_config(const Config *config, Error *error)
{
    const TrainingTask *task = training_task_of(config);
    if (!task->tunables) {
        error_usage(error, "`tune` does not search the task %s", config->job.task);
        return error_hint(error,
                          "Train it with a few values of train.learning_rate, and compare dev.");
    }
    if (config->data.dev.count && config->data.dev_share > 0)
        return error_usage(error, "data.dev and data.dev_share are both set");
    if (config->job.device == DEVICE_CUDA || config->dist.mode != MODE_SYNC)
        log_warning("trials run in this process, on the CPU; %s is only for the printed config",
                    config->job.device == DEVICE_CUDA ? "job.device" : "dist.mode");
    return task_check_model_type(config, error) &&
           (!task->check_settings || task->check_settings(config, error));
}

/* The model of the config as given says how to decode, and shows that config's mistakes. */
static bool fill_cache(DataCache *cache, const Config *config, const Limits *limits, Error *error)
{
    Trial *trial = trial_open(config, limits->search.table_bytes, error);
    bool filled = trial && data_cache_fill(cache, trial_model(trial), limits->cache, error);
    trial_close(trial);
    return filled;
}

static void announce(const Space *space, const SearchLimits *limits)
{
    const Config *config = space->given;
    Interval every = config->train.eval_every;
    log_info("searching %zu keys%s on %zu examples, with %zu held out, %zu trial%s at a time",
             space->count, space->searches_epochs ? " and the epochs" : "",
             space->cache->train.count, space->cache->dev.count, limits->threads,
             limits->threads > 1 ? "s" : "");
    if (!space->searches_epochs && config->train.patience && (every.steps || every.seconds > 0))
        log_warning("trials are judged after whole epochs, so with train.eval_every the job may "
                    "stop at another step");
}

static bool search_and_print(const Config *config, const DataCache *cache, SearchLimits limits,
                             Error *error)
{
    Space space;
    Leaderboard board = {0};
    Bytes text = {0};
    space_init(&space, config, training_task_of(config)->tunables, cache);
    announce(&space, &limits);
    bool has_finalists = cache->dev_kind == DEV_LATEST;
    SearchLimits searching = limits;
    if (has_finalists)
        searching.deadline -= FINALISTS_SHARE * (limits.deadline - limits.started);
    bool done = search_run(&space, searching, &board, error);
    if (done && has_finalists)
        finalists_test(&space, limits, &board);
    done = done && result_append(&text, &space, &board, error) && command_print_text(&text, error);
    bytes_free(&text);
    leaderboard_free(&board);
    space_free(&space);
    return done;
}

static bool run(const Arguments *arguments, Error *error)
{
    Config config = {0};
    DataCache cache = {0};
    Limits limits = {0};
    signals_catch();
    bool done = arguments_data(arguments, &config, error) &&
                read_limits(arguments, &config, &limits, error) && check_config(&config, error) &&
                fill_cache(&cache, &config, &limits, error) &&
                search_and_print(&config, &cache, limits.search, error);
    data_cache_free(&cache);
    config_free(&config);
    return done;
}

const Command command_tune = {
    "tune",
    "-c FILE [--budget 5m] [--trials N] [--rows N]",
    "Searches for better settings within the time, and prints the config that did best on dev.",
    {"-c=", "--budget=", "--trials=", "--rows="},
    0,
    0,
    run};
