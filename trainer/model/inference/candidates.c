#include "trainer/model/inference/candidates.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

/* A batch ends once it has this many candidates or ids, which bounds the memory that it takes. */
enum { BATCH_ROWS = 1024, BATCH_IDS = 1 << 15 };

struct CandidateScorer {
    const Model *model;
    const FeaturePlan *plan; /* or NULL */
    Predictor *predictor;
    Enricher enricher;
    uint16_t *category_fields, *number_fields; /* the Field.index of each category and number */

    bool *varies, *is_carried; /* by Field.index */
    bool *feature_varies;      /* by feature */
    ColumnRange *varying_columns;
    BagSlot *slots;
    SharedContext shared;

    Examples context; /* with its looked-up and computed values */
    Examples carried; /* the part of the context that each merged record starts from */
    Examples merged, batch;
    bool *is_replaced; /* for rank_request_merge */
    Features features;
};

CandidateScorer *candidates_open(const Model *model, Predictor *predictor)
{
    const Schema *schema = &model->schema;
    const FeaturePlan *plan = model->store ? model->store->plan : NULL;
    size_t categories = plan ? plan->category_count : schema->categories;
    CandidateScorer *self = memory_allocate(1, sizeof *self);
    self->model = model;
    self->plan = plan;
    self->predictor = predictor;
    self->enricher.store = model->store;
    self->category_fields = memory_allocate(categories, sizeof(uint16_t));
    self->number_fields = memory_allocate(schema->numbers, sizeof(uint16_t));
    self->varies = memory_allocate(schema->named_count, sizeof(bool));
    self->is_carried = memory_allocate(schema->named_count, sizeof(bool));
    self->feature_varies = memory_allocate(model->spec.count, sizeof(bool));
    self->varying_columns =
        memory_allocate(model->spec.count + schema->numbers, sizeof(ColumnRange));
    self->slots = memory_allocate(model->spec.count, sizeof(BagSlot));
    self->is_replaced = memory_allocate(categories, sizeof(bool));
    examples_init(&self->context, schema);
    examples_init(&self->carried, schema);
    examples_init(&self->merged, schema);
    examples_init(&self->batch, schema);
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (field->roles & ROLE_CATEGORY)
            self->category_fields[field->category] = field->index;
        else if (plan && plan->categories[field->index] != NO_CATEGORY)
            self->category_fields[plan->categories[field->index]] = field->index;
        for (size_t i = 0; i < field->width; i++)
            self->number_fields[field->number + i] = field->index;
    }
    return self;
}

void candidates_close(CandidateScorer *self)
{
    if (!self)
        return;
    enricher_free(&self->enricher);
    free(self->category_fields);
    free(self->number_fields);
    free(self->varies);
    free(self->is_carried);
    free(self->feature_varies);
    free(self->varying_columns);
    free(self->slots);
    free(self->is_replaced);
    examples_free(&self->context);
    examples_free(&self->carried);
    examples_free(&self->merged);
    examples_free(&self->batch);
    features_free(self->predictor->collator, &self->features);
    free(self);
}

/* Adding the context's share first changes the order of a sum, and so its last bits. A target's
 * scale would magnify that difference, and so would the large sums that a factorization machine
 * subtracts. Those models score whole merged records. */
static bool can_share_context(const Model *model)
{
    return model_has_sparse_features(model) && !model->schema.targets && !model->spec.needs.squares;
}

/* In the order in which enrich.c adds them: side tables, hours and weekdays, and then the rest. */
static void mark_derived_fields(CandidateScorer *self)
{
    const FeaturePlan *plan = self->plan;
    bool *varies = self->varies, time_varies = false;
    for (size_t i = 0; i < plan->schema->count; i++)
        time_varies |= varies[i] && (plan->schema->fields[i].roles & ROLE_TIME);
    for (size_t i = 0; i < plan->lookup_count; i++) {
        const PlannedLookup *lookup = &plan->lookups[i];
        for (size_t j = 0; j < self->model->store->tables[i]->column_count; j++)
            if (lookup->fields[j])
                varies[lookup->fields[j]->index] |= varies[lookup->key->index];
    }
    const PlannedFeature *end = plan->features + plan->feature_count;
    for (const PlannedFeature *feature = plan->features; feature < end; feature++)
        varies[feature->field->index] |= time_varies;
    for (const PlannedFeature *feature = plan->features; feature < end; feature++)
        for (size_t i = 0; i < feature->key_count; i++)
            varies[feature->field->index] |= varies[self->category_fields[feature->keys[i]]];
}

static uint16_t field_of_feature(const CandidateScorer *self, size_t feature)
{
    size_t categories = self->model->spec.categories;
    return feature < categories ? self->category_fields[feature]
                                : self->number_fields[feature - categories];
}

/* Attention weighs a sequence's ids anew for each candidate, so such a sequence always varies. */
static void mark_model_features(CandidateScorer *self)
{
    const FeatureSpec *spec = &self->model->spec;
    memcpy(self->is_carried, self->varies, self->model->schema.named_count);
    for (size_t i = 0; i < spec->count; i++) {
        const Feature *feature = &spec->features[i];
        bool varies = !feature->crossed_count && self->varies[field_of_feature(self, i)];
        for (size_t j = 0; j < feature->crossed_count; j++)
            varies |= self->feature_varies[feature->crossed[j]];
        for (size_t j = 0; varies && j < feature->crossed_count; j++)
            self->is_carried[field_of_feature(self, feature->crossed[j])] = true;
        self->feature_varies[i] = varies;
    }
    for (size_t i = 0; i < spec->attended_count; i++) {
        self->feature_varies[spec->attended[i]] = true;
        self->is_carried[field_of_feature(self, spec->attended[i])] = true;
    }
}

static void carry_keys(CandidateScorer *self)
{
    const FeaturePlan *plan = self->plan;
    bool *is_carried = self->is_carried;
    for (size_t i = 0; i < plan->feature_count; i++) {
        const PlannedFeature *feature = &plan->features[i];
        for (size_t j = 0; j < feature->key_count; j++)
            is_carried[self->category_fields[feature->keys[j]]] |=
                is_carried[feature->field->index];
    }
    for (size_t i = plan->lookup_count; i-- > 0;) {
        const PlannedLookup *lookup = &plan->lookups[i];
        for (size_t j = 0; j < self->model->store->tables[i]->column_count; j++)
            if (lookup->fields[j])
                is_carried[lookup->key->index] |= is_carried[lookup->fields[j]->index];
    }
}

static void add_varying_columns(CandidateScorer *self, size_t first, size_t count)
{
    VaryingColumns *columns = &self->shared.input;
    ColumnRange *end = self->varying_columns + columns->count;
    if (columns->count && end[-1].first + end[-1].count == first)
        end[-1].count += count;
    else
        self->varying_columns[columns->count++] = (ColumnRange){first, count};
    columns->columns += count;
}

static void find_what_varies(CandidateScorer *self, const RankRequest *request)
{
    const FeatureSpec *spec = &self->model->spec;
    memcpy(self->varies, request->is_named, self->model->schema.named_count);
    if (self->plan)
        mark_derived_fields(self);
    mark_model_features(self);
    if (self->plan)
        carry_keys(self);
    if (!can_share_context(self->model))
        memset(self->is_carried, true, self->model->schema.named_count);
    self->shared =
        (SharedContext){self->feature_varies, {.ranges = self->varying_columns}, self->slots};
    for (size_t i = 0; i < spec->count; i++) {
        const Feature *feature = &spec->features[i];
        self->slots[i] = (BagSlot){0};
        if (!self->feature_varies[i] || !feature->width)
            continue;
        self->slots[i] = (BagSlot){(uint32_t)self->shared.input.columns,
                                   (uint32_t)spec->row_layouts[feature->group].dim};
        add_varying_columns(self, feature->column, feature->width);
    }
    for (size_t i = 0; i < spec->numbers; i++)
        if (self->varies[self->number_fields[i]])
            add_varying_columns(self, spec->deep_columns + i, 1);
}

static void prepare_context(CandidateScorer *self, const Examples *written)
{
    Examples *context = &self->context, *carried = &self->carried;
    context->count = carried->count = 0;
    self->enricher.wanted = NULL;
    if (self->plan)
        enrich(&self->enricher, written, 0, 1, context);
    else
        examples_append(context, written, 0, 1);
    self->enricher.wanted = self->is_carried;

    examples_append(carried, written, 0, 1);
    for (size_t i = 0; i < carried->number_width; i++)
        if (!self->varies[self->number_fields[i]])
            carried->numbers[i] = context->numbers[i];
    uint32_t kept = 0;
    for (size_t id = 0; id < examples_id_count(written); id++) {
        carried->keys[kept] = written->keys[id];
        carried->fields[kept] = written->fields[id];
        carried->values[kept] = written->values[id];
        kept += self->is_carried[self->category_fields[written->fields[id]]];
    }
    carried->offsets[1] = kept;
}

/* Takes candidates from `first` on, and returns where the next batch starts. */
static size_t fill_batch(CandidateScorer *self, const RankRequest *request, size_t first)
{
    Examples *merged = self->plan ? &self->merged : &self->batch;
    self->batch.count = self->merged.count = 0;
    if (self->features.context)
        examples_append(&self->batch, &self->context, 0, 1);
    size_t end = first, most_ids = examples_id_count(merged) + BATCH_IDS;
    while (end < MINIMUM(request->count, first + BATCH_ROWS) &&
           examples_id_count(merged) < most_ids)
        rank_request_merge(request, end++, &self->carried, self->is_replaced, merged);
    if (self->plan)
        enrich(&self->enricher, merged, 0, merged->count, &self->batch);
    return end;
}

static bool score_batch(CandidateScorer *self, Predictions *predictions, Error *error)
{
    Predictor *predictor = self->predictor;
    size_t first = predictions->count, width = predictions->width;
    if (!self->features.context)
        return predictor->predict(predictor, &self->batch, NULL, predictions, error);
    features_collate(predictor->collator, &self->batch, &self->features);
    if (!predictor->predict(predictor, &self->batch, &self->features, predictions, error))
        return false;
    float *of_context = predictions->probabilities + first * width;
    predictions->count--;
    memmove(of_context, of_context + width, (predictions->count - first) * width * sizeof(float));
    return true;
}

bool candidates_score(CandidateScorer *self, const RankRequest *request, Predictions *predictions,
                      Error *error)
{
    const Examples *context = &request->context_block.examples;
    size_t repeated = examples_id_count(context) * request->count;
    if (repeated > MOST_REPEATED_IDS)
        return error_usage(error,
                           "the context's %zu ids times %zu candidates are more than %d; send "
                           "fewer candidates in each request",
                           examples_id_count(context), request->count, MOST_REPEATED_IDS);
    find_what_varies(self, request);
    prepare_context(self, context);
    self->features.context = can_share_context(self->model) ? &self->shared : NULL;
    for (size_t first = 0; first < request->count;) {
        first = fill_batch(self, request, first);
        if (!score_batch(self, predictions, error))
            return false;
    }
    return true;
}
