#include "trainer/tasks/text/tag_metrics.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/text/tag_decode.h"
#include "trainer/tasks/class_metrics.h"

#include <stdlib.h>

typedef struct TagEvaluator {
    Evaluator base;
    const TagPredictor *predictor;
    double words, correct_words;

    /* The model's types, and then those that only the data have. */
    Strings types;
    Vocabulary type_numbers;
    ClassCounts *counts;
    size_t count_capacity;

    /* The measured words of one record. */
    IobTag *actual, *predicted;
    size_t actual_capacity, predicted_capacity;
    Bytes padded;
} TagEvaluator;

/* Past twice the most tags that a model can have, all new types are counted as one. */
static ClassCounts *counts_of(TagEvaluator *self, Slice type)
{
    Bytes *name = &self->padded;
    name->size = 0;
    bytes_append(name, type.text, type.size);
    if (self->types.count >= 2 * (size_t)MOST_TAGS &&
        vocabulary_find(&self->type_numbers, (Slice){name->data, name->size}) == NO_TOKEN) {
        name->size = 0;
        bytes_print(name, "(other types)");
    }
    uint32_t *number = vocabulary_add(&self->type_numbers, (Slice){name->data, name->size});
    if (*number == NO_TOKEN) {
        *number = (uint32_t)self->types.count;
        strings_add(&self->types, name->data);
        ARRAY_RESERVE(self->counts, self->count_capacity, self->types.count);
        self->counts[*number] = (ClassCounts){0};
    }
    return &self->counts[*number];
}

static void count_entities(TagEvaluator *self, size_t words, double weight)
{
    IobEntity actual, predicted;
    for (size_t from = 0; iob_find_entity(self->actual, words, from, &actual);
         from = actual.last + 1)
        counts_of(self, self->actual[actual.first].type)->actual += weight;

    bool has_actual = iob_find_entity(self->actual, words, 0, &actual);
    for (size_t from = 0; iob_find_entity(self->predicted, words, from, &predicted);
         from = predicted.last + 1) {
        while (has_actual && actual.first < predicted.first)
            has_actual = iob_find_entity(self->actual, words, actual.last + 1, &actual);
        IobTag tag = self->predicted[predicted.first];
        ClassCounts *counts = counts_of(self, tag.type);
        counts->predicted += weight;
        if (has_actual && actual.first == predicted.first && actual.last == predicted.last &&
            iob_same_type(tag, self->actual[actual.first]))
            counts->correct += weight;
    }
}

static void add_record(TagEvaluator *self, size_t record, double weight)
{
    const TagPredictor *predictor = self->predictor;
    size_t first = predictor->firsts[record], end = predictor->firsts[record + 1], count = 0;
    ARRAY_RESERVE(self->actual, self->actual_capacity, end - first);
    ARRAY_RESERVE(self->predicted, self->predicted_capacity, end - first);
    for (size_t i = first; i < end; i++) {
        const PredictedWord *word = &predictor->words[i];
        if (!word->actual.tag.position)
            continue;
        self->actual[count] = word->actual.tag;
        self->predicted[count++] = predictor->tags[i];
        self->words += weight;
        self->correct_words += word->class == word->actual.class ? weight : 0;
    }
    count_entities(self, count, weight);
}

static bool add_records(Evaluator *base, const Examples *records, const Predictions *predictions,
                        Error *error)
{
    (void)predictions, (void)error;
    for (size_t i = 0; i < records->count; i++)
        add_record((TagEvaluator *)base, i, records->contexts[i].weight);
    return true;
}

static json_t *measure(Evaluator *base, Error *error)
{
    (void)error;
    const TagEvaluator *self = (TagEvaluator *)base;
    double entities = 0;
    for (size_t i = 0; i < self->types.count; i++)
        entities += self->counts[i].actual;
    if (entities == 0 && self->predictor->base.base.position)
        log_once("warning: the data that were evaluated have no entities, so F1 is 0");

    json_t *by_class = json_object();
    class_metrics_add(by_class, &self->types, self->counts);
    json_t *result = json_pack(
        "{so so sO sO sO}", "loss", json_measure(text_predictor_loss(&self->predictor->base)),
        "accuracy", json_measure(self->correct_words / self->words), "precision",
        json_object_get(by_class, "micro_precision"), "recall",
        json_object_get(by_class, "micro_recall"), "f1", json_object_get(by_class, "micro_f1"));
    json_object_update_new(result, by_class);
    return result;
}

static void close_evaluator(Evaluator *base)
{
    TagEvaluator *self = (TagEvaluator *)base;
    strings_free(&self->types);
    vocabulary_free(&self->type_numbers);
    free(self->counts);
    free(self->actual);
    free(self->predicted);
    bytes_free(&self->padded);
    free(self);
}

Evaluator *tag_open_evaluator(const EvaluatorOptions *options, Error *error)
{
    (void)error;
    TagEvaluator *self = memory_allocate(1, sizeof *self);
    self->base = (Evaluator){add_records, measure, close_evaluator};
    const TagPredictor *predictor = self->predictor = (const TagPredictor *)options->predictor;
    for (size_t i = 0; i < predictor->base.codec.labels.count; i++)
        if (predictor->class_tags[i].position != IOB_OUTSIDE)
            counts_of(self, predictor->class_tags[i].type);
    return &self->base;
}
