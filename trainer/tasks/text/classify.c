/* The training half of the task classify. Each objective has its own metrics. */
#include "readers/text/classify.h"

#include "trainer/model/text/text.h"
#include "trainer/tasks/class_metrics.h"
#include "trainer/tasks/text/classify_guess.h"
#include "trainer/tasks/text/classify_labels.h"
#include "trainer/tasks/text/classify_metrics.h"
#include "trainer/tasks/text/convert.h"
#include "trainer/tasks/text/inspect.h"
#include "trainer/tasks/text/training.h"

#include <math.h>

static json_t *model_files(const Config *config, const ModelDir *resumed, const char *folder,
                           Error *error)
{
    ModelInit init = {.has_classes = true,
                      .learn_tokenizer = model_init_learn_wordpiece,
                      .adjust = classify_choose_head,
                      .prepare = classify_prepare_scan};
    return model_init_files(&init, config, resumed, folder, error);
}

static void describe_labels(const TextCodec *codec, const Examples *windows, size_t row,
                            json_t *window)
{
    const Strings *names = &codec->labels;
    bool is_multi_label = codec->objective == OBJECTIVE_MULTI_LABEL;
    if (codec->objective == OBJECTIVE_SINGLE_LABEL) {
        json_object_set_new(window, "label",
                            json_text(names->items[windows->text.examples[row].label]));
        return;
    }
    if (names->count == 1 && !is_multi_label) {
        json_object_set_new(window, "target",
                            json_measure(classify_window_target(windows, row, 0).value));
        return;
    }
    json_t *targets = json_object();
    for (size_t i = 0; i < names->count; i++) {
        float value = classify_window_target(windows, row, i).value;
        if (value != 0 || !is_multi_label)
            json_object_set_new(targets, names->items[i], json_measure(value));
    }
    json_object_set_new(window, "targets", targets);
}

static bool inspect(const Config *config, uint64_t count, Printing *print, Error *error)
{
    return text_inspect(config, count, describe_labels, print, error);
}

static void append_regression_progress(Bytes *line, Metrics overall, Metrics recent)
{
    (void)overall;
    bytes_print(line, "loss %.4f  RMSE %.4f", recent.loss, sqrt(recent.loss));
}

static const TrainingTask *variant_for_model(const Model *model);

#define CLASSIFY_MEMBERS                                                                  \
    .variant_for_model = variant_for_model, .optimizer_hints = text_optimizer_hints,      \
    .model_files = model_files, .review = text_review, .recognises = classify_recognises, \
    .guess = classify_guess, .inspect = inspect, .convert = text_convert_lists

static const MetricName CLASS_METRICS[] = {
    TEXT_METRIC_NAMES, {"f1", "f1", "F1", 2}, CLASS_METRIC_NAMES, {0}};

const TrainingTask training_classify = {
    TEXT_TRAINING_MEMBERS,         CLASSIFY_MEMBERS,
    .metric_names = CLASS_METRICS, .dev_metric = "f1",
    .best_metric = "accuracy",     .open_evaluator = classify_open_class_evaluator};

static const MetricName LABEL_METRICS[] = {TEXT_METRIC_NAMES,
                                           {"f1", "f1", "Micro F1", 2},
                                           CLASS_METRIC_NAMES,
                                           {"exact_match", "exact match", NULL, 2},
                                           {0}};

static const TrainingTask MULTI_LABEL = {
    TEXT_TRAINING_MEMBERS, CLASSIFY_MEMBERS,    .metric_names = LABEL_METRICS,
    .dev_metric = "f1",    .best_metric = "f1", .open_evaluator = classify_open_class_evaluator};

static const MetricName REGRESSION_METRICS[] = {
    {"loss", "loss", "Loss", 4},
    {"rmse", "RMSE", "RMSE", 4},
    {"mae", "MAE", NULL, 4},
    {"pearson", "Pearson", NULL, 4},
    {"spearman", "Spearman", "Spearman's correlation", 4},
    {0}};

static const TrainingTask REGRESSION = {TEXT_TRAINING_FUNCTIONS,
                                        CLASSIFY_MEMBERS,
                                        .metric_names = REGRESSION_METRICS,
                                        .running_metrics = metrics_of_target,
                                        .append_progress = append_regression_progress,
                                        .running_metric = "rmse",
                                        .dev_metric = "spearman",
                                        .best_metric = "spearman",
                                        .open_evaluator = classify_open_score_evaluator};

static const MetricName RERANKER_METRICS[] = {TEXT_METRIC_NAMES,
                                              {"pearson", "Pearson", NULL, 4},
                                              {"spearman", "Spearman", "Spearman's correlation", 4},
                                              {"mrr", "MRR", NULL, 4},
                                              {"map", "MAP", NULL, 4},
                                              {"ndcg_at_10", "nDCG@10", NULL, 4},
                                              {0}};

static const TrainingTask RERANKER = {TEXT_TRAINING_MEMBERS,
                                      CLASSIFY_MEMBERS,
                                      .metric_names = RERANKER_METRICS,
                                      .dev_metric = "spearman",
                                      .best_metric = "spearman",
                                      .open_evaluator = classify_open_score_evaluator};

static const TrainingTask *variant_for_model(const Model *model)
{
    switch (text_model(model)->codec.objective) {
    case OBJECTIVE_MULTI_LABEL: return &MULTI_LABEL;
    case OBJECTIVE_REGRESSION: return &REGRESSION;
    case OBJECTIVE_RERANKER: return &RERANKER;
    default: return &training_classify;
    }
}
