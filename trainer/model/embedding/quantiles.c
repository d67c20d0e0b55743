#include "trainer/model/embedding/quantiles.h"

#include "pipeline/base/memory.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* A frequent value has at least so many repeats in the sample. If too many have, it needs more. */
enum { FEWEST_REPEATS = 5, MOST_FREQUENT = 256 };

static int compare_floats(const void *one, const void *other)
{
    float a = *(const float *)one, b = *(const float *)other;
    return (a > b) - (a < b);
}

static size_t count_repeats(const float *sorted, size_t first, size_t count)
{
    size_t end = first + 1;
    while (end < count && sorted[end] == sorted[first])
        end++;
    return end - first;
}

/* A value counts for no more than one knot's share of the sample, so that a number that is mostly
 * zero still has knots among its other values. */
static SortedValues find_knots(const float *sorted, size_t count, size_t most)
{
    double share = (double)count / (double)(most - 1);
    for (int round = 0; round < 32; round++) {
        double total = 0;
        for (size_t i = 0, repeats; i < count; i += repeats)
            total += fmin((double)(repeats = count_repeats(sorted, i, count)), share);
        share = total / (double)(most - 1);
    }
    SortedValues knots = {memory_allocate(most, sizeof(float)), 0};
    double passed = 0;
    for (size_t i = 0, repeats; i < count; i += repeats) {
        repeats = count_repeats(sorted, i, count);
        passed += (double)repeats;
        if (i == 0 || i + repeats == count || (passed >= share && knots.count + 1 < most)) {
            knots.values[knots.count++] = sorted[i];
            passed = 0;
        }
    }
    return knots;
}

/* Returns how many values have so many repeats, and writes the first MOST_FREQUENT of them. */
static size_t list_repeated(const float *sorted, size_t count, size_t fewest, float *values)
{
    size_t found = 0;
    for (size_t i = 0, repeats; i < count; i += repeats) {
        repeats = count_repeats(sorted, i, count);
        if (repeats >= fewest && found++ < MOST_FREQUENT)
            values[found - 1] = sorted[i];
    }
    return found;
}

static SortedValues find_frequent(const float *sorted, size_t count)
{
    SortedValues frequent = {memory_allocate(MOST_FREQUENT, sizeof(float)), SIZE_MAX};
    for (size_t fewest = FEWEST_REPEATS; frequent.count > MOST_FREQUENT; fewest += 1 + fewest / 4)
        frequent.count = list_repeated(sorted, count, fewest, frequent.values);
    return frequent;
}

void quantiles_learn(Quantiles *quantiles, float *sample, size_t count, size_t most)
{
    qsort(sample, count, sizeof *sample, compare_floats);
    *quantiles = (Quantiles){find_knots(sample, count, most), find_frequent(sample, count), true};
}

void quantiles_free(Quantiles *quantiles)
{
    free(quantiles->knots.values);
    free(quantiles->frequent.values);
    *quantiles = (Quantiles){0};
}

/* The index of the last value that is not above x, or 0. */
static size_t find_floor(SortedValues sorted, float x)
{
    size_t first = 0;
    for (size_t count = sorted.count; count > 1; count -= count / 2)
        first += sorted.values[first + count / 2] <= x ? count / 2 : 0;
    return first;
}

KnotPlace quantiles_place(const Quantiles *quantiles, float value)
{
    size_t knot = find_floor(quantiles->knots, value);
    const float *at = quantiles->knots.values + knot;
    if (value <= at[0] || knot + 1 == quantiles->knots.count)
        return (KnotPlace){knot, 0};
    return (KnotPlace){knot, (float)(((double)value - at[0]) / ((double)at[1] - at[0]))};
}

size_t quantiles_find_frequent(const Quantiles *quantiles, float value)
{
    size_t index = find_floor(quantiles->frequent, value);
    return quantiles->frequent.count && quantiles->frequent.values[index] == value ? index
                                                                                   : SIZE_MAX;
}

static json_t *save_values(SortedValues sorted)
{
    json_t *list = json_array();
    for (size_t i = 0; i < sorted.count; i++)
        json_array_append_new(list, json_real(sorted.values[i]));
    return list;
}

json_t *quantiles_save(const Quantiles *quantiles)
{
    return json_pack("{so so}", "knots", save_values(quantiles->knots), "frequent",
                     save_values(quantiles->frequent));
}

static bool load_values(SortedValues *sorted, const json_t *list)
{
    *sorted = (SortedValues){memory_allocate(json_array_size(list), sizeof(float)),
                             json_array_size(list)};
    for (size_t i = 0; i < sorted->count; i++) {
        const json_t *value = json_array_get(list, i);
        sorted->values[i] = (float)fmax(-FLT_MAX, fmin(json_number_value(value), FLT_MAX));
        if (!json_is_number(value) || (i && sorted->values[i] <= sorted->values[i - 1]))
            return false;
    }
    return json_is_array(list);
}

bool quantiles_load(Quantiles *quantiles, const json_t *saved)
{
    quantiles->is_learned = true;
    return load_values(&quantiles->knots, json_object_get(saved, "knots")) &&
           load_values(&quantiles->frequent, json_object_get(saved, "frequent"));
}
