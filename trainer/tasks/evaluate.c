#include "trainer/tasks/evaluate.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "readers/formats/formats.h"
#include "readers/sources/sources.h"
#include "readers/text/formats.h"
#include "trainer/model/inference/scorer.h"
#include "trainer/model/text/predictor.h"
#include "trainer/tasks/ctr/evaluator.h"

#include <math.h>
#include <stdlib.h>

enum { SCORING_BATCH = 512 };

static const double SIGNAL_PATIENCE = 0.1;

static void prepare_features(void *collator, Batch *batch)
{
    if (!batch->features)
        batch->features = memory_allocate(1, sizeof(Features));
    features_prepare(collator, &batch->examples, batch->features);
}

void reading_prepare_slice(void *collator, Batch *batch)
{
    if (!batch->features)
        batch->features = memory_allocate(1, sizeof(Features));
    features_prepare_slice(collator, &batch->examples, batch->features);
}

static void discard_features(void *collator, void *features)
{
    features_free(collator, features);
    free(features);
}

LoaderOptions reading_of(const Decoding *decoding, const Strings *names)
{
    return (LoaderOptions){.schedule = {.names = names, .expand = sources_expand},
                           .decoding = *decoding,
                           .open_decoder = decoding->codec ? text_formats_open : formats_open,
                           .batch_size = SCORING_BATCH};
}

LoaderOptions reading_for(Model *model, const Decoding *decoding, const Strings *names)
{
    LoaderOptions loading = reading_of(decoding, names);
    loading.preparer = (Preparer){prepare_features, discard_features, &model->collator};
    return loading;
}

LoaderOptions reading_to_score(Model *model, const Decoding *decoding, const Strings *names)
{
    LoaderOptions loading =
        model->text ? reading_of(decoding, names) : reading_for(model, decoding, names);
    loading.decoding.is_scored = true;
    return loading;
}

void reading_set_training(LoaderOptions *loading)
{
    const Config *config = loading->decoding.config;
    loading->schedule.training = true;
    loading->split = SPLIT_TRAIN;
    loading->negatives =
        config->data.negatives < 1 && !loading->decoding.codec ? config->data.negatives : 0;
    loading->batch_tokens = loading->decoding.codec ? config->train.batch_tokens : 0;
    loading->batch_size = loading->batch_tokens ? loading->batch_tokens : config->train.batch_size;
}

typedef struct Scoring {
    Pass *pass;
    Model *model;
    Answerer *answerer; /* for a text model */
    float logits[MOST_LABELS * SCORING_BATCH];

    Printing *print; /* if it is not set, the scores are measured instead */
    Bytes lines;
    Assessment *assessment; /* of a click model */
    uint64_t examples, bad;
    bool is_synthetic;
} Scoring;

static bool print_batch(Scoring *scoring, const Batch *batch, Error *error)
{
    const Answerer *answerer = scoring->answerer;
    Bytes *lines = &scoring->lines;
    Slice answers = answerer ? (Slice){answerer->lines.data, answerer->lines.size} : (Slice){0};
    lines->size = 0;
    for (size_t i = 0, gap = 0; i < batch->examples.count || gap < batch->gap_count;) {
        bool is_gap = gap < batch->gap_count && batch->gaps[gap] == i;
        if (!answerer) {
            for (size_t label = 0, labels = scoring->model->schema.labels; label < labels;
                 label++) {
                probability_append(
                    lines,
                    is_gap ? NAN
                           : probability_of(scoring->logits[label * batch->examples.count + i]));
                lines->data[lines->size - 1] = label + 1 < labels ? '\t' : '\n';
            }
        } else if (is_gap) {
            bytes_print(lines, "%s", answerer_gap(answerer->text));
        } else {
            Slice line = slice_take(&answers, '\n');
            bytes_append(lines, line.text, line.size + 1);
        }
        gap += is_gap, i += !is_gap;
    }
    return scoring->print(lines, error);
}

static bool score_batch(Scoring *scoring, const Batch *batch, Error *error)
{
    const Examples *examples = &batch->examples;
    if (examples->count &&
        !(scoring->answerer
              ? answerer_take(scoring->answerer, examples, error)
              : pass_score(scoring->pass, scoring->model, batch->features, scoring->logits, error)))
        return false;
    if (scoring->assessment &&
        !assessment_add(scoring->assessment, examples, scoring->logits, error))
        return false;
    scoring->examples += examples->count;
    scoring->bad += batch->gap_count;
    return !scoring->print || print_batch(scoring, batch, error);
}

static bool score_batches(Scoring *scoring, DataLoader *loader, Error *error)
{
    for (double deadline = 0; !signals_received();) {
        Batch *batch;
        Next next = loader_next(loader, deadline, &batch, error);
        if (next == NEXT_END || next == NEXT_FAILED)
            return next == NEXT_END;
        if (next == NEXT_BATCH ? !score_batch(scoring, batch, error)
                               : scoring->print && !scoring->print(NULL, error))
            return false;
        deadline = next == NEXT_IDLE ? clock_seconds() + SIGNAL_PATIENCE : 0;
    }
    *error = (Error){.kind = ERROR_FAILED};
    return false;
}

static bool score_inputs(Scoring *scoring, const LoaderOptions *loading, bool lists, Error *error)
{
    if (scoring->model->text) {
        if (!(scoring->answerer =
                  answerer_create(scoring->model, scoring->pass->tape.device, error)))
            return false;
        scoring->answerer->measures = !scoring->print;
        scoring->answerer->lists = lists;
    }
    DataLoader *loader = loader_open(loading, error);
    bool scored = loader && score_batches(scoring, loader, error);
    scoring->is_synthetic = scored && inputs_are_synthetic(loader_inputs(loader));
    loader_close(loader);
    return scored;
}

bool predict(Pass *pass, Model *model, const LoaderOptions *loading, Printing *print, Error *error)
{
    Scoring scoring = {pass, model, .print = print};
    bool scored = score_inputs(&scoring, loading, false, error);
    answerer_destroy(scoring.answerer);
    bytes_free(&scoring.lines);
    return scored;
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

json_t *evaluate(Pass *pass, Model *model, const LoaderOptions *loading, const char *prefix,
                 Error *error)
{
    Scoring scoring = {pass, model, .print = NULL};
    LoaderOptions labelled = *loading;
    labelled.decoding.labels_optional = false;
    if (!model->text &&
        !(scoring.assessment = assessment_create(pass, model, &labelled.decoding, error)))
        return NULL;
    bool scored = score_inputs(&scoring, &labelled, prefix, error);
    Answerer *answerer = scoring.answerer;
    if (scored && answerer && answerer->predictions.size)
        scored = write_members(prefix, "predictions.json", &answerer->predictions, error) &&
                 write_members(prefix, "nbest_predictions.json", &answerer->n_best, error);
    json_t *result = scoring.assessment ? assessment_finish(scoring.assessment)
                     : scored           ? answerer_metrics(answerer)
                                        : NULL;
    if (!scored)
        json_decref(result), result = NULL;
    if (scored) {
        json_object_set_new(result, "examples", json_count(scoring.examples));
        json_object_set_new(result, "bad_records", json_count(scoring.bad));
    }
    if (scoring.is_synthetic)
        json_object_set_new(result, "synthetic", json_true());
    answerer_destroy(answerer);
    return result;
}
