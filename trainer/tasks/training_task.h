/* The training half of a task: how a job starts, what it measures, and what the commands `init`,
 * `inspect` and `convert` do with its data. libpipeline does not link this half.
 *
 * Each Task in ALL_TASKS has a `const TrainingTask training_NAME`. A member that is marked optional
 * may be left zero. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/predictor.h"
#include "trainer/tasks/metrics.h"
#include "trainer/tasks/tunables.h"

/* Measures predictions against their labels. A task's own struct starts with this. */
typedef struct Evaluator Evaluator;
struct Evaluator {
    /* The evaluator's predictor has just made these predictions of these examples. */
    bool (*add)(Evaluator *evaluator, const Examples *examples, const Predictions *predictions,
                Error *error);

    /* The metrics of all that was added. It is called at most once. */
    json_t *(*finish)(Evaluator *evaluator, Error *error);
    void (*close)(Evaluator *evaluator);
};

typedef struct EvaluatorOptions {
    Model *model;
    Predictor *predictor; /* the task's own, which outlives the evaluator */
    Decoding *decoding;   /* of the examples to come. The evaluator may set its observer */
    const char *prefix;   /* how the paths of any files of results start; or NULL for no files */
    bool is_for_job;      /* the result may have data that only the job's report uses */
} EvaluatorOptions;

/* How a metric is shown. One without a title is not logged, but train.best_metric can name it. */
typedef struct MetricName {
    const char *key;
    const char *title, *heading; /* in a log line; and above a chart, if it has one */
    int digits;
} MetricName;

/* What a task changes of the optimiser's defaults. */
typedef struct OptimizerHints {
    double adam_rate; /* if not 0, the learning rate of adam */
    /* The default rate of sgd is for a summed loss, so a mean loss multiplies it by the batch size.
     */
    bool scales_sgd_by_batch;
    double most_wide_sgd_rate; /* if not 0, a limit on that default for the wide weights */
    bool adds_epsilon_early;   /* adam adds epsilon before it corrects the second moment */
} OptimizerHints;

typedef struct InitRequest {
    const Config *config; /* of this task, with the command line's settings */
    const Strings *inputs;
    struct ColumnSample *sample; /* of the inputs. Only `guess` may give its columns roles */
    const char *label;           /* the column that the user has named, or NULL */
    bool is_named;               /* the user chose the task, so `recognises` has not been asked */
} InitRequest;

/* The task's part of the config that `init` prints. The command line's settings overrule it. */
typedef struct ConfigGuess {
    uint64_t records;   /* how many the guess is based on; optional */
    char *output;       /* job.output; optional */
    size_t train_count; /* if not 0, only so many of the inputs are data.train */
    Bytes data;         /* lines that end the [data] section */
    Bytes sections;     /* those after it */
} ConfigGuess;

/* Writes to standard output. With NULL it only flushes. */
typedef bool Printing(const Bytes *text, Error *error);

/* Takes the records that `convert` writes. */
typedef struct RecordWriter RecordWriter;
struct RecordWriter {
    bool (*write)(RecordWriter *writer, const Bytes *record, Error *error);
    const char *path;
    uint64_t examples, bad; /* counted by the task */
    bool is_synthetic;      /* set by the task */
};

typedef struct TrainingTask {
    /* The task to use in place of this one, for a config that has other metrics; optional. */
    const struct TrainingTask *(*variant)(const Config *config);

    /* The same for a model whose own files decide its metrics; optional. A job uses it from the
     * time that the model is built. */
    const struct TrainingTask *(*variant_for_model)(const Model *model);

    /* Starting a job, in this order. All are optional. */

    /* Refuses, or warns of, settings that the task cannot follow. */
    bool (*check_settings)(const Config *config, Error *error);
    OptimizerHints (*optimizer_hints)(const Config *config);

    /* Model.files, for a task whose model needs them. `resumed` is the checkpoint in `folder`, or
     * NULL for a new job. Only the first trainer is asked, and it sends the files to the others. */
    json_t *(*model_files)(const Config *config, const ModelDir *resumed, const char *folder,
                           Error *error);

    /* Reads the data ahead of training, and counts the steps of an epoch if `steps` is not NULL.
     * Without this, a schedule that ends needs train.max_steps. */
    bool (*scan_data)(const Model *model, uint64_t *steps, Error *error);

    /* Sets the weights of a new job, from model.init if that is set. */
    bool (*initialise)(Model *model, const Devices *devices, Error *error);

    /* The codec for the training data, in place of the model's. `has_own_inputs` says that each
     * trainer reads other inputs. */
    const Codec *(*training_codec)(Model *model, bool has_own_inputs);

    /* Whether the model has yet to learn from its first training examples how to encode them; and
     * learning that, on the batcher's thread, before any batch is collated. Only the first trainer
     * learns, and the others get the result through Task.describe and Task.recall. */
    bool (*needs_preview)(const Model *model);
    void (*preview)(void *model, const Examples *examples);

    /* For a task with a codec: fails unless the challenger's would give the same batches. */
    bool (*check_challenger)(const Model *champion, const Model *challenger, Error *error);

    /* For --continue: model_load, from the checkpoint of a model that had other fields. */
    bool (*carry_over)(Model *model, const ModelDir *dir, const Devices *devices, Error *error);

    /* Training. All are optional. */

    /* Refuses a batch that will not fit in memory. */
    bool (*check_batch)(Model *model, const Features *features, Error *error);

    /* Logs what is suspicious about the data so far. It is called with each progress line, and
     * once more when the job is finished. */
    void (*review)(const Model *model, const MetricAccumulator *totals, bool is_finished);
    void (*summarise)(const Model *model, json_t *summary);
    bool counts_tokens;  /* its speed is given in tokens, and not in examples */
    bool can_be_guarded; /* its examples are labels and fields, and its predictions are numbers */

    /* Metrics. */

    const MetricName *metric_names; /* in the order that they are logged; ends with a zeroed one */
    json_t *(*running_metrics)(Metrics metrics); /* the training metrics that apply to the task */
    /* The same for each output, if the outputs can differ in kind; optional. */
    json_t *(*output_metrics)(const Model *model, size_t output, Metrics metrics);
    const MetricName *(*output_metric_names)(const Model *model, size_t output); /* likewise */
    void (*append_progress)(Bytes *line, Metrics overall, Metrics recent);
    const char *running_metric; /* the one that is shown beside the loss */
    const char *dev_metric;     /* one more to chart for dev; optional */
    const char *best_metric;    /* dev's metric that picks the best checkpoint. Higher is better */
    const char *other_best_metric; /* takes its place in results that lack it; optional */
    bool keeps_best;               /* even without train.patience, model/ is the best checkpoint */
    bool skips_synthetic_dev;      /* a model of real data cannot read generated dev or test data */
    Evaluator *(*open_evaluator)(const EvaluatorOptions *options, Error *error);

    /* Commands. All are optional. */

    /* Whether the data look like this task's, although the user has not named it. */
    bool (*recognises)(const InitRequest *request);
    bool (*guess)(const InitRequest *request, ConfigGuess *guess, Error *error);

    /* Prints `count` training examples; or, with 0, checks them all and prints counts. */
    bool (*inspect)(const Config *config, uint64_t count, Printing *print, Error *error);
    bool (*convert)(const Config *config, RecordWriter *writer, Error *error);

    const Tunables *tunables; /* what `tune` searches. The task must need no codec and no files */
} TrainingTask;

#define TRAINING_DECLARE(name) extern const TrainingTask training_##name;
ALL_TASKS(TRAINING_DECLARE)

/* In the order of TASKS. */
extern const TrainingTask *const TRAINING_TASKS[];

const TrainingTask *training_task_of(const Config *config);
const TrainingTask *training_task_of_model(const Model *model);

/* Appends the title and the value of each of these metrics of an output, each followed by two
 * spaces. */
void training_task_append_metrics(Bytes *line, const TrainingTask *task, const Model *model,
                                  size_t output, const json_t *metrics);

/* The task's name for the metric with this key, or NULL if it has no such metric. */
const MetricName *training_task_metric(const TrainingTask *task, const char *key);
