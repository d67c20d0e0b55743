#include "pipeline/loader/value_counts.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const KIND_NAMES[VALUE_KINDS] = {
    "used", "missing", "cut", "unreadable", "not_utf8", "unmatched", "extra", "other_negatives"};

const char *const DROP_KEYS[DROPS] = {"unlabelled_records", "filtered_records", "empty_records"};
const char *const DROP_REASONS[DROPS] = {"had no label", "did not meet data.where",
                                         "had no element for data.explode"};

void drops_save(const uint64_t dropped[DROPS], bool skips_zeros, json_t *object)
{
    for (Drop why = 0; why < DROPS; why++)
        if (dropped[why] || !skips_zeros)
            json_object_set_new(object, DROP_KEYS[why], json_count(dropped[why]));
}

void value_counts_free(ValueCounts *counts)
{
    free(counts->fields);
    bytes_free(&counts->scratch);
    *counts = (ValueCounts){0};
}

void value_counts_clear(ValueCounts *counts)
{
    if (counts->fields)
        memset(counts->fields, 0, counts->field_count * sizeof *counts->fields);
    counts->negative_count = 0;
}

static uint64_t *counts_of(ValueCounts *counts, size_t field)
{
    size_t old = counts->field_count;
    if (field >= old) {
        ARRAY_RESERVE(counts->fields, counts->field_count, field + 1);
        memset(counts->fields + old, 0, (counts->field_count - old) * sizeof *counts->fields);
    }
    return counts->fields[field];
}

uint64_t value_counts_get(const ValueCounts *counts, const Field *field, ValueKind kind)
{
    return field->index < counts->field_count ? counts->fields[field->index][kind] : 0;
}

const NegativeLabel *value_counts_find_negative(const ValueCounts *counts, uint16_t field,
                                                const char *text)
{
    for (size_t i = 0; i < counts->negative_count; i++)
        if (counts->negatives[i].field == field && !strcasecmp(counts->negatives[i].text, text))
            return &counts->negatives[i];
    return NULL;
}

static void add_negative(ValueCounts *counts, uint16_t field, const char *text, uint64_t count)
{
    NegativeLabel *found = (NegativeLabel *)value_counts_find_negative(counts, field, text);
    if (found) {
        found->count += count;
    } else if (counts->negative_count < MOST_NEGATIVE_LABELS &&
               strlen(text) <= LONGEST_NEGATIVE_LABEL) {
        found = &counts->negatives[counts->negative_count++];
        *found = (NegativeLabel){.count = count, .field = field};
        memcpy(found->text, text, strlen(text));
    } else {
        counts_of(counts, field)[VALUE_OTHER_NEGATIVES] += count;
    }
}

void value_counts_add(ValueCounts *counts, const ValueCounts *more)
{
    if (more->field_count)
        counts_of(counts, more->field_count - 1);
    for (size_t field = 0; field < more->field_count; field++)
        for (ValueKind kind = 0; kind < VALUE_KINDS; kind++)
            counts->fields[field][kind] += more->fields[field][kind];
    for (const NegativeLabel *at = more->negatives; at < more->negatives + more->negative_count;
         at++)
        add_negative(counts, at->field, at->text, at->count);
}

void value_counts_add_note(ValueCounts *counts, const ValueNote *note, const char *texts)
{
    if (note->kind == VALUE_NEGATIVE)
        add_negative(counts, note->field, texts + note->text, 1);
    else
        counts_of(counts, note->field)[note->kind]++;
}

void value_counts_add_to(ValueCounts *counts, const Field *field, ValueKind kind, uint64_t more)
{
    counts_of(counts, field->index)[kind] += more;
}

/* A batch's counts, by Field.category, Field.number and Field.label. */
typedef struct Tally {
    uint32_t *ids, *later_ids; /* the latter follow another id of their field in their example */
    uint32_t *missing_numbers, *missing_labels;
} Tally;

static void tally_missing(const float *restrict values, size_t rows, size_t width,
                          uint32_t *restrict missing)
{
    for (size_t row = 0; row < rows; row++, values += width)
        for (size_t i = 0; i < width; i++)
            missing[i] += isnan(values[i]) != 0;
}

static void tally_ids(const Examples *examples, const Tally *tally)
{
    const uint16_t *fields = examples->fields;
    size_t count = examples_id_count(examples);
    uint32_t *ids = tally->ids;
#pragma GCC unroll 4
    for (size_t id = 0; id < count; id++)
        ids[fields[id]]++;
    uint16_t has_repeats = 0;
    for (size_t id = 1; id < count; id++)
        has_repeats |= fields[id] == fields[id - 1];
    for (size_t row = 0; has_repeats && row < examples->count; row++)
        for (size_t id = examples->offsets[row] + 1; id < examples->offsets[row + 1]; id++)
            tally->later_ids[fields[id]] += fields[id] == fields[id - 1];
}

static size_t count_missing_contexts(const Examples *examples, unsigned roles)
{
    size_t missing = 0;
    for (const Context *at = examples->contexts; at < examples->contexts + examples->count; at++)
        missing += ((roles & ROLE_TIME) && at->time == NO_TIME) ||
                   ((roles & ROLE_GROUP) && !at->group) || ((roles & ROLE_ID) && !at->id);
    return missing;
}

static void add_field(uint64_t *own, const Field *field, const Examples *examples,
                      const Tally *tally)
{
    size_t all = examples->count, missing = 0;
    if (field->roles & ROLE_LABEL) {
        missing = tally->missing_labels[field->label];
    } else if (field->roles & ROLE_NUMBER) {
        all *= field->width;
        for (size_t i = 0; i < field->width; i++)
            missing += tally->missing_numbers[field->number + i];
    } else if (field->roles & ROLE_CATEGORY) {
        size_t later = tally->later_ids[field->category];
        missing = all + later - tally->ids[field->category];
        all += later;
        own[VALUE_EXTRA] += field->many ? 0 : later;
    } else {
        missing = count_missing_contexts(examples, field->roles);
    }
    own[VALUE_USED] += all - missing;
    own[VALUE_MISSING] += missing;
}

void value_counts_add_examples(ValueCounts *counts, const Schema *schema, const Examples *examples)
{
    if (!schema->count)
        return;
    size_t categories = schema->categories;
    size_t size = (2 * categories + schema->numbers + schema->labels) * sizeof(uint32_t);
    uint32_t *words = memset(bytes_reserve(&counts->scratch, size), 0, size);
    Tally tally = {words, words + categories, words + 2 * categories,
                   words + 2 * categories + schema->numbers};
    tally_ids(examples, &tally);
    tally_missing(examples->numbers, examples->count, schema->numbers, tally.missing_numbers);
    tally_missing(examples->labels, examples->count, schema->labels, tally.missing_labels);
    counts_of(counts, schema->count - 1);
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if (field->roles)
            add_field(counts->fields[field->index], field, examples, &tally);
}

static json_t *save_field(const ValueCounts *counts, const Field *field, bool for_scoring)
{
    json_t *saved = json_object(), *negatives = json_object();
    bool has_counts = false;
    for (ValueKind kind = for_scoring ? VALUE_EXTRA : 0; kind < VALUE_KINDS; kind++) {
        uint64_t count = value_counts_get(counts, field, kind);
        has_counts |= count > 0;
        if (count || kind <= VALUE_UNREADABLE)
            json_object_set_new(saved, KIND_NAMES[kind], json_count(count));
    }
    for (size_t i = 0; i < counts->negative_count; i++)
        if (counts->negatives[i].field == field->index)
            json_object_set_new(negatives, counts->negatives[i].text,
                                json_count(counts->negatives[i].count));
    if (json_object_size(negatives))
        json_object_set(saved, "negatives", negatives);
    has_counts |= json_object_size(negatives) > 0;
    json_decref(negatives);
    if (has_counts)
        return saved;
    json_decref(saved);
    return NULL;
}

json_t *value_counts_save(const ValueCounts *counts, const Schema *schema, bool for_scoring)
{
    json_t *saved = json_object();
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        json_t *own = save_field(counts, field, for_scoring);
        if (own)
            json_object_set_new(saved, field->name, own);
    }
    return saved;
}

void value_counts_load(ValueCounts *counts, const Schema *schema, const json_t *saved)
{
    const char *name, *text;
    json_t *own, *count;
    value_counts_clear(counts);
    json_object_foreach ((json_t *)saved, name, own) {
        const Field *field = schema_find(schema, name, strlen(name));
        if (!field)
            continue;
        for (ValueKind kind = 0; kind < VALUE_KINDS; kind++)
            counts_of(counts, field->index)[kind] = json_get_count(own, KIND_NAMES[kind]);
        json_object_foreach (json_object_get(own, "negatives"), text, count)
            add_negative(counts, field->index, text, (uint64_t)json_integer_value(count));
    }
}

void value_counts_merge_saved(json_t *saved, json_t *other)
{
    const char *name;
    json_t *more;
    json_object_foreach (other, name, more) {
        json_t *own = json_object_get(saved, name);
        if (json_is_object(own))
            value_counts_merge_saved(own, more);
        else if (own)
            json_object_set_new(
                saved, name, json_count(json_get_count(saved, name) + json_get_count(other, name)));
        else
            json_object_set(saved, name, more);
    }
}
