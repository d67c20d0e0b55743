/* The training half of the task tag. */
#include "readers/text/tag.h"

#include "pipeline/base/log.h"
#include "trainer/tasks/class_metrics.h"
#include "trainer/tasks/text/convert.h"
#include "trainer/tasks/text/inspect.h"
#include "trainer/tasks/text/tag_guess.h"
#include "trainer/tasks/text/tag_labels.h"
#include "trainer/tasks/text/tag_metrics.h"
#include "trainer/tasks/text/training.h"

#include <inttypes.h>

static const MetricName METRICS[] = {TEXT_METRIC_NAMES,
                                     {"precision", "precision", NULL, 2},
                                     {"recall", "recall", NULL, 2},
                                     {"f1", "f1", "F1", 2},
                                     CLASS_METRIC_NAMES,
                                     {0}};

static json_t *model_files(const Config *config, const ModelDir *resumed, const char *folder,
                           Error *error)
{
    ModelInit init = {.has_classes = true,
                      .learn_tokenizer = model_init_learn_wordpiece,
                      .adjust = tag_adjust_draft,
                      .scan_record = tag_scan_record};
    return model_init_files(&init, config, resumed, folder, error);
}

static void review(const Model *model, const MetricAccumulator *totals, bool is_finished)
{
    const _Atomic uint64_t *counts = text_model(model)->counts;
    text_review(model, totals, is_finished);
    if (is_finished && counts[COUNT_REPAIRED])
        log_info("of %" PRIu64 " records read, %" PRIu64 " had a span that was widened or left out",
                 counts[COUNT_RECORDS], counts[COUNT_REPAIRED]);
}

/* A token that is not trained has null. */
static void describe_tags(const TextCodec *codec, const Examples *windows, size_t row,
                          json_t *window)
{
    const TextColumns *text = &windows->text;
    json_t *tags = json_array();
    for (size_t at = text->offsets[row]; at < text->offsets[row + 1]; at++) {
        int32_t class = tag_token_class(text->tokens[at]);
        json_array_append_new(tags,
                              class < 0 ? json_null() : json_text(codec->labels.items[class]));
    }
    json_object_set_new(window, "tags", tags);
}

static bool inspect(const Config *config, uint64_t count, Printing *print, Error *error)
{
    return text_inspect(config, count, describe_tags, print, error);
}

const TrainingTask training_tag = {
    TEXT_TRAINING_MEMBERS,        .optimizer_hints = text_optimizer_hints,
    .model_files = model_files,   .review = review,
    .metric_names = METRICS,      .dev_metric = "f1",
    .best_metric = "f1",          .open_evaluator = tag_open_evaluator,
    .recognises = tag_recognises, .guess = tag_guess,
    .inspect = inspect,           .convert = text_convert_lists};
