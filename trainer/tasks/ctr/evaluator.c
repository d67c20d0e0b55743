#include "trainer/tasks/ctr/evaluator.h"

#include "pipeline/base/memory.h"
#include "pipeline/features/enrich.h"
#include "readers/formats/key_names.h"
#include "trainer/model/ctr/predictor.h"
#include "trainer/tasks/ctr/auc.h"
#include "trainer/tasks/ctr/residuals.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_SLICES = 1000 };

/* The scores of one label: their ranking, or for a target their residuals. */
typedef struct Tally {
    Ranking ranking;
    Residuals residuals;
} Tally;

typedef struct Slicing {
    uint64_t key, examples; /* the key is 0 for a missing value */
    Tally tally;
} Slicing;

typedef struct Masking {
    const Field *field;
    double loss;
} Masking;

typedef struct CtrEvaluator {
    Evaluator base;
    Predictor *predictor;
    Model *model;
    bool is_for_job; /* whose report draws the deciles */
    Tally tallies[MOST_LABELS];
    Grouping groupings[MOST_LABELS];

    const Field *by;
    KeyNames key_names;
    Slicing slices[MOST_SLICES + 1]; /* the last collects all values beyond MOST_SLICES */
    size_t slice_count;

    Masking *maskings;
    size_t masking_count;
    Examples masked;
    Predictions masked_predictions;
} CtrEvaluator;

static bool is_target(const CtrEvaluator *self, size_t label)
{
    return schema_is_target(&self->model->schema, label);
}

static void tally_add(Tally *tally, bool of_target, float logit, float label, float weight)
{
    if (of_target)
        residuals_add(&tally->residuals, logit, label, weight);
    else
        ranking_add(&tally->ranking, logit, label, weight);
}

static json_t *tally_finish(Tally *tally, bool of_target, json_t **deciles)
{
    if (of_target)
        return residuals_describe(&tally->residuals);
    return metrics_json(ranking_finish(&tally->ranking, deciles));
}

/* Of the first label, which is never missing. */
static double loss_of(const CtrEvaluator *self, float logit, float label)
{
    if (is_target(self, 0))
        return ((double)logit - label) * ((double)logit - label);
    return label <= 1 ? log_loss(logit, label) : 0;
}

static void add_to_slice(CtrEvaluator *self, uint64_t key, float logit, float label, float weight)
{
    Slicing *slice = self->slices;
    while (slice < self->slices + self->slice_count && slice->key != key)
        slice++;
    if (slice == self->slices + self->slice_count && self->slice_count < MOST_SLICES)
        self->slices[self->slice_count++].key = key;
    slice->examples++;
    tally_add(&slice->tally, is_target(self, 0), logit, label, weight);
}

/* An example with several values is in the slice of each. */
static void add_to_slices(CtrEvaluator *self, const Examples *examples, size_t row, float logit)
{
    float label = examples->labels[row * examples->label_width],
          weight = examples->contexts[row].weight;
    bool is_missing = true;
    for (size_t id = examples->offsets[row]; id < examples->offsets[row + 1]; id++)
        if (examples->fields[id] == self->by->category) {
            add_to_slice(self, examples->keys[id], logit, label, weight);
            is_missing = false;
        }
    if (is_missing)
        add_to_slice(self, 0, logit, label, weight);
}

/* Copies the examples, with this field missing from each. */
static void mask(const Examples *from, const Field *field, Examples *to)
{
    to->count = 0;
    examples_append(to, from, 0, from->count);
    for (uint32_t row = 0, kept = 0; row < from->count; to->offsets[++row] = kept) {
        for (size_t i = 0; i < field->width; i++)
            to->numbers[(size_t)row * to->number_width + field->number + i] = NAN;
        for (size_t id = from->offsets[row]; id < from->offsets[row + 1]; id++) {
            to->keys[kept] = from->keys[id];
            to->fields[kept] = from->fields[id];
            to->values[kept] = from->values[id];
            kept += !(field->roles & ROLE_CATEGORY) || from->fields[id] != field->category;
        }
    }
}

static bool add(Evaluator *base, const Examples *examples, const Predictions *predictions,
                Error *error)
{
    (void)predictions;
    CtrEvaluator *self = (CtrEvaluator *)base;
    const float *logits = ctr_predictor_logits(self->predictor);
    size_t labels = examples->label_width;
    for (size_t row = 0; row < examples->count; row++) {
        const Context *context = &examples->contexts[row];
        for (size_t i = 0; i < labels; i++) {
            float logit = logits[i * examples->count + row],
                  label = examples->labels[row * labels + i];
            tally_add(&self->tallies[i], is_target(self, i), logit, label, context->weight);
            if (!is_target(self, i))
                grouping_add(&self->groupings[i], context->group, logit, label, context->weight);
        }
        if (self->by)
            add_to_slices(self, examples, row, logits[row]);
    }
    for (Masking *masking = self->maskings; masking < self->maskings + self->masking_count;
         masking++) {
        mask(examples, masking->field, &self->masked);
        predictions_reset(&self->masked_predictions, self->model);
        if (!self->predictor->predict(self->predictor, &self->masked, NULL,
                                      &self->masked_predictions, error))
            return false;
        logits = ctr_predictor_logits(self->predictor);
        for (size_t row = 0; row < examples->count; row++)
            masking->loss += examples->contexts[row].weight *
                             loss_of(self, logits[row], examples->labels[row * labels]);
    }
    return true;
}

static int compare_slices(const void *one, const void *other)
{
    const Slicing *a = one, *b = other;
    return a->examples != b->examples ? (a->examples < b->examples) - (a->examples > b->examples)
                                      : (a->key > b->key) - (a->key < b->key);
}

static json_t *describe_slices(CtrEvaluator *self)
{
    json_t *slices = json_array();
    qsort(self->slices, self->slice_count, sizeof(Slicing), compare_slices);
    for (Slicing *slice = self->slices; slice <= self->slices + MOST_SLICES && slice->examples;
         slice++) {
        const char *known = slice == self->slices + MOST_SLICES
                                ? "(others)"
                                : key_names_find(&self->key_names, slice->key);
        char *hashed = string_format("#%016" PRIx64, slice->key);
        json_t *entry =
            json_pack("{so so}", "value",
                      known || slice->key ? json_text(known ? known : hashed) : json_null(),
                      "examples", json_count(slice->examples));
        json_object_update_new(entry, tally_finish(&slice->tally, is_target(self, 0), NULL));
        json_array_append_new(slices, entry);
        free(hashed);
    }
    return slices;
}

static int compare_maskings(const void *one, const void *other)
{
    const Masking *a = one, *b = other;
    return a->loss != b->loss ? (a->loss < b->loss) - (a->loss > b->loss)
                              : (a->field > b->field) - (a->field < b->field);
}

static json_t *describe_importance(CtrEvaluator *self)
{
    const Tally *whole = &self->tallies[0];
    double loss = is_target(self, 0) ? whole->residuals.squares : whole->ranking.loss;
    double weight = is_target(self, 0) ? whole->residuals.weight : whole->ranking.weight;
    json_t *fields = json_array();
    qsort(self->maskings, self->masking_count, sizeof(Masking), compare_maskings);
    for (const Masking *at = self->maskings; at < self->maskings + self->masking_count; at++)
        json_array_append_new(fields,
                              json_pack("{so so}", "field", json_text(at->field->name),
                                        "added_loss", json_measure((at->loss - loss) / weight)));
    return fields;
}

static json_t *finish(Evaluator *base, Error *error)
{
    (void)error;
    CtrEvaluator *self = (CtrEvaluator *)base;
    const Schema *schema = &self->model->schema;
    json_t *each[MOST_LABELS], *deciles = NULL;
    for (size_t i = 0; i < schema->labels; i++) {
        each[i] = tally_finish(&self->tallies[i], is_target(self, i),
                               i == 0 && self->is_for_job ? &deciles : NULL);
        double within = grouping_finish(&self->groupings[i]);
        if ((schema->roles & ROLE_GROUP) && !is_target(self, i))
            json_object_set_new(each[i], "group_auc", json_measure(within));
    }
    json_t *result = metrics_by_label(schema, each);
    if (deciles)
        json_object_set_new(result, "deciles", deciles);
    if (self->by)
        json_object_set_new(result, "slices", describe_slices(self));
    if (self->masking_count)
        json_object_set_new(result, "importance", describe_importance(self));
    return result;
}

static void close_evaluator(Evaluator *base)
{
    CtrEvaluator *self = (CtrEvaluator *)base;
    for (size_t i = 0; i < MOST_LABELS; i++) {
        free(self->tallies[i].ranking.ranks);
        free(self->groupings[i].members);
    }
    for (size_t i = 0; i <= MOST_SLICES; i++)
        free(self->slices[i].tally.ranking.ranks);
    key_names_free(&self->key_names);
    examples_free(&self->masked);
    predictions_free(&self->masked_predictions);
    free(self->maskings);
    free(self);
}

Evaluator *ctr_evaluator_open(const EvaluatorOptions *options, Error *error)
{
    Model *model = options->model;
    const Schema *schema = &model->schema;
    const char *name = model->config->eval.by;
    const Field *by = name ? schema_find(schema, name, strlen(name)) : NULL;
    if (name && (!by || !(by->roles & ROLE_CATEGORY))) {
        error_usage(error, "eval.by: \"%s\" is not a category of [fields]", name);
        return NULL;
    }
    CtrEvaluator *self = memory_allocate(1, sizeof *self);
    self->base = (Evaluator){add, finish, close_evaluator};
    self->predictor = options->predictor;
    self->model = model;
    self->is_for_job = options->is_for_job;
    key_names_init(&self->key_names, false);
    self->by = self->key_names.observer.only = by;
    if (by) {
        options->decoding->observer = &self->key_names.observer;
        enrich_name_times(schema, self->key_names.observer.key_text, &self->key_names);
    }
    self->maskings = memory_allocate(schema->count, sizeof(Masking));
    for (const Field *field = schema->fields;
         model->config->eval.importance && field < schema->fields + schema->count; field++)
        if (field->roles & (ROLE_CATEGORY | ROLE_NUMBER))
            self->maskings[self->masking_count++].field = field;
    examples_init(&self->masked, schema);
    return &self->base;
}
