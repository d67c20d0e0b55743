#include "pipeline/features/enrich.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* So many examples have their keys found together. An example's slots, and then its entries, are
 * prefetched so many examples before it is completed. */
enum { GROUP_SIZE = 256, SLOTS_AHEAD = 4, ENTRIES_AHEAD = 2 };

enum { HOUR = 3600 * 1000, DAY = 24 * HOUR, THURSDAY = 3 };

void enricher_free(Enricher *enricher)
{
    examples_free(&enricher->joined);
    free(enricher->ranges);
    free(enricher->keys);
    free(enricher->key_ends);
}

static inline void record_change(const Enricher *enricher, Change change)
{
    if (enricher->changes)
        feature_changes_add(enricher->changes, change);
}

void enricher_change(Enricher *enricher, Change change)
{
    store_apply_change(enricher->store, &change);
    record_change(enricher, change);
}

/* enricher_change for a CHANGE_UPDATE, which nearly every change is. It avoids copying the change.
 */
static inline void update_state(const Enricher *enricher, const PlannedFeature *feature,
                                uint64_t key, Event event)
{
    FeatureStore *store = enricher->store;
    uint32_t entry = state_update(store_current(store), &feature->rule, key, &event);
    uint16_t index = (uint16_t)(feature - store->plan->features);
    record_change(enricher, (Change){CHANGE_UPDATE, index, entry, key, event});
}

void enrich_name_times(const Schema *schema,
                       void (*name)(void *context, uint64_t key, const char *text, size_t size),
                       void *context)
{
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        for (int number = 0; field->derived && !derived_has_state(field->derived) && number < 24;
             number++) {
            char text[16];
            name(context, random_at(field->seed, (uint64_t)number), text,
                 (size_t)snprintf(text, sizeof text, "%d", number));
        }
}

/* Scoring reads `main`, whatever epoch training is in. */
static FeatureState *state_of(const Enricher *enricher)
{
    return enricher->advances ? store_current(enricher->store) : &enricher->store->main;
}

/* Adds an id to the last example, after the others of its category. */
static void insert_id(Examples *examples, uint16_t category, uint64_t key, float value)
{
    if (examples_id_count(examples) + 1 >= examples->id_capacity)
        examples_reserve(examples, 0, 2);
    size_t at = examples->offsets[examples->count]++,
           first = examples->offsets[examples->count - 1];
    for (; at > first && examples->fields[at - 1] > category; at--) {
        examples->keys[at] = examples->keys[at - 1];
        examples->fields[at] = examples->fields[at - 1];
        examples->values[at] = examples->values[at - 1];
    }
    examples->keys[at] = key;
    examples->fields[at] = category;
    examples->values[at] = value;
}

static IdRange find_ids(const Examples *examples, size_t row, uint16_t category)
{
    uint32_t first = examples->offsets[row], end = examples->offsets[row + 1], count = 0;
    while (first < end && examples->fields[first] < category)
        first++;
    while (first + count < end && examples->fields[first + count] == category)
        count++;
    return (IdRange){first, count};
}

static void copy_row(const FeaturePlan *plan, const PlannedLookup *lookup, const LookupTable *table,
                     size_t row, Examples *to)
{
    const Examples *rows = &table->rows;
    float *numbers = to->numbers + (to->count - 1) * to->number_width;
    for (size_t i = 0; i < table->column_count; i++) {
        const LookupColumn *column = &table->columns[i];
        const Field *field = lookup->fields[i];
        if (field && field->width)
            memcpy(numbers + field->number,
                   rows->numbers + row * rows->number_width + column->number,
                   field->width * sizeof(float));
        if (!field || !column->is_category || plan->categories[field->index] == NO_CATEGORY)
            continue;
        IdRange ids = find_ids(rows, row, (uint16_t)column->category);
        for (size_t id = ids.first; id < ids.first + ids.count; id++)
            insert_id(to, plan->categories[field->index], rows->keys[id], rows->values[id]);
    }
}

static bool is_lookup_wanted(const Enricher *enricher, const PlannedLookup *lookup,
                             const LookupTable *table)
{
    for (size_t i = 0; enricher->wanted && i < table->column_count; i++)
        if (lookup->fields[i] && enricher->wanted[lookup->fields[i]->index])
            return true;
    return !enricher->wanted;
}

/* A key with several values gets the categories of all their rows, and the last one's numbers. */
static void join_tables(Enricher *enricher, Examples *to)
{
    const FeaturePlan *plan = enricher->store->plan;
    for (size_t i = 0; i < plan->lookup_count; i++) {
        const PlannedLookup *lookup = &plan->lookups[i];
        const LookupTable *table = enricher->store->tables[i];
        if (!is_lookup_wanted(enricher, lookup, table))
            continue;
        IdRange keys = find_ids(to, to->count - 1, lookup->category);
        for (size_t key = 0; key < MINIMUM(keys.count, MOST_KEYS_PER_FEATURE); key++) {
            keys = find_ids(to, to->count - 1, lookup->category);
            size_t row = lookup_table_find(table, to->keys[keys.first + key]);
            if (row != SIZE_MAX)
                copy_row(plan, lookup, table, row, to);
            else if (enricher->counts)
                value_counts_add_to(enricher->counts, lookup->key, VALUE_UNMATCHED, 1);
        }
    }
}

static void add_times(const FeaturePlan *plan, Examples *to)
{
    int64_t time = to->contexts[to->count - 1].time;
    for (const PlannedFeature *at = plan->features;
         time != NO_TIME && at < plan->features + plan->feature_count; at++) {
        if (at->kind > DERIVED_WEEKDAY)
            continue;
        int64_t within = (time % DAY + DAY) % DAY, days = (time - within) / DAY;
        int64_t number = at->kind == DERIVED_HOUR ? within / HOUR : (days % 7 + 7 + THURSDAY) % 7;
        insert_id(to, at->field->category, random_at(at->field->seed, (uint64_t)number), 1);
    }
}

static void index_categories(Enricher *enricher, const Examples *examples, size_t row)
{
    memset(enricher->ranges, 0, enricher->store->plan->category_count * sizeof(IdRange));
    for (uint32_t id = examples->offsets[row + 1]; id-- > examples->offsets[row];) {
        IdRange *range = &enricher->ranges[examples->fields[id]];
        *range = (IdRange){id, range->count + 1};
    }
}

static void add_keys(Enricher *enricher, const PlannedFeature *feature, const Examples *examples)
{
    if (enricher->wanted && !enricher->wanted[feature->field->index])
        return;
    size_t products = feature->key_count > 0;
    for (size_t i = 0; i < feature->key_count; i++)
        products =
            MINIMUM(products * enricher->ranges[feature->keys[i]].count, MOST_KEYS_PER_FEATURE + 1);
    if (products > MOST_KEYS_PER_FEATURE) {
        log_once("warning: the feature %s uses only the first %d combinations of a record's values",
                 feature->field->name, MOST_KEYS_PER_FEATURE);
        products = MOST_KEYS_PER_FEATURE;
    }
    ARRAY_RESERVE(enricher->keys, enricher->key_capacity, enricher->key_count + products);
    for (uint32_t product = 0; product < products; product++) {
        uint64_t key = feature->seed;
        for (uint32_t i = 0, rest = product; i < feature->key_count; i++) {
            IdRange range = enricher->ranges[feature->keys[i]];
            key = random_at(key, examples->keys[range.first + (rest ? rest % range.count : 0)]);
            rest = rest ? rest / range.count : 0;
        }
        enricher->keys[enricher->key_count++] = key;
    }
}

/* One feature of one example. */
typedef struct Query {
    const PlannedFeature *feature;
    const uint64_t *keys;
    size_t key_count;
    int64_t time;
} Query;

static Event sum_totals(const FeatureState *state, const Query *query)
{
    Event all = {0};
    for (size_t i = 0; i < query->key_count; i++) {
        Event own = state_read_totals(state, &query->feature->rule, query->keys[i], query->time);
        all.count += own.count;
        all.sum += own.sum;
    }
    return all;
}

/* A rate is pulled towards that of all records, whose totals are under the feature's seed. */
static float compute_number(const FeaturePlan *plan, const FeatureState *state, const Query *query)
{
    const PlannedFeature *feature = query->feature;
    Event own = sum_totals(state, query);
    if (feature->kind == DERIVED_COUNT)
        return (float)own.count;
    Event all = state_read_totals(state, &feature->rule, feature->seed, query->time);
    double prior = (all.sum + 0.5) / (all.count + 1);
    return (float)((own.sum + plan->smoothing * prior) / (own.count + plan->smoothing));
}

static void compute(const FeaturePlan *plan, const FeatureState *state, const Query *query,
                    Examples *to)
{
    const Field *field = query->feature->field;
    if (query->feature->kind != DERIVED_HISTORY) {
        float number = compute_number(plan, state, query);
        to->numbers[(to->count - 1) * to->number_width + field->number] =
            isfinite(number) ? number : NAN;
        return;
    }
    size_t count;
    const Event *items =
        state_read_items(state, &query->feature->rule, query->keys[0], query->time, &count);
    for (size_t i = 0; i < count; i++)
        insert_id(to, field->category, items[i].item, 1);
}

/* A late click corrects an impression that has been counted as a negative. */
static void advance(Enricher *enricher, const Query *query, const Examples *joined, size_t row,
                    float label)
{
    const PlannedFeature *feature = query->feature;
    bool is_late = label == LABEL_LATE && enricher->store->plan->has_late_labels;
    if (feature->kind == DERIVED_HISTORY) {
        IdRange items = label > 0.5F ? find_ids(joined, row, feature->item) : (IdRange){0};
        for (size_t id = items.first; id < items.first + items.count; id++)
            update_state(enricher, feature, query->keys[0],
                         (Event){.time = query->time, .item = joined->keys[id]});
        return;
    }
    Event event = {query->time, {!is_late}, is_late ? 1 : label};
    if (feature->kind == DERIVED_COUNT)
        event.sum = 0;
    else if (isnan(label))
        return;
    for (size_t i = 0; i < query->key_count; i++)
        update_state(enricher, feature, query->keys[i], event);
    if (feature->kind == DERIVED_RATE)
        update_state(enricher, feature, feature->seed, event);
}

/* Appends a joined example without the categories that served only as keys, which are its last. */
static void finish_example(Enricher *enricher, const Examples *joined, size_t row,
                           const uint32_t *ends, Examples *to)
{
    const FeaturePlan *plan = enricher->store->plan;
    FeatureState *state = state_of(enricher);
    examples_append(to, joined, row, 1);
    uint32_t *end = &to->offsets[to->count];
    while (*end > end[-1] && to->fields[*end - 1] >= plan->schema->categories)
        --*end;

    int64_t time =
        joined->contexts[row].time == NO_TIME ? state->clock.time : joined->contexts[row].time;
    float label = joined->label_width ? joined->labels[row * joined->label_width] : NAN;
    for (size_t i = 0; i < plan->feature_count; i++) {
        Query query = {&plan->features[i], enricher->keys + ends[i], ends[i + 1] - ends[i], time};
        if (query.key_count)
            compute(plan, state, &query, to);
        if (query.key_count && enricher->advances)
            advance(enricher, &query, joined, row, label);
    }
    if (enricher->advances && plan->has_state)
        enricher_change(enricher, (Change){CHANGE_END_RECORD, .event.time = time});
}

static void enrich_group(Enricher *enricher, const Examples *from, size_t first, size_t count,
                         Examples *to)
{
    const FeaturePlan *plan = enricher->store->plan;
    if (plan->lookup_count || plan->has_times) {
        enricher->joined.count = 0;
        for (size_t row = 0; row < count; row++) {
            examples_append(&enricher->joined, from, first + row, 1);
            join_tables(enricher, &enricher->joined);
            add_times(plan, &enricher->joined);
        }
        from = &enricher->joined;
        first = 0;
    }
    enricher->key_count = 0;
    for (size_t row = 0; row < count; row++) {
        if (plan->has_state)
            index_categories(enricher, from, first + row);
        for (size_t i = 0; i < plan->feature_count; i++) {
            add_keys(enricher, &plan->features[i], from);
            enricher->key_ends[row * plan->feature_count + i + 1] = (uint32_t)enricher->key_count;
        }
    }

    const FeatureState *state = state_of(enricher);
    const uint32_t *ends = enricher->key_ends;
    for (size_t row = 0, slot = 0, entry = 0; row < count; row++) {
        for (; slot < ends[MINIMUM(row + 1 + SLOTS_AHEAD, count) * plan->feature_count]; slot++)
            state_prefetch_slot(state, enricher->keys[slot]);
        for (; entry < ends[MINIMUM(row + 1 + ENTRIES_AHEAD, count) * plan->feature_count]; entry++)
            state_prefetch_entry(state, enricher->keys[entry]);
        finish_example(enricher, from, first + row, ends + row * plan->feature_count, to);
    }
}

void enrich(Enricher *enricher, const Examples *from, size_t first, size_t count, Examples *to)
{
    const FeaturePlan *plan = enricher->store->plan;
    if (!enricher->ranges) {
        examples_init(&enricher->joined, plan->schema);
        enricher->ranges = memory_allocate(plan->category_count, sizeof(IdRange));
        enricher->key_ends =
            memory_allocate(GROUP_SIZE * plan->feature_count + 1, sizeof(uint32_t));
        ARRAY_RESERVE(enricher->keys, enricher->key_capacity, 1);
    }
    for (size_t done = 0; done < count; done += GROUP_SIZE)
        enrich_group(enricher, from, first + done, MINIMUM(count - done, GROUP_SIZE), to);
}
