/* The training half of the task ctr. */
#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "trainer/model/ctr/warm_start.h"
#include "trainer/tasks/ctr/commands.h"
#include "trainer/tasks/ctr/evaluator.h"

static const MetricName METRICS[] = {{"loss", "loss", "Loss", 4},
                                     {"auc", "auc", "AUC", 4},
                                     {"group_auc", "group auc", NULL, 4},
                                     {"accuracy", "accuracy", NULL, 4},
                                     {"calibration", "predicted/actual", NULL, 3},
                                     {0}};

static bool check_settings(const Config *config, Error *error)
{
    if (config->train.clip > 0)
        return error_usage(error, "train.clip is for text models");
    return true;
}

static OptimizerHints optimizer_hints(const Config *config)
{
    return (OptimizerHints){.scales_sgd_by_batch = config->train.loss == LOSS_MEAN};
}

/* Without model.init there is nothing to do: creating the model has initialised its weights. */
static bool initialise(Model *model, const Devices *devices, Error *error)
{
    const char *path = model->config->model.init;
    if (!path)
        return true;
    Path inner = path_join(path, "model");
    ModelDir dir = {0};
    bool started =
        model_dir_open(&dir, file_exists(inner.text) ? inner.text : path, false, error) &&
        model_warm_start(model, &dir, devices, error);
    model_dir_close(&dir);
    if (!started)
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

const TrainingTask training_ctr = {.check_settings = check_settings,
                                   .optimizer_hints = optimizer_hints,
                                   .initialise = initialise,
                                   .review = review,
                                   .metric_names = METRICS,
                                   .running_metrics = metrics_json,
                                   .append_progress = append_progress,
                                   .running_metric = "auc",
                                   .best_metric = "auc",
                                   .open_evaluator = ctr_evaluator_open,
                                   .guess = ctr_guess,
                                   .inspect = ctr_inspect,
                                   .convert = ctr_convert,
                                   .tunables = &CTR_TUNABLES};
