/* The training half of the task classify. */
#include "trainer/model/text/classify.h"

#include "pipeline/base/memory.h"
#include "readers/formats/key_names.h"
#include "trainer/tasks/text/classify_labels.h"
#include "trainer/tasks/text/convert.h"
#include "trainer/tasks/text/guess.h"
#include "trainer/tasks/text/inspect.h"
#include "trainer/tasks/text/training.h"

#include <stdlib.h>
#include <string.h>

static const MetricName METRICS[] = {TEXT_METRIC_NAMES, {"f1", "f1", "F1", 2}, {0}};

static const char SECTIONS[] = PRETRAINED_SECTION
    "\n[train]\nbatch_size = 32\nepochs = 3\nlearning_rate = 5e-5\nwarmup = 10%\n"
    "schedule = linear\n";

static json_t *model_files(const Config *config, const ModelDir *resumed, const char *folder,
                           Error *error)
{
    ModelInit init = {true, model_init_learn_wordpiece, classify_choose_labels};
    return model_init_files(&init, config, resumed, folder, error);
}

typedef struct ClassCounts {
    double actual, predicted, correct;
} ClassCounts;

typedef struct ClassEvaluator {
    Evaluator base;
    const ClassPredictor *predictor;
    ClassCounts counts[];
} ClassEvaluator;

static bool count_classes(Evaluator *base, const Examples *records, const Predictions *predictions,
                          Error *error)
{
    (void)predictions, (void)error;
    ClassEvaluator *self = (ClassEvaluator *)base;
    for (size_t i = 0; i < records->count; i++) {
        size_t label = (size_t)records->text.examples[i].label, best = self->predictor->classes[i];
        float weight = records->contexts[i].weight;
        self->counts[label].actual += weight;
        self->counts[best].predicted += weight;
        if (best == label)
            self->counts[best].correct += weight;
    }
    return true;
}

/* With two classes, F1 is that of the second class. With more, it is the mean over those that
 * occur. */
static json_t *measure(Evaluator *base, Error *error)
{
    (void)error;
    const ClassEvaluator *self = (ClassEvaluator *)base;
    size_t classes = self->predictor->base.codec.labels.count;
    double all = 0, correct = 0, f1 = 0, counted = 0;
    for (size_t i = 0; i < classes; i++) {
        ClassCounts counts = self->counts[i];
        all += counts.actual;
        correct += counts.correct;
        if ((i || classes > 2) && counts.actual + counts.predicted > 0) {
            f1 += 2 * counts.correct / (counts.actual + counts.predicted);
            counted++;
        }
    }
    return json_pack("{so so so}", "loss",
                     json_measure(text_predictor_loss(&self->predictor->base)), "accuracy",
                     json_measure(correct / all), "f1", json_measure(100 * f1 / counted));
}

static void close_evaluator(Evaluator *base)
{
    free(base);
}

static Evaluator *open_evaluator(const EvaluatorOptions *options, Error *error)
{
    if (text_model(options->model)->shape.problem == PROBLEM_MULTI_LABEL)
        return error_usage(error, "`eval` cannot measure a multi-label model; `predict` scores it"),
               NULL;
    const ClassPredictor *predictor = (const ClassPredictor *)options->predictor;
    size_t classes = predictor->base.codec.labels.count;
    ClassEvaluator *self = memory_allocate(1, sizeof *self + classes * sizeof(ClassCounts));
    self->base = (Evaluator){count_classes, measure, close_evaluator};
    self->predictor = predictor;
    return &self->base;
}

static bool has_label(const Probe *probe, const InitRequest *request)
{
    (void)request;
    return probe_has_role(probe, ROLE_LABEL);
}

static bool recognises(const InitRequest *request)
{
    return text_has_usual_fields(request, has_label);
}

/* Guesses that the label is the column with the fewest values, and that the texts are the first
 * two columns of prose. */
static bool name_fields(const Probe *probe, const char *label, Bytes *fields)
{
    const Field *all = probe->schema.fields,
                *chosen = label ? schema_find(&probe->schema, label, strlen(label)) : NULL;
    for (size_t i = 0; !label && i < probe->schema.count; i++)
        if (probe->fields[i].values.count > 1 &&
            (!chosen || probe->fields[i].values.count < probe->fields[chosen - all].values.count))
            chosen = &all[i];
    size_t texts = 0;
    bytes_print(fields, "\n[fields]\n");
    for (size_t i = 0; i < probe->schema.count; i++) {
        bool is_text =
            &all[i] != chosen && 2 * probe->fields[i].prose > probe->records && texts < 2;
        const char *role = is_text ? "text" : "ignore";
        guess_append_setting(fields, all[i].name, &all[i] == chosen ? "label" : role, NULL);
        texts += is_text;
    }
    return chosen && texts;
}

static bool guess_fields(const InitRequest *request, Bytes *fields, Error *error)
{
    KeyNames key_names;
    Config listed = {0};
    Probe probe = {0};
    key_names_init(&key_names, true);
    Browsing browsing = {
        .decoding = {request->config, &(Schema){0}, .observer = &key_names.observer},
        .names = request->inputs,
        .most = PROBE_RECORDS};
    bool guessed = browse(&browsing, error);
    for (size_t i = 0; guessed && i < MINIMUM(key_names.names.count, PROBE_COLUMNS); i++)
        guessed = !*key_names.names.items[i] ||
                  config_add(&listed, "fields", key_names.names.items[i], "text", "", error);
    guessed = guessed && schema_build(&probe.schema, &listed, error);
    if (guessed && !(probe_read(&probe, request) && name_fields(&probe, request->label, fields))) {
        error_usage(error, "%s has no columns that look like a text and its label",
                    request->inputs->items[0]);
        guessed = error_hint(error, "Name the label with --label, or write [fields] by hand.");
    }
    browsing_free(&browsing);
    probe_free(&probe);
    config_free(&listed);
    key_names_free(&key_names);
    return guessed;
}

static bool guess_config(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    if (request->is_named && !recognises(request) &&
        !guess_fields(request, &guess->sections, error))
        return false;
    text_complete_guess(request, SECTIONS, guess);
    return true;
}

static void describe_label(const TextCodec *codec, const TextExample *example, json_t *window)
{
    json_object_set_new(window, "label", json_text(codec->labels.items[example->label]));
}

static bool inspect(const Config *config, uint64_t count, Printing *print, Error *error)
{
    return text_inspect(config, count, describe_label, print, error);
}

const TrainingTask training_classify = {
    TEXT_TRAINING_MEMBERS,      .optimizer_hints = text_optimizer_hints,
    .model_files = model_files, .review = text_review,
    .metric_names = METRICS,    .dev_metric = "f1",
    .best_metric = "accuracy",  .open_evaluator = open_evaluator,
    .recognises = recognises,   .guess = guess_config,
    .inspect = inspect,         .convert = text_convert};
