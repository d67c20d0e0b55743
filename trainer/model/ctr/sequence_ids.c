#include "trainer/model/ctr/sequence_ids.h"

#include "pipeline/base/memory.h"

enum { ARRAYS = 6, LINE_WORDS = CACHE_LINE / sizeof(uint32_t) };

static size_t count_ids(const uint16_t *fields, size_t ids, uint16_t feature)
{
    size_t count = 0;
    for (size_t id = 0; id < ids; id++)
        count += fields[id] == feature;
    return count;
}

size_t sequence_ids_words(const FeatureSpec *spec, const Examples *const sources[GROUPS])
{
    size_t words = 0;
    for (size_t i = 0; i < spec->attended_count; i++) {
        const Examples *from = sources[spec->features[spec->attended[i]].group];
        size_t count = count_ids(from->fields, examples_id_count(from), spec->attended[i]);
        words += from->count + 1 + ARRAYS * (count + LINE_WORDS);
    }
    return words;
}

/* Bags.uses has all the ids in order of index already. `positions` is scratch, by id. */
static void add_orders(const Bags *bags, uint16_t feature, uint32_t *positions, Features *features,
                       SequenceIds *sequence)
{
    uint32_t *by_index = features_append(features, sequence->count, sizeof *by_index);
    uint32_t *by_row = features_append(features, sequence->count, sizeof *by_row);
    for (uint32_t id = 0, at = 0; id < bags->ids; id++)
        if (bags->fields[id] == feature) {
            by_row[at] = at;
            positions[id] = at++;
        }
    for (size_t use = 0, at = 0; use < bags->ids; use++)
        if (bags->fields[bags->uses[use]] == feature)
            by_index[at++] = positions[bags->uses[use]];
    sequence->index_order = by_index;
    sequence->row_order = by_row;
}

static SequenceIds list_ids(const Bags *bags, uint16_t feature, Features *features)
{
    size_t count = count_ids(bags->fields, bags->ids, feature);
    uint32_t *offsets = features_append(features, bags->rows + 1, sizeof *offsets);
    uint32_t *indices = features_append(features, count, sizeof *indices);
    uint32_t *rows = features_append(features, count, sizeof *rows);
    float *values = features_append(features, count, sizeof *values);
    offsets[0] = 0;
    for (uint32_t row = 0, at = 0; row < bags->rows; offsets[++row] = at)
        for (size_t id = bags->offsets[row]; id < bags->offsets[row + 1]; id++)
            if (bags->fields[id] == feature) {
                indices[at] = bags->indices[id];
                rows[at] = row;
                values[at++] = bags->values[id];
            }
    return (SequenceIds){count, offsets, indices, rows, .values = values};
}

void sequence_ids_collate(const Collator *collator, const FeatureSpec *spec, Features *features)
{
    for (size_t i = 0; i < spec->attended_count; i++) {
        uint16_t feature = spec->attended[i];
        Ids *ids = &features->groups[spec->features[feature].group];
        features->sequences[i] = list_ids(&ids->bags, feature, features);
        if (collator->device->groups_ids)
            add_orders(&ids->bags, feature, ids->fresh, features, &features->sequences[i]);
    }
}
