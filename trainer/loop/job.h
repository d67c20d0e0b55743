/* A training job: everything that one run of `pipeline -c` owns. job.c sets it up, results.c
 * measures it, train.c is its loop, and checkpoint.c, progress.c, publisher.c, monitor.c and
 * report/ each look after one side of it. All of it belongs to the trainer's thread. */
#pragma once

#include "readers/text/codec.h"
#include "trainer/checkpoint/dirty_rows.h"
#include "trainer/loop/best_checkpoint.h"
#include "trainer/tasks/evaluate.h"
#include "trainer/loop/optimizer.h"
#include "trainer/telemetry/feature_stats.h"
#include "trainer/telemetry/jsonl_log.h"

typedef struct JobFlags {
    bool fresh, may_continue;
    const char *from;
} JobFlags;

/* What the trainer's thread spends its time on. A GPU's arithmetic is the time to queue it, and to
 * wait when the queue is full. */
typedef enum Phase {
    PHASE_READING,
    PHASE_WAITING, /* for input */
    PHASE_TABLE,
    PHASE_ARITHMETIC,
    PHASE_COMMUNICATING,
    PHASE_UPKEEP,
    PHASES
} Phase;
extern const char *const PHASE_NAMES[PHASES];

/* Counts that add up over the processes of a job. */
typedef struct Counters {
    uint64_t ids, bytes, evicted_by_age, evicted_at_limit;
    uint64_t changed, removed; /* rows, since the last that was published */
    uint64_t bad;              /* records */
    uint64_t joined[JOIN_COUNTS];
} Counters;

typedef struct Job {
    const Config *config;
    Output output;
    Devices devices;
    Optimizer optimizer;
    Model *model;
    Pass pass;
    Decoding decoding;
    TextCodec codec; /* a text model's, as this trainer reads with it */
    _Atomic uint64_t counts[TEXT_COUNTS];
    DataLoader *loader;
    JsonlLog metrics, rejects;

    /* What a checkpoint keeps, beside the model and the position. */
    uint64_t step, examples, tokens;
    uint64_t joined_before[JOIN_COUNTS]; /* this run */
    BestCheckpoint best;
    uint64_t clock;                 /* the tables': steps, or the time of the data in seconds */
    double seconds;                 /* spent training, over all runs */
    MetricAccumulator *accumulator; /* on the device, for each label */
    bool synthetic;

    MetricAccumulator
        *totals; /* the whole job's, as of the last job_read_metrics, like the census */
    Counters counters;
    uint64_t saved_clock; /* and the clock, which may be a server's */
    uint64_t epoch;
    double progress;
    size_t most_tokens;                /* in a piece of a batch, so far in this run */
    double spent[PHASES], spent_until; /* in this run */
    double saved_at;                   /* in clock_seconds */
    bool unsaved, must_save;
    bool is_unfinished;        /* as the last batch was */
    bool has_final_weights;    /* which are no longer those of any server */
    DirtyRows changes[GROUPS]; /* if the job publishes */

    struct ProcessGroup *processes; /* NULL if this is the job's only process */
    struct Strategy *strategy;      /* NULL likewise, and on a server */

    struct Saving *saving;       /* NULL unless a checkpoint is being written */
    struct Publisher *publisher; /* NULL unless configured, like the monitor */
    struct Monitor *monitor;
    struct History *history; /* the leader's, once it trains */
    FeatureStats stats;
} Job;

/* Restores it from the output folder, if there is a checkpoint, and starts reading. */
Job *job_open(const Config *config, JobFlags flags, Error *error);
void job_close(Job *job, const Error *failure); /* which may be NULL */

/* Trains to the end, or until a signal or a failure, and saves what was learned. */
bool job_train(Job *job, Error *error);

/* Puts the time since the last call down to this phase, but for what was spent waiting for input or
 * for other processes. Returns clock_seconds. */
double job_spend(Job *job, Phase phase);

/* This process's own. */
Counters job_count(const Job *job);

/* Waits for the device, and for the other processes. A loss that is not finite is an error. */
bool job_read_metrics(Job *job, Error *error);

/* Evaluates data.dev or data.test, reports it, and sets it in `results` if that is not NULL. Does
 * nothing if there is no such data. */
bool job_evaluate(Job *job, bool test, json_t *results, Error *error);

/* Those that mean something for its task. */
json_t *job_metrics(const Job *job, Metrics metrics);

json_t *job_measure_training(const Job *job);
json_t *job_describe_join(const Job *job);

/* summary.json. It takes in `results`. */
bool job_summarise(Job *job, json_t *results, Error *error);

/* model.json, as of this step. */
json_t *job_describe_model(Job *job);

static inline bool job_ages_by_time(const Job *job)
{
    return job->config->table.evict_after.seconds > 0;
}
