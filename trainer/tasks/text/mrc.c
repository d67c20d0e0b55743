/* The training half of the task mrc. */
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/text/mrc_decode.h"
#include "trainer/tasks/text/convert.h"
#include "trainer/tasks/text/inspect.h"
#include "trainer/tasks/text/model_init.h"
#include "trainer/tasks/text/mrc_guess.h"
#include "trainer/tasks/text/scores.h"
#include "trainer/tasks/text/training.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const MetricName METRICS[] = {
    TEXT_METRIC_NAMES, {"exact_match", "exact match", NULL, 2}, {"f1", "f1", "F1", 2}, {0}};

static json_t *model_files(const Config *config, const ModelDir *resumed, const char *folder,
                           Error *error)
{
    ModelInit init = {.learn_tokenizer = model_init_learn_wordpiece};
    return model_init_files(&init, config, resumed, folder, error);
}

static void review(const Model *model, const MetricAccumulator *totals, bool is_finished)
{
    const _Atomic uint64_t *counts = text_model(model)->counts;
    uint64_t answerless = counts[COUNT_ANSWERLESS], windows = counts[COUNT_WINDOWS];
    text_review(model, totals, is_finished);
    if (windows && answerless >= windows)
        log_once("warning: no question has had an answer; are they under the key answers?");
    else if (is_finished && answerless)
        log_info("%.1f%% of the windows had no answer; data.answerless thins those",
                 100 * (double)answerless / (double)windows);
}

typedef struct SpanEvaluator {
    Evaluator base;
    const SpanPredictor *predictor;
    Overlap sums;

    /* The contents of SQuAD's two answer files, which are written if `prefix` is set. */
    const char *prefix;
    Bytes predictions, n_best;
} SpanEvaluator;

static void list_answers(SpanEvaluator *self, const Question *question)
{
    Bytes *outs[] = {&self->predictions, &self->n_best};
    for (size_t i = 0; i < COUNT_OF(outs); i++) {
        bytes_print(outs[i], "%s\n  ", question->number ? "," : "");
        question_append_id(outs[i], question);
        bytes_print(outs[i], ": ");
    }
    Slice answer = question_text(question, question->chosen);
    bytes_append_json(&self->predictions, answer.text, answer.size);
    for (size_t i = 0; i < question->count; i++) {
        bytes_print(&self->n_best, "%s\n    {", i ? "," : "[");
        question_append_span(&self->n_best, question, question->best[i], "probability");
        bytes_print(&self->n_best, ", \"start_logit\": %.9g, \"end_logit\": %.9g}",
                    question->best[i].logits[0], question->best[i].logits[1]);
    }
    bytes_print(&self->n_best, "]");
}

static bool add_answers(Evaluator *base, const Examples *records, const Predictions *predictions,
                        Error *error)
{
    (void)predictions, (void)error;
    SpanEvaluator *self = (SpanEvaluator *)base;
    const Config *config = self->predictor->base.config;
    for (size_t i = 0; i < records->count; i++) {
        const Question *question = &self->predictor->questions[i];
        if (self->prefix)
            list_answers(self, question);
        if (!question->answers.size && isnan(config->answer.null_threshold))
            log_once("warning: some questions have no answer; to let the model say so, set "
                     "answer.null_threshold = 0");
        bool is_chinese = config->answer.language == LANGUAGE_AUTO
                              ? text_is_chinese(question->context)
                              : config->answer.language == LANGUAGE_ZH;
        Overlap overlap = overlap_measure(question_text(question, question->chosen),
                                          question->answers, is_chinese);
        self->sums.exact += overlap.exact;
        self->sums.f1 += overlap.f1;
    }
    return true;
}

static bool write_members(const char *prefix, const char *name, const Bytes *members, Error *error)
{
    char *path = string_format("%s%s", prefix, name),
         *text = string_format("{%s\n}\n", members->data);
    bool written = file_replace(path, text, strlen(text), error);
    free(path);
    free(text);
    return written;
}

static json_t *measure(Evaluator *base, Error *error)
{
    const SpanEvaluator *self = (SpanEvaluator *)base;
    const TextPredictor *predictor = &self->predictor->base;
    if (self->predictions.size &&
        !(write_members(self->prefix, "predictions.json", &self->predictions, error) &&
          write_members(self->prefix, "nbest_predictions.json", &self->n_best, error)))
        return NULL;
    double questions = (double)predictor->base.position;
    return json_pack("{so so so}", "loss", json_measure(text_predictor_loss(predictor)),
                     "exact_match", json_measure(100 * self->sums.exact / questions), "f1",
                     json_measure(100 * self->sums.f1 / questions));
}

static void close_evaluator(Evaluator *base)
{
    SpanEvaluator *self = (SpanEvaluator *)base;
    bytes_free(&self->predictions);
    bytes_free(&self->n_best);
    free(self);
}

static Evaluator *open_evaluator(const EvaluatorOptions *options, Error *error)
{
    (void)error;
    SpanEvaluator *self = memory_allocate(1, sizeof *self);
    self->base = (Evaluator){add_answers, measure, close_evaluator};
    self->predictor = (const SpanPredictor *)options->predictor;
    self->prefix = options->prefix;
    return &self->base;
}

static void describe_span(const TextCodec *codec, const Examples *windows, size_t row,
                          json_t *window)
{
    (void)codec;
    const TextExample *example = &windows->text.examples[row];
    json_object_update_new(
        window, json_pack("{si si}", "start", example->label, "end", example->label_end));
}

static bool inspect(const Config *config, uint64_t count, Printing *print, Error *error)
{
    return text_inspect(config, count, describe_span, print, error);
}

const TrainingTask training_mrc = {
    TEXT_TRAINING_MEMBERS,        .optimizer_hints = text_optimizer_hints,
    .model_files = model_files,   .review = review,
    .metric_names = METRICS,      .dev_metric = "f1",
    .best_metric = "f1",          .open_evaluator = open_evaluator,
    .recognises = mrc_recognises, .guess = mrc_guess,
    .inspect = inspect,           .convert = text_convert};
