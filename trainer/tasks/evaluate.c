#include "trainer/tasks/evaluate.h"

#include "pipeline/base/files.h"
#include "pipeline/base/signals.h"
#include "readers/formats/scan.h"
#include "trainer/tasks/prediction_rows.h"
#include "trainer/tasks/value_review.h"

/* Seconds between checks for a stop signal, while no batch arrives. */
static const double SIGNAL_POLL_SECONDS = 0.1;

typedef struct Scoring {
    Model *model;
    Predictor *predictor;
    Predictions predictions;

    /* The predictions go to one of these four. */
    Predictions *collected;
    ParquetOutput *table;
    Evaluator *evaluator;
    Printing *print;
    Bytes printed, lines;

    uint64_t bad, dropped[DROPS], unseen_labels;
    bool is_synthetic;
} Scoring;

static void append_missing_line(const Model *model, Bytes *lines)
{
    Predictions missing = {0};
    predictions_reset(&missing, model);
    predictions_add_missing(&missing, model);
    predictions_print(&missing, lines);
    predictions_free(&missing);
}

/* Each bad record gets its line where it was in the input. */
static bool print_batch(Scoring *scoring, const Batch *batch, Error *error)
{
    Bytes *printed = &scoring->printed, *lines = &scoring->lines;
    printed->size = lines->size = 0;
    predictions_print(&scoring->predictions, printed);
    if (!batch->gap_count)
        return scoring->print(printed, error);

    Slice rest = {printed->data, printed->size};
    for (size_t example = 0, gap = 0; example <= batch->examples.count; example++) {
        for (; gap < batch->gap_count && batch->gaps[gap] == example; gap++)
            append_missing_line(scoring->model, lines);
        if (example < batch->examples.count) {
            Slice line = slice_take(&rest, '\n');
            bytes_append(lines, line.text, line.size + 1);
        }
    }
    return scoring->print(lines, error);
}

static void collect_batch(Scoring *scoring, const Batch *batch)
{
    const Predictions *scored = &scoring->predictions;
    Predictions *all = scoring->collected;
    Slice lines = {scored->lines.data, scored->lines.size};
    for (size_t gap = 0, first = 0; gap <= batch->gap_count; gap++) {
        size_t end = gap < batch->gap_count ? batch->gaps[gap] : scored->count;
        float *probabilities = predictions_extend(all, end - first);
        if (all->width && end > first)
            memcpy(probabilities, scored->probabilities + first * all->width,
                   (end - first) * all->width * sizeof(float));
        for (; !all->width && first < end; first++) {
            Slice line = slice_take(&lines, '\n');
            bytes_append(&all->lines, line.text, line.size + 1);
        }
        first = end;
        if (gap < batch->gap_count)
            predictions_add_missing(all, scoring->model);
    }
}

static bool score_batch(Scoring *scoring, const Batch *batch, Error *error)
{
    const Examples *examples = &batch->examples;
    Predictor *predictor = scoring->predictor;
    Evaluator *evaluator = scoring->evaluator;
    predictions_reset(&scoring->predictions, scoring->model);
    if (examples->count) {
        if (!predictor->predict(predictor, examples, batch->features, &scoring->predictions, error))
            return false;
        if (evaluator && !evaluator->add(evaluator, examples, &scoring->predictions, error))
            return false;
    }
    predictor->position += examples->count;
    scoring->bad += batch->gap_count;
    if (scoring->collected)
        collect_batch(scoring, batch);
    if (scoring->table)
        return prediction_rows_write(scoring->table, scoring->model, batch, &scoring->predictions,
                                     error);
    return !scoring->print || print_batch(scoring, batch, error);
}

static bool score_batches(Scoring *scoring, DataLoader *loader, Error *error)
{
    for (double deadline = 0; !signals_received();) {
        Batch *batch;
        Next next = loader_next(loader, deadline, &batch, error);
        if (next == NEXT_END || next == NEXT_FAILED)
            return next == NEXT_END;
        if (next == NEXT_BATCH)
            loader_advance(loader, batch);
        if (next == NEXT_BATCH && !score_batch(scoring, batch, error))
            return false;
        if (next == NEXT_IDLE && scoring->print && !scoring->print(NULL, error))
            return false;
        deadline = next == NEXT_IDLE ? clock_seconds() + SIGNAL_POLL_SECONDS : 0;
    }
    *error = (Error){.kind = ERROR_FAILED};
    return false;
}

/* A model that does not know its training labels is warned of any second negative value. */
static void review_values(Scoring *scoring, const Position *position)
{
    const Model *model = scoring->model;
    memcpy(scoring->dropped, position->totals[TRAINED].dropped, sizeof scoring->dropped);
    if (model->knows_values) {
        scoring->unseen_labels =
            value_review_unseen_labels(&position->values, &model->values, &model->schema);
        return;
    }
    ValueReview review = {0};
    value_review_warn(&review, &position->values, &model->schema, &position->totals[TRAINED],
                      false);
    value_review_free(&review);
}

static bool score_inputs(Scoring *scoring, LoaderOptions loading, Error *error)
{
    const Model *model = scoring->model;
    bool advances = scoring->evaluator && model->config->eval.advance_features;
    loading.features =
        (FeatureOptions){.store = model->store, .use = advances ? FEATURES_ADVANCE : FEATURES_READ};
    loading.decoding.is_scored = true;
    scoring->predictor->should_stop = signals_received;
    if (scoring->predictor->collator)
        loading.preparer = loading_collate(scoring->predictor->collator);
    DataLoader *loader = loader_open(&loading, error);
    bool scored = loader && score_batches(scoring, loader, error);
    scoring->is_synthetic = scored && inputs_are_synthetic(loader_inputs(loader));
    if (scored && scoring->evaluator)
        review_values(scoring, loader_position(loader));
    loader_close(loader);
    return scored;
}

static void scoring_free(Scoring *scoring)
{
    if (scoring->evaluator)
        scoring->evaluator->close(scoring->evaluator);
    predictor_close(scoring->predictor);
    predictions_free(&scoring->predictions);
    bytes_free(&scoring->printed);
    bytes_free(&scoring->lines);
}

bool predict_to_text(Model *model, Pass *pass, LoaderOptions loading, Printing *print, Error *error)
{
    Scoring scoring = {model, model->task->open_predictor(model, pass, error), .print = print};
    loading.eager = true;
    bool scored = scoring.predictor && score_inputs(&scoring, loading, error);
    scoring_free(&scoring);
    return scored;
}

bool predict_to_memory(Model *model, Pass *pass, LoaderOptions loading, Predictions *all,
                       Error *error)
{
    Scoring scoring = {model, model->task->open_predictor(model, pass, error), .collected = all};
    predictions_reset(all, model);
    bool scored = scoring.predictor && score_inputs(&scoring, loading, error);
    scoring_free(&scoring);
    return scored;
}

bool predict_to_parquet(Model *model, Pass *pass, LoaderOptions loading, const char *name,
                        Error *error)
{
    Patience patience = {model->config->job.store_timeout, -1};
    Scoring scoring = {model, .table = parquet_output_open(name, patience, error)};
    if (!scoring.table)
        return false;
    scoring.predictor = model->task->open_predictor(model, pass, error);
    loading.decoding.keeps_ids = model->schema.roles & ROLE_ID;
    bool scored = scoring.predictor && score_inputs(&scoring, loading, error);
    scoring_free(&scoring);
    return parquet_output_close(scoring.table, scored, error);
}

static json_t *run_evaluator(Model *model, Pass *pass, LoaderOptions loading, const char *prefix,
                             bool is_for_job, Error *error)
{
    Scoring scoring = {model, model->task->open_predictor(model, pass, error), .print = NULL};
    if (!scoring.predictor)
        return NULL;
    loading.decoding.labels_optional = false;
    EvaluatorOptions options = {model, scoring.predictor, &loading.decoding, prefix, is_for_job};
    scoring.evaluator = training_task_of_model(model)->open_evaluator(&options, error);

    json_t *result = NULL;
    if (scoring.evaluator && score_inputs(&scoring, loading, error))
        result = scoring.evaluator->finish(scoring.evaluator, error);
    if (result) {
        json_object_set_new(result, "examples", json_count(scoring.predictor->position));
        json_object_set_new(result, "bad_records", json_count(scoring.bad));
        drops_save(scoring.dropped, true, result);
        if (scoring.unseen_labels)
            json_object_set_new(result, "unseen_labels", json_count(scoring.unseen_labels));
        if (scoring.is_synthetic)
            json_object_set_new(result, "synthetic", json_true());
    }
    scoring_free(&scoring);
    return result;
}

json_t *evaluate_for_job(Model *model, Pass *pass, LoaderOptions loading, const char *prefix,
                         Error *error)
{
    return run_evaluator(model, pass, loading, prefix, true, error);
}

json_t *evaluate_to_answer_folder(Model *model, Pass *pass, LoaderOptions loading, Error *error)
{
    const char *folder = model->config->answer.output;
    if (folder && !folder_create(folder, error))
        return NULL;
    return run_evaluator(model, pass, loading, folder ? path_join(folder, "").text : NULL, false,
                         error);
}
