#include "trainer/model/ctr/collate.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/text/collate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PRODUCTS = 1 << 16, SMALL_SET = 1 << 15, PADDING_WORDS = 20 * GROUPS * CACHE_LINE };

/* By sign and half-octave. Zero and a missing number each have a bucket of their own. */
static uint64_t bucket_key(const Feature *feature, float x)
{
    uint32_t bits = arithmetic_bits(x),
             bucket = (bits >> 23) * 2 + ((bits & 0x7fffff) > ROOT_TWO_MANTISSA);
    return random_at(feature->seed, isnan(x) ? 1024 : x == 0 ? 0 : bucket);
}

static void add_id(Examples *to, uint64_t key, size_t feature, float value)
{
    uint32_t at = to->offsets[to->count + 1]++;
    to->keys[at] = key;
    to->fields[at] = (uint16_t)feature;
    to->values[at] = value;
}

/* A crossed feature's ids in one example. */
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

/* Numbers the keys in order of first sight. Each is written down as if it were new, so the usual
 * path has no branch on whether it is. */
static size_t find_distinct(const uint64_t *keys, size_t count, uint64_t *distinct,
                            uint32_t *indices)
{
    uint32_t small[SMALL_SET];
    size_t size = 64, found = 0;
    while (size < 3 * count)
        size *= 2;
    uint32_t *set = memset(size <= SMALL_SET ? small : memory_resize(NULL, size, sizeof *set), 0xff,
                           size * sizeof *set);
    for (size_t i = 0; i < count; i++) {
        uint64_t key = distinct[found] = keys[i];
        size_t at = key & (size - 1);
        uint32_t index;
        while (distinct[index = MINIMUM(set[at], (uint32_t)found)] != key)
            at = (at + 1) & (size - 1);
        set[at] = indices[i] = index;
        found += index == found;
    }
    if (set != small)
        free(set);
    return found;
}

void *features_append(Features *features, size_t count, size_t size)
{
    void *room = features->staging + features->size;
    features->size += round_up(count * size, CACHE_LINE);
    return room;
}

static void *append_copy(Features *features, const void *from, size_t count, size_t size)
{
    return memcpy(features_append(features, count, size), from, count * size);
}

static void group_uses(Features *features, Bags *bags)
{
    uint32_t *starts = features_append(features, bags->distinct + 2, sizeof(uint32_t));
    uint32_t *uses = features_append(features, bags->ids, sizeof(uint32_t));
    uint32_t *rows = features_append(features, bags->ids, sizeof(uint32_t));
    memset(starts, 0, (bags->distinct + 2) * sizeof *starts);
    for (size_t id = 0; id < bags->ids; id++)
        starts[bags->indices[id] + 2]++;
    for (size_t i = 2; i < bags->distinct + 2; i++)
        starts[i] += starts[i - 1];
    for (uint32_t row = 0; row < bags->rows; row++)
        for (uint32_t id = bags->offsets[row]; id < bags->offsets[row + 1]; id++) {
            uint32_t at = starts[bags->indices[id] + 1]++;
            uses[at] = id;
            rows[at] = row;
        }
    bags->use_offsets = starts;
    bags->uses = uses;
    bags->use_rows = rows;
}

/* A counting sort of the distinct keys. `fresh` is not yet in use. */
static void group_by_owner(uint32_t owners, Ids *ids, uint32_t *indices, const uint64_t *keys)
{
    size_t distinct = ids->bags.distinct;
    uint32_t *places = ids->fresh;
    size_t *starts = ids->starts = memory_resize(ids->starts, owners + 2, sizeof *starts);
    memset(starts, 0, (owners + 2) * sizeof *starts);
    for (size_t i = 0; i < distinct; i++)
        starts[(places[i] = partition_of_key(ids->keys[i], owners)) + 2]++;
    for (size_t owner = 2; owner < owners + 2; owner++)
        starts[owner] += starts[owner - 1];
    for (size_t i = 0; i < distinct; i++)
        places[i] = (uint32_t)starts[places[i] + 1]++;
    for (size_t id = 0; id < ids->bags.ids; id++)
        ids->keys[indices[id] = places[indices[id]]] = keys[id];
}

static void count_uses(Ids *ids, const float *labels)
{
    const Bags *bags = &ids->bags;
    memset(ids->uses = memory_resize(ids->uses, ids->capacity, sizeof *ids->uses), 0,
           bags->distinct * sizeof *ids->uses);
    memset(ids->clicks = memory_resize(ids->clicks, ids->capacity, sizeof *ids->clicks), 0,
           bags->distinct * sizeof *ids->clicks);
    for (size_t row = 0; labels && row < bags->rows; row++)
        for (size_t id = bags->offsets[row]; id < bags->offsets[row + 1]; id++) {
            ids->uses[bags->indices[id]]++;
            ids->clicks[bags->indices[id]] += labels[row] > 0 ? MINIMUM(labels[row], 1) : 0;
        }
}

/* By the sum of their magnitudes, among the ids of one example and field. */
static void average_values(const FeatureSpec *spec, const Examples *from, float *values)
{
    for (size_t row = 0; row < from->count; row++)
        for (size_t first = from->offsets[row], end = first; first < from->offsets[row + 1];
             first = end) {
            float sum = 0;
            for (; end < from->offsets[row + 1] && from->fields[end] == from->fields[first]; end++)
                sum += fabsf(values[end]);
            for (size_t id = first;
                 spec->features[from->fields[first]].is_averaged && sum > 0 && id < end; id++)
                values[id] /= sum;
        }
}

static void pack_values(const FeatureSpec *spec, const Examples *from, Features *features, Ids *ids)
{
    size_t count = examples_id_count(from);
    float *values = append_copy(features, from->values, count, sizeof(float));
    float *squares = spec->needs.squares ? features_append(features, count, sizeof(float)) : NULL;
    if (spec->averages)
        average_values(spec, from, values);
    for (size_t id = 0; squares && id < count; id++)
        squares[id] = -values[id] * values[id];
    ids->bags.values = values;
    ids->minus_squares = squares;
}

static void pack_ids(const Collator *collator, const Examples *from, Features *features, Ids *ids)
{
    size_t count = examples_id_count(from);
    if (count >= ids->capacity) {
        ids->capacity = count + count / 4 + 1;
        ids->keys = memory_resize(ids->keys, ids->capacity, sizeof *ids->keys);
        ids->fresh = memory_resize(ids->fresh, ids->capacity, sizeof *ids->fresh);
    }
    uint32_t *indices = features_append(features, count, sizeof *indices);
    Bags *bags = &ids->bags;
    *bags = (Bags){.rows = from->count,
                   .ids = count,
                   .field_count = collator->spec->count,
                   .indices = indices};
    bags->distinct = find_distinct(from->keys, count, ids->keys, indices);
    if (collator->owners)
        group_by_owner(collator->owners, ids, indices, from->keys);
    bags->offsets = append_copy(features, from->offsets, from->count + 1, sizeof(uint32_t));
    bags->fields = append_copy(features, from->fields, count, sizeof(uint16_t));
    pack_values(collator->spec, from, features, ids);
    ids->rows = features_append(features, bags->distinct, sizeof(uint32_t));
    uint32_t *short_keys =
        collator->drops ? features_append(features, bags->distinct, sizeof(uint32_t)) : NULL;
    for (size_t i = 0; short_keys && i < bags->distinct; i++)
        short_keys[i] = (uint32_t)ids->keys[i];
    ids->short_keys = short_keys;
    if (collator->device->groups_ids)
        group_uses(features, bags);
    if (collator->counts)
        count_uses(ids, features->labels);
}

bool features_reserve(const Collator *collator, Features *features, size_t bytes)
{
    Device *device = collator->device;
    features->size = 0;
    if (bytes <= features->capacity)
        return true;
    if (features->staging)
        device->release_pinned(device, features->staging);
    features->staging = device->allocate_pinned(device, bytes + bytes / 8, &features->error);
    features->capacity = features->staging ? bytes + bytes / 8 : 0;
    return features->staging;
}

/* The middle one of three, so that a stray time does not count. */
static int64_t typical_time(const Examples *examples)
{
    if (!examples->count)
        return NO_TIME;
    int64_t a = examples->contexts[0].time, b = examples->contexts[examples->count / 2].time;
    int64_t c = examples->contexts[examples->count - 1].time;
    return MAXIMUM(MINIMUM(a, b), MINIMUM(MAXIMUM(a, b), c));
}

static size_t words_for_ids(const Collator *collator, Group group, const Examples *examples)
{
    return examples->count + 3 +
           examples_id_count(examples) * ((collator->device->groups_ids ? 8U : 5U) +
                                          (size_t)collator->drops + collator->spare_floats[group]);
}

/* The first of them has this place in the batch of all trainers. */
static void prepare_clicks(const Collator *collator, const Examples *examples, uint64_t first_place,
                           Features *features)
{
    const FeatureSpec *spec = collator->spec;
    size_t rows = examples->count, numbers = rows * spec->numbers;
    size_t words = numbers + (2 + examples->label_width) * rows + PADDING_WORDS;
    const Examples *sources[GROUPS] = {0};
    for (Group group = 0; group < GROUPS; group++) {
        if (!spec->sizes[group])
            continue;
        if (!spec->is_plain)
            expand(spec, examples, group, &features->expanded[group]);
        sources[group] = spec->is_plain ? examples : &features->expanded[group];
        words += words_for_ids(collator, group, sources[group]);
    }
    if (!features_reserve(collator, features, words * sizeof(float)))
        return;

    features->rows = rows;
    features->time = typical_time(examples);
    float *labels = features_append(features, rows * examples->label_width, sizeof(float));
    for (size_t label = 0; label < examples->label_width; label++)
        for (size_t i = 0; i < rows; i++)
            labels[label * rows + i] = examples->labels[i * examples->label_width + label];
    features->labels = labels;
    uint32_t *row_keys = collator->drops ? features_append(features, rows, sizeof *row_keys) : NULL;
    for (size_t i = 0; row_keys && i < rows; i++)
        row_keys[i] = (uint32_t)random_mix(first_place + i);
    features->row_keys = row_keys;
    float *weights = features_append(features, rows, sizeof(float));
    for (size_t i = 0; i < rows; i++)
        weights[i] = examples->contexts[i].weight;
    features->weights = weights;
    float *squashed = features_append(features, numbers, sizeof(float));
    cpu_squash(collator->host, numbers, examples->numbers, squashed);
    features->numbers = squashed;
    for (Group group = 0; group < GROUPS; group++)
        if (sources[group])
            pack_ids(collator, sources[group], features, &features->groups[group]);
}

void features_prepare(const Collator *collator, const Examples *examples, Features *features)
{
    if (collator->text)
        packing_prepare(collator, examples, false, features);
    else
        prepare_clicks(collator, examples, (uint64_t)collator->slice.rank << 32, features);
}

void features_prepare_slice(const Collator *collator, const Examples *examples, Features *features)
{
    features->fingerprint = examples_checksum(examples);
    if (collator->text) {
        packing_prepare(collator, examples, true, features);
        return;
    }
    Examples *slice = &features->slice;
    Partition share = collator->slice;
    size_t first = examples->count * share.rank / share.size;
    if (!slice->offsets)
        examples_init(
            slice, &(Schema){.labels = examples->label_width, .numbers = examples->number_width});
    slice->count = 0;
    examples_append(slice, examples, first,
                    examples->count * (share.rank + 1) / share.size - first);
    prepare_clicks(collator, slice, first, features);
    features->time = typical_time(examples);
}

void features_prepare_keys(const Collator *collator, const Examples keys[GROUPS], size_t spare,
                           Features *features)
{
    size_t words = PADDING_WORDS;
    for (Group group = 0; group < GROUPS; group++)
        words += words_for_ids(collator, group, &keys[group]);
    if (!features_reserve(collator, features, spare + words * sizeof(float)))
        return;
    features_append(features, spare, 1);
    for (Group group = 0; group < GROUPS; group++)
        if (collator->spec->sizes[group])
            pack_ids(collator, &keys[group], features, &features->groups[group]);
}

Features *features_of_nothing(const Collator *collator, Features *features)
{
    if (!features->slice.offsets)
        examples_init(&features->slice,
                      &(Schema){.labels = 1, .numbers = (uint32_t)collator->spec->numbers});
    features_prepare(collator, &features->slice, features);
    return features;
}

bool features_are_whole(const Features *features, Error *error)
{
    if (features->staging)
        return true;
    *error = features->error;
    return error_hint(error, "Lower train.batch_size.");
}

void features_free(const Collator *collator, Features *features)
{
    if (features->staging)
        collator->device->release_pinned(collator->device, features->staging);
    examples_free(&features->slice);
    free(features->pieces);
    for (Group group = 0; group < GROUPS; group++) {
        free(features->groups[group].keys);
        free(features->groups[group].fresh);
        free(features->groups[group].uses);
        free(features->groups[group].clicks);
        free(features->groups[group].starts);
        examples_free(&features->expanded[group]);
    }
}
