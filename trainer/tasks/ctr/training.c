/* The training half of the task ctr. */
#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "trainer/model/ctr/encodings.h"
#include "trainer/model/ctr/warm_start.h"
#include "trainer/tasks/ctr/commands.h"
#include "trainer/tasks/ctr/evaluator.h"

#include <math.h>

static const MetricName METRICS[] = {{"loss", "loss", "Loss", 4},
                                     {"auc", "auc", "AUC", 4},
                                     {"group_auc", "group auc", NULL, 4},
                                     {"accuracy", "accuracy", NULL, 4},
                                     {"calibration", "predicted/actual", NULL, 3},
                                     {0}};

static const MetricName TARGET_METRICS[] = {
    {"rmse", "rmse", "RMSE", 4}, {"mae", "mae", "MAE", 4}, {"r2", "r2", NULL, 4}, {0}};

static bool check_settings(const Config *config, Error *error)
{
    if (config->train.clip > 0)
        return error_usage(error, "train.clip is for text models");
    return true;
}

/* A squared error's gradient grows with the error. So SGD diverges if one step, over all the wide
 * weights that a batch's examples share, overshoots by more than the error was. */
static OptimizerHints optimizer_hints(const Config *config)
{
    OptimizerHints hints = {.scales_sgd_by_batch = config->train.loss == LOSS_MEAN};
    Schema schema;
    Error reported_later;
    if (schema_build_fields(&schema, config, &reported_later) && schema.targets) {
        size_t ids = schema.categories +
                     (size_t)schema.numbers * (config->model.quantiles ? 3 : 1) +
                     config->model.cross.count;
        hints.most_wide_sgd_rate = 1 / ((double)config->train.batch_size * (double)(ids + 1));
    }
    schema_free(&schema);
    return hints;
}

/* Without model.init there is nothing to do: creating the model has initialised its weights. */
static bool initialise(Model *model, const Devices *devices, Error *error)
{
    const char *path = model->config->model.init;
    if (!path)
        return true;
    Path inner = path_join(path, "model");
    if (!model_warm_start(model, file_exists(inner.text) ? inner.text : path, devices, error))
        return error_prefix(error, "model.init");
    for (size_t i = 0; i < MOST_LABELS; i++)
        model->output_biases[i] = NULL; /* they have been learned already */
    log_info("starting from the weights of %s", path);
    return true;
}

static void review(const Model *model, const MetricAccumulator *totals, bool is_finished)
{
    (void)model;
    if (is_finished && (totals->actual == 0 || totals->actual == totals->weight))
        log_warning("every label was %s; is [fields] right about the label?",
                    totals->actual == 0 ? "negative" : "positive");
}

static void append_progress(Bytes *line, Metrics overall, Metrics recent)
{
    bytes_print(
        line,
        "loss %.4f (recent %.4f)  auc %.4f (recent %.4f)  accuracy %.4f  predicted/actual %.3f",
        overall.loss, recent.loss, overall.auc, recent.auc, overall.accuracy, overall.calibration);
}

static void append_target_progress(Bytes *line, Metrics overall, Metrics recent)
{
    bytes_print(line, "rmse %.5g (recent %.5g)  mae %.5g (recent %.5g)", sqrt(overall.loss),
                sqrt(recent.loss), overall.absolute_error, recent.absolute_error);
}

static json_t *output_metrics(const Model *model, size_t output, Metrics metrics)
{
    return schema_is_target(&model->schema, output) ? metrics_of_target(metrics)
                                                    : metrics_json(metrics);
}

static const MetricName *output_metric_names(const Model *model, size_t output)
{
    return schema_is_target(&model->schema, output) ? TARGET_METRICS : METRICS;
}

#define COMMON_MEMBERS                                                                             \
    .check_settings = check_settings, .optimizer_hints = optimizer_hints,                          \
    .initialise = initialise, .needs_preview = encodings_are_missing, .preview = encodings_learn,  \
    .carry_over = model_carry_over, .output_metrics = output_metrics,                              \
    .output_metric_names = output_metric_names, .open_evaluator = ctr_evaluator_open,              \
    .guess = ctr_guess, .inspect = ctr_inspect, .convert = ctr_convert, .tunables = &CTR_TUNABLES, \
    .can_be_guarded = true

/* For a job whose first label is a target. On the same dev set, the highest R² is the lowest RMSE.
 */
static const TrainingTask REGRESSION = {COMMON_MEMBERS,
                                        .metric_names = TARGET_METRICS,
                                        .running_metrics = metrics_of_target,
                                        .append_progress = append_target_progress,
                                        .running_metric = "rmse",
                                        .dev_metric = "mae",
                                        .best_metric = "r2"};

static const TrainingTask *variant(const Config *config)
{
    Schema schema;
    Error reported_later;
    bool is_regression =
        schema_build_fields(&schema, config, &reported_later) && schema_is_target(&schema, 0);
    schema_free(&schema);
    return is_regression ? &REGRESSION : &training_ctr;
}

const TrainingTask training_ctr = {COMMON_MEMBERS,
                                   .variant = variant,
                                   .review = review,
                                   .metric_names = METRICS,
                                   .running_metrics = metrics_json,
                                   .append_progress = append_progress,
                                   .running_metric = "auc",
                                   .best_metric = "auc"};
