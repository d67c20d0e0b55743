#include "trainer/model/embedding/sparse_ids.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A hash set with up to this many slots lies on the stack, and has 16-bit slots, so that more of it
 * stays in the cache. */
enum { SMALL_SET = 1 << 15 };

/* The slots of a hash set for this many keys: a power of two. */
static size_t set_size(size_t keys)
{
    size_t size = 64;
    while (size < 3 * keys)
        size *= 2;
    return size;
}

/* Each key is stored as if it were new, and an empty slot of the set reads as that new entry. So
 * only a collision takes a branch. `is_small` is a constant wherever this is inlined. */
static inline size_t number_keys(const uint64_t *keys, size_t count, void *set, bool is_small,
                                 uint64_t *distinct, uint32_t *indices)
{
    uint16_t *small = set;
    uint32_t *large = set;
    size_t size = set_size(count), found = 0;
    memset(set, 0xff, size * (is_small ? sizeof *small : sizeof *large));
    for (size_t i = 0; i < count; i++) {
        uint64_t key = distinct[found] = keys[i];
        size_t slot = key & (size - 1), index;
        for (;; slot = (slot + 1) & (size - 1)) {
            size_t stored = is_small ? small[slot] : large[slot];
            index = MINIMUM(stored, found);
            if (distinct[index] == key)
                break;
        }
        if (is_small)
            small[slot] = (uint16_t)index;
        else
            large[slot] = (uint32_t)index;
        indices[i] = (uint32_t)index;
        found += index == found;
    }
    return found;
}

/* Numbers the keys in order of first sight, and returns how many are distinct. */
static size_t find_distinct(const uint64_t *keys, size_t count, uint32_t *large_set,
                            uint64_t *distinct, uint32_t *indices)
{
    if (set_size(count) > SMALL_SET)
        return number_keys(keys, count, large_set, false, distinct, indices);
    uint16_t small_set[SMALL_SET];
    return number_keys(keys, count, small_set, true, distinct, indices);
}

/* Padding costs a GPU almost nothing, so there are few buckets. */
static size_t padded(const Collator *collator, size_t count)
{
    return collator->uses_buckets ? bucket_size(count, 4, 64) : count;
}

/* Takes room for `room` elements, and copies `count` into it. */
static void *append_copy(Features *features, const void *from, size_t count, size_t room,
                         size_t size)
{
    return memcpy(features_append(features, room, size), from, count * size);
}

/* Lists the ids again, grouped by their key, with a counting sort. */
static void group_uses(Features *features, Ids *ids)
{
    Bags *bags = &ids->bags;
    uint32_t *starts = features_append(features, ids->padded_distinct + 2, sizeof(uint32_t));
    uint32_t *uses = features_append(features, ids->padded_ids, sizeof(uint32_t));
    uint32_t *rows = features_append(features, ids->padded_ids, sizeof(uint32_t));
    memset(starts, 0, (ids->padded_distinct + 2) * sizeof *starts);
    for (size_t id = 0; id < bags->ids; id++)
        starts[bags->indices[id] + 2]++;
    for (size_t i = 2; i < ids->padded_distinct + 2; i++)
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

/* Sorts the distinct keys by the rank that owns them, with a counting sort. */
static void group_by_owner(uint32_t owners, Ids *ids, uint32_t *indices, const uint64_t *keys)
{
    size_t distinct = ids->bags.distinct;
    uint32_t *positions = ids->fresh;
    size_t *starts = ids->starts = memory_resize(ids->starts, owners + 2, sizeof *starts);
    memset(starts, 0, (owners + 2) * sizeof *starts);
    for (size_t i = 0; i < distinct; i++)
        starts[(positions[i] = partition_of_key(ids->keys[i], owners)) + 2]++;
    for (size_t owner = 2; owner < owners + 2; owner++)
        starts[owner] += starts[owner - 1];
    for (size_t i = 0; i < distinct; i++)
        positions[i] = (uint32_t)starts[positions[i] + 1]++;
    for (size_t id = 0; id < ids->bags.ids; id++)
        ids->keys[indices[id] = positions[indices[id]]] = keys[id];
}

static void count_uses(Ids *ids, const float *labels)
{
    const Bags *bags = &ids->bags;
    memset(ids->uses, 0, bags->distinct * sizeof *ids->uses);
    memset(ids->clicks, 0, bags->distinct * sizeof *ids->clicks);
    for (size_t row = 0; labels && row < bags->rows; row++)
        for (size_t id = bags->offsets[row]; id < bags->offsets[row + 1]; id++) {
            ids->uses[bags->indices[id]]++;
            ids->clicks[bags->indices[id]] += labels[row] > 0 ? MINIMUM(labels[row], 1) : 0;
        }
}

/* Divides the values of one example's averaged field by the sum of their magnitudes. */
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
    float *values = append_copy(features, from->values, count, ids->padded_ids, sizeof(float));
    float *squares =
        spec->needs.squares ? features_append(features, ids->padded_ids, sizeof(float)) : NULL;
    if (spec->averages)
        average_values(spec, from, values);
    for (size_t id = 0; squares && id < count; id++)
        squares[id] = -values[id] * values[id];
    ids->bags.values = values;
    ids->minus_squares = squares;
}

/* Before the lookup, `fresh` is scratch space here, and may have to hold a large hash set. */
static void grow(const Collator *collator, Ids *ids, size_t capacity)
{
    size_t scratch = set_size(capacity) > SMALL_SET ? set_size(capacity) : capacity;
    ids->capacity = capacity;
    ids->keys = memory_resize(ids->keys, capacity, sizeof *ids->keys);
    ids->fresh = memory_resize(ids->fresh, scratch, sizeof *ids->fresh);
    if (collator->counts) {
        ids->uses = memory_resize(ids->uses, capacity, sizeof *ids->uses);
        ids->clicks = memory_resize(ids->clicks, capacity, sizeof *ids->clicks);
    }
}

void sparse_ids_collate(const Collator *collator, const FeatureSpec *spec, const Examples *from,
                        Features *features, Ids *ids)
{
    size_t count = examples_id_count(from);
    if (count >= ids->capacity)
        grow(collator, ids, count + count / 4 + 1);
    ids->padded_ids = padded(collator, count);
    uint32_t *indices = features_append(features, ids->padded_ids, sizeof *indices);
    Bags *bags = &ids->bags;
    *bags =
        (Bags){.rows = from->count, .ids = count, .field_count = spec->count, .indices = indices};
    bags->distinct = find_distinct(from->keys, count, ids->fresh, ids->keys, indices);
    size_t room = ids->padded_distinct = padded(collator, bags->distinct);
    if (collator->owners)
        group_by_owner(collator->owners, ids, indices, from->keys);
    bags->offsets =
        append_copy(features, from->offsets, from->count + 1, from->count + 1, sizeof(uint32_t));
    bags->fields = append_copy(features, from->fields, count, ids->padded_ids, sizeof(uint16_t));
    pack_values(spec, from, features, ids);
    ids->rows = features_append(features, room, sizeof(uint32_t));
    for (size_t i = bags->distinct; i < room; i++)
        ids->rows[i] = NO_ROW;
    uint32_t *short_keys =
        collator->drops ? features_append(features, room, sizeof(uint32_t)) : NULL;
    for (size_t i = 0; short_keys && i < room; i++)
        short_keys[i] = i < bags->distinct ? (uint32_t)ids->keys[i] : 0;
    ids->short_keys = short_keys;
    if (collator->device->groups_ids)
        group_uses(features, ids);
    if (collator->counts)
        count_uses(ids, features->labels);
}

size_t sparse_ids_words(const Collator *collator, Group group, const Examples *examples)
{
    return examples->count + 3 +
           padded(collator, examples_id_count(examples)) *
               ((collator->device->groups_ids ? 8U : 5U) + (size_t)collator->drops +
                collator->spare_floats[group]);
}

void sparse_ids_collate_keys(const Collator *collator, const FeatureSpec *spec,
                             const Examples keys[GROUPS], size_t spare, Features *features)
{
    size_t words = SPARSE_PADDING_WORDS;
    for (Group group = 0; group < GROUPS; group++)
        words += sparse_ids_words(collator, group, &keys[group]);
    if (!features_reserve(collator, features, spare + words * sizeof(float)))
        return;
    features_append(features, spare, 1);
    for (Group group = 0; group < GROUPS; group++)
        if (spec->sizes[group])
            sparse_ids_collate(collator, spec, &keys[group], features, &features->groups[group]);
}
