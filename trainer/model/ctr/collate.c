#include "trainer/model/ctr/collate.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/ctr/expand.h"
#include "trainer/model/ctr/sequence_ids.h"
#include "trainer/model/embedding/sparse_ids.h"
#include "trainer/model/model.h"

#include <stdlib.h>
#include <string.h>

/* The median time of the first, middle and last examples, so that one wrong time has no effect. */
static int64_t typical_time(const Examples *examples)
{
    if (!examples->count)
        return NO_TIME;
    int64_t a = examples->contexts[0].time, b = examples->contexts[examples->count / 2].time;
    int64_t c = examples->contexts[examples->count - 1].time;
    return MAXIMUM(MINIMUM(a, b), MINIMUM(MAXIMUM(a, b), c));
}

/* `first_row` is the position of the first example in the batch of all trainers. */
static void collate_rows(const Collator *collator, const Examples *examples, uint64_t first_row,
                         size_t cross_limit, Features *features)
{
    const FeatureSpec *spec = &collator->model->spec;
    size_t rows = examples->count, numbers = rows * spec->numbers;
    size_t words = numbers + (2 + examples->label_width) * rows + SPARSE_PADDING_WORDS;
    const Examples *sources[GROUPS] = {0};
    const bool *varies = features->context ? features->context->varies : NULL;
    bool is_plain = spec->is_plain && !varies;
    features->cut_crosses = 0;
    for (Group group = 0; group < GROUPS; group++) {
        if (!spec->sizes[group])
            continue;
        if (!is_plain)
            features->cut_crosses += features_expand(spec, examples, group, cross_limit, varies,
                                                     &features->expanded[group]);
        sources[group] = is_plain ? examples : &features->expanded[group];
        words += sparse_ids_words(collator, group, sources[group]);
    }
    words += sequence_ids_words(spec, sources);
    if (!features_reserve(collator, features, words * sizeof(float)))
        return;

    features->rows = rows;
    features->is_bucketed = collator->uses_buckets && !spec->attended_count &&
                            rows == collator->model->config->train.batch_size;
    features->time = typical_time(examples);
    float *labels = features_append(features, rows * examples->label_width, sizeof(float));
    for (size_t label = 0; label < examples->label_width; label++)
        for (size_t i = 0; i < rows; i++)
            labels[label * rows + i] = examples->labels[i * examples->label_width + label];
    features->labels = labels;
    uint32_t *row_keys = collator->drops ? features_append(features, rows, sizeof *row_keys) : NULL;
    for (size_t i = 0; row_keys && i < rows; i++)
        row_keys[i] = (uint32_t)random_mix(first_row + i);
    features->row_keys = row_keys;
    float *weights = features_append(features, rows, sizeof(float));
    double total = 0;
    for (size_t i = 0; i < rows; i++)
        total += weights[i] = examples->contexts[i].weight;
    features->weights = weights;
    features->weight = total;
    float *logarithms = features_append(features, numbers, sizeof(float));
    cpu_signed_log1p(collator->host, numbers, examples->numbers, logarithms);
    features->numbers = logarithms;
    for (Group group = 0; group < GROUPS; group++)
        if (sources[group])
            sparse_ids_collate(collator, spec, sources[group], features, &features->groups[group]);
    sequence_ids_collate(collator, spec, features);
}

void ctr_collate(const Collator *collator, const Examples *examples, bool is_global,
                 Features *features)
{
    const Model *model = collator->model;
    size_t budget = collator->is_scoring ? 0 : crosses_batch_budget(model->config);
    size_t cross_limit = crosses_find_limit(&model->spec, examples, budget);
    if (!is_global) {
        collate_rows(collator, examples, (uint64_t)collator->slice.rank << 32, cross_limit,
                     features);
        return;
    }
    size_t first = features_take_slice(collator, examples, features);
    collate_rows(collator, &features->slice, first, cross_limit, features);
    features->time = typical_time(examples);
}
