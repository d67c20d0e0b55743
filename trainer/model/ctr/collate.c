#include "trainer/model/ctr/collate.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/embedding/sparse_ids.h"
#include "trainer/model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PRODUCTS = 1 << 16, MISSING_BUCKET = 1024 };

/* Buckets a number by its sign and half-octave. Zero and NaN each have a bucket of their own. */
static uint64_t bucket_key(const Feature *feature, float x)
{
    uint32_t bits = arithmetic_bits(x),
             bucket = (bits >> 23) * 2 + ((bits & 0x7fffff) > ROOT_TWO_MANTISSA);
    if (isnan(x))
        bucket = MISSING_BUCKET;
    else if (x == 0)
        bucket = 0;
    return random_at(feature->seed, bucket);
}

static void add_id(Examples *to, uint64_t key, size_t feature, float value)
{
    uint32_t at = to->offsets[to->count + 1]++;
    to->keys[at] = key;
    to->fields[at] = (uint16_t)feature;
    to->values[at] = value;
}

/* The ids that one example has for one of a cross's features. */
typedef struct Factor {
    const uint64_t *keys;
    const float *values;
    size_t count;
    uint64_t bucket;
} Factor;

static void find_factor(const FeatureSpec *spec, const Examples *from, size_t row, size_t feature,
                        Factor *factor)
{
    static const float ONE = 1;
    if (feature >= spec->categories) {
        float number = from->numbers[row * spec->numbers + feature - spec->categories];
        *factor = (Factor){&factor->bucket, &ONE, 1, bucket_key(&spec->features[feature], number)};
        return;
    }
    size_t first = from->offsets[row], end = from->offsets[row + 1];
    while (first < end && from->fields[first] < feature)
        first++;
    *factor = (Factor){.keys = from->keys + first, .values = from->values + first};
    while (first + factor->count < end && from->fields[first + factor->count] == feature)
        factor->count++;
}

static void add_cross(const FeatureSpec *spec, const Examples *from, size_t row, size_t feature,
                      Examples *to)
{
    const Feature *cross = &spec->features[feature];
    Factor factors[MOST_CROSSED];
    size_t products = 1;
    for (size_t i = 0; i < cross->crossed_count; i++) {
        find_factor(spec, from, row, cross->crossed[i], &factors[i]);
        products = MINIMUM(products * factors[i].count, MOST_PRODUCTS);
    }
    if (products == MOST_PRODUCTS)
        log_once("the cross %s is cut off at %d products to an example", cross->name,
                 MOST_PRODUCTS);
    examples_reserve(to, 1, to->offsets[to->count + 1] - to->offsets[to->count] + products);
    for (size_t product = 0; product < products; product++) {
        uint64_t key = cross->seed;
        float value = 1;
        for (size_t i = 0, rest = product; i < cross->crossed_count; rest /= factors[i++].count) {
            key = random_at(key, factors[i].keys[rest % factors[i].count]);
            value *= factors[i].values[rest % factors[i].count];
        }
        add_id(to, key, feature, value);
    }
}

/* Writes the ids of one table's features: categories, buckets of numbers, and crosses. */
static void expand(const FeatureSpec *spec, const Examples *from, Group group, Examples *to)
{
    if (!to->offsets)
        examples_init(to, &(Schema){0});
    size_t crosses = spec->categories + spec->numbers;
    for (to->count = 0; to->count < from->count; to->count++) {
        size_t row = to->count, first = from->offsets[row], end = from->offsets[row + 1];
        examples_reserve(to, 1, end - first + spec->numbers);
        to->offsets[row + 1] = to->offsets[row];
        for (size_t id = first; id < end; id++)
            if (spec->features[from->fields[id]].group == group)
                add_id(to, from->keys[id], from->fields[id], from->values[id]);
        const float *numbers = from->numbers + row * spec->numbers;
        for (size_t feature = spec->categories; feature < crosses; feature++)
            if (spec->features[feature].group == group)
                add_id(to,
                       bucket_key(&spec->features[feature], numbers[feature - spec->categories]),
                       feature, 1);
        for (size_t feature = crosses; group == GROUP_WIDE && feature < spec->count; feature++)
            add_cross(spec, from, row, feature, to);
    }
}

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
                         Features *features)
{
    const FeatureSpec *spec = &collator->model->spec;
    size_t rows = examples->count, numbers = rows * spec->numbers;
    size_t words = numbers + (2 + examples->label_width) * rows + SPARSE_PADDING_WORDS;
    const Examples *sources[GROUPS] = {0};
    for (Group group = 0; group < GROUPS; group++) {
        if (!spec->sizes[group])
            continue;
        if (!spec->is_plain)
            expand(spec, examples, group, &features->expanded[group]);
        sources[group] = spec->is_plain ? examples : &features->expanded[group];
        words += sparse_ids_words(collator, group, sources[group]);
    }
    if (!features_reserve(collator, features, words * sizeof(float)))
        return;

    features->rows = rows;
    features->is_bucketed =
        collator->uses_buckets && rows == collator->model->config->train.batch_size;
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
}

void ctr_collate(const Collator *collator, const Examples *examples, bool is_global,
                 Features *features)
{
    if (!is_global) {
        collate_rows(collator, examples, (uint64_t)collator->slice.rank << 32, features);
        return;
    }
    size_t first = features_take_slice(collator, examples, features);
    collate_rows(collator, &features->slice, first, features);
    features->time = typical_time(examples);
}
