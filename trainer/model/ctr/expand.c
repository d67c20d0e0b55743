#include "trainer/model/ctr/expand.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <math.h>

enum { MOST_PRODUCTS = 1 << 16, MISSING_BUCKET = 1024 };

/* A number's other buckets follow its half-octaves. It has an id for one of those, for two knots
 * and for a frequent value. */
enum { FIRST_KNOT_BUCKET = 2048, FIRST_FREQUENT_BUCKET = 4096, MOST_NUMBER_IDS = 4 };

/* A product takes about 110 bytes, and several batches and a few thousand examples are prepared at
 * once. The budget for table.max_memory = auto is fixed, so that results do not depend on the
 * machine. */
enum { BYTES_PER_PRODUCT = 128, BATCHES_AHEAD = 8, EXAMPLES_AHEAD = 4096 };
enum { USUAL_BUDGET = 1 << 23, LEAST_BUDGET_PER_EXAMPLE = 64 };

/* Values that are each allowed could overflow once they are multiplied. */
static const float LARGEST_PRODUCT = 1e10F;

/* Buckets a number by its sign and half-octave. Zero and NaN each have a bucket of their own. */
static uint64_t bucket_key(uint64_t seed, float x)
{
    uint32_t bits = arithmetic_bits(x),
             bucket = (bits >> 23) * 2 + ((bits & 0x7fffff) > ROOT_TWO_MANTISSA);
    if (isnan(x))
        bucket = MISSING_BUCKET;
    else if (x == 0)
        bucket = 0;
    return random_at(seed, bucket);
}

static void add_id(Examples *to, uint64_t key, size_t feature, float value)
{
    uint32_t at = to->offsets[to->count + 1]++;
    to->keys[at] = key;
    to->fields[at] = (uint16_t)feature;
    to->values[at] = value;
}

/* For model.bucket_values: a value of up to 1 in size stays as it is, and a larger one grows with
 * its logarithm, so slowly that a million becomes less than 2. */
static float squash(float value)
{
    float excess = fabsf(value) - 1;
    return excess > 0 ? copysignf(1 + arithmetic_signed_log1p(excess) / 16, value) : value;
}

static void add_category(const FeatureSpec *spec, const Examples *from, size_t id, Examples *to)
{
    const Feature *feature = &spec->features[from->fields[id]];
    uint64_t key = from->keys[id];
    float value = from->values[id];
    if (feature->is_sequence && !feature->width)
        key = random_at(feature->seed, key);
    if (spec->buckets_values && value != 1) {
        add_id(to, bucket_key(key, value), from->fields[id], 1);
        value = squash(value);
    }
    add_id(to, key, from->fields[id], value);
}

static void add_number(const FeatureSpec *spec, size_t feature, float x, Examples *to)
{
    uint64_t seed = spec->features[feature].seed;
    if (spec->buckets_numbers || isnan(x))
        add_id(to, bucket_key(seed, x), feature, 1);
    const Quantiles *quantiles =
        spec->quantiles ? &spec->quantiles[feature - spec->categories] : NULL;
    if (!quantiles || !quantiles->knots.count || isnan(x))
        return;
    KnotPlace place = quantiles_place(quantiles, x);
    add_id(to, random_at(seed, FIRST_KNOT_BUCKET + place.knot), feature, 1 - place.fraction);
    if (place.fraction > 0)
        add_id(to, random_at(seed, FIRST_KNOT_BUCKET + place.knot + 1), feature, place.fraction);
    size_t frequent = quantiles_find_frequent(quantiles, x);
    if (frequent != SIZE_MAX)
        add_id(to, random_at(seed, FIRST_FREQUENT_BUCKET + frequent), feature, 1);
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
        *factor =
            (Factor){&factor->bucket, &ONE, 1, bucket_key(spec->features[feature].seed, number)};
        return;
    }
    size_t first = from->offsets[row], end = from->offsets[row + 1];
    while (first < end && from->fields[first] < feature)
        first++;
    *factor = (Factor){.keys = from->keys + first, .values = from->values + first};
    while (first + factor->count < end && from->fields[first + factor->count] == feature)
        factor->count++;
}

/* Returns the number of their products, or MOST_PRODUCTS + 1 if there are more. */
static size_t find_factors(const FeatureSpec *spec, const Examples *from, size_t row,
                           const Feature *cross, Factor *factors)
{
    size_t products = 1;
    for (size_t i = 0; i < cross->crossed_count; i++) {
        find_factor(spec, from, row, cross->crossed[i], &factors[i]);
        products = MINIMUM(products * factors[i].count, MOST_PRODUCTS + 1);
    }
    return products;
}

size_t crosses_batch_budget(const Config *config)
{
    size_t batches = MAXIMUM(EXAMPLES_AHEAD / MAXIMUM(config->train.batch_size, 1), BATCHES_AHEAD);
    size_t budget = config->table.max_memory
                        ? config->table.max_memory / BYTES_PER_PRODUCT / batches
                        : USUAL_BUDGET;
    return MAXIMUM(budget, LEAST_BUDGET_PER_EXAMPLE * config->train.batch_size);
}

static size_t count_products(const FeatureSpec *spec, const Examples *examples, size_t limit)
{
    Factor factors[MOST_CROSSED];
    size_t total = 0;
    for (size_t row = 0; row < examples->count; row++)
        for (size_t feature = spec->categories + spec->numbers; feature < spec->count; feature++) {
            size_t products = find_factors(spec, examples, row, &spec->features[feature], factors);
            total += MINIMUM(products, limit);
        }
    return total;
}

/* A quick test: a cross has at most as many products as its example has ids, to the power of its
 * factors. */
static bool surely_fits(const FeatureSpec *spec, const Examples *examples, size_t budget)
{
    size_t most_ids = 1;
    for (size_t row = 0; row < examples->count; row++)
        most_ids = MAXIMUM(most_ids, examples->offsets[row + 1] - examples->offsets[row]);
    double products = 0;
    for (size_t feature = spec->categories + spec->numbers; feature < spec->count; feature++)
        products += pow((double)most_ids, (double)spec->features[feature].crossed_count);
    return products * (double)examples->count <= (double)budget;
}

size_t crosses_find_limit(const FeatureSpec *spec, const Examples *examples, size_t budget)
{
    size_t limit = MOST_PRODUCTS;
    if (!budget || spec->count == spec->categories + spec->numbers ||
        surely_fits(spec, examples, budget))
        return limit;
    while (limit > 1 && count_products(spec, examples, limit) > budget)
        limit /= 2;
    return limit;
}

/* Returns whether it was cut off. */
static bool add_cross(const FeatureSpec *spec, const Examples *from, size_t row, size_t feature,
                      size_t limit, Examples *to)
{
    const Feature *cross = &spec->features[feature];
    Factor factors[MOST_CROSSED];
    size_t all = find_factors(spec, from, row, cross, factors), products = MINIMUM(all, limit);
    if (all > limit)
        log_once("warning: the cross %s is cut off at %zu products to an example%s", cross->name,
                 limit, limit < MOST_PRODUCTS ? ", to stay within table.max_memory" : "");
    examples_reserve(to, 1, to->offsets[to->count + 1] - to->offsets[to->count] + products);
    for (size_t product = 0; product < products; product++) {
        uint64_t key = cross->seed;
        float value = 1;
        for (size_t i = 0, rest = product; i < cross->crossed_count; rest /= factors[i++].count) {
            key = random_at(key, factors[i].keys[rest % factors[i].count]);
            float own = factors[i].values[rest % factors[i].count];
            if (spec->buckets_values && own != 1) {
                key = bucket_key(key, own);
                own = 1;
            }
            value *= own;
        }
        if (!(fabsf(value) <= LARGEST_PRODUCT))
            value = isnan(value) ? 0 : copysignf(LARGEST_PRODUCT, value);
        add_id(to, key, feature, value);
    }
    return all > limit;
}

static bool is_in_row(const bool *varies, size_t row, size_t feature)
{
    return !varies || varies[feature] == (row > 0);
}

size_t features_expand(const FeatureSpec *spec, const Examples *from, Group group, size_t limit,
                       const bool *varies, Examples *to)
{
    if (!to->offsets)
        examples_init(to, &(Schema){0});
    size_t crosses = spec->categories + spec->numbers, cut = 0;
    for (to->count = 0; to->count < from->count; to->count++) {
        size_t row = to->count, first = from->offsets[row], end = from->offsets[row + 1];
        examples_reserve(to, 1,
                         ((end - first) << spec->buckets_values) +
                             spec->numbers * (spec->quantiles ? MOST_NUMBER_IDS : 1));
        to->offsets[row + 1] = to->offsets[row];
        for (size_t id = first; id < end; id++)
            if (spec->features[from->fields[id]].group == group &&
                is_in_row(varies, row, from->fields[id]))
                add_category(spec, from, id, to);
        const float *numbers = from->numbers + row * spec->numbers;
        for (size_t feature = spec->categories; feature < crosses; feature++)
            if (spec->features[feature].group == group && is_in_row(varies, row, feature))
                add_number(spec, feature, numbers[feature - spec->categories], to);
        for (size_t feature = crosses; group == GROUP_WIDE && feature < spec->count; feature++)
            if (is_in_row(varies, row, feature))
                cut += add_cross(spec, from, row, feature, limit, to);
    }
    return cut;
}
