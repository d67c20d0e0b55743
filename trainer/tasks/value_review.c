#include "trainer/tasks/value_review.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LINES = 40, MOST_NAME_BYTES = 200, MOST_WARNINGS = 64 };

/* A field that has had no value in so many records is probably misnamed. */
enum { ENOUGH_RECORDS = 1000 };

void value_review_free(ValueReview *review)
{
    json_decref(review->warned);
}

static char *describe_counts(const ValueCounts *counts, const Field *field)
{
    static const char *const WORDS[] = {"used", "missing", "cut", "unreadable"};
    Bytes text = {0};
    for (ValueKind kind = 0; kind <= VALUE_UNREADABLE; kind++)
        if (kind == VALUE_USED || value_counts_get(counts, field, kind))
            bytes_print(&text, "%s%" PRIu64 " %s", kind ? ", " : "",
                        value_counts_get(counts, field, kind), WORDS[kind]);
    return text.data;
}

/* Of a task's default names, only those that some record had are shown. */
static bool is_shown(const ValueCounts *counts, const Schema *schema, const Field *field)
{
    return field->roles &&
           (!schema->has_default_names || value_counts_get(counts, field, VALUE_USED));
}

static void show_group(const char *counts, const json_t *names)
{
    Bytes line = {0};
    size_t shown = 0;
    for (; shown < json_array_size(names) && line.size < MOST_NAME_BYTES; shown++)
        bytes_print(&line, "%s%.60s", shown ? ", " : "",
                    json_string_value(json_array_get(names, shown)));
    if (shown < json_array_size(names))
        bytes_print(&line, " and %zu more", json_array_size(names) - shown);
    log_info("  %s: %s", line.data, counts);
    bytes_free(&line);
}

/* Fields with equal counts share a line. */
void value_review_show(const ValueCounts *counts, const Schema *schema, uint64_t records)
{
    json_t *groups = json_object(), *names;
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (!is_shown(counts, schema, field))
            continue;
        char *text = describe_counts(counts, field);
        if (!json_object_get(groups, text))
            json_object_set_new(groups, text, json_array());
        json_array_append_new(json_object_get(groups, text), json_text(field->name));
        free(text);
    }
    if (json_object_size(groups))
        log_info("the values of the first %" PRIu64 " records:", records);
    const char *text;
    size_t lines = 0;
    json_object_foreach (groups, text, names)
        if (lines++ < MOST_LINES)
            show_group(text, names);
    if (lines > MOST_LINES)
        log_info("  summary.json will have the other fields");
    json_decref(groups);
}

/* Whether this warning is to be given now. */
static bool is_due(ValueReview *review, const char *subject, const char *detail, uint64_t count,
                   bool is_final)
{
    if (!count)
        return false;
    char *key = string_format("%s %s", detail, subject);
    uint64_t before = json_get_count(review->warned, key);
    bool due =
        before ? is_final && count > before : json_object_size(review->warned) < MOST_WARNINGS;
    if (due)
        json_object_set_new_nocheck(review->warned, key, json_count(count));
    free(key);
    return due;
}

static void warn_of_negatives(ValueReview *review, const ValueCounts *counts, const Field *field,
                              bool is_final)
{
    const NegativeLabel *usual = NULL, *end = counts->negatives + counts->negative_count;
    for (const NegativeLabel *at = counts->negatives; at < end; at++)
        if (at->field == field->index && !field->comparison && (!usual || at->count > usual->count))
            usual = at;
    uint64_t count = value_counts_get(counts, field, VALUE_OTHER_NEGATIVES);
    Bytes others = {0};
    for (const NegativeLabel *at = counts->negatives; at < end; at++)
        if (at->field == field->index && at != usual) {
            bytes_print(&others, "%s\"%s\" (%" PRIu64 ")", others.size ? ", " : "", at->text,
                        at->count);
            count += at->count;
        }
    bool is_warned = others.size && is_due(review, field->name, "negatives", count, is_final);
    if (is_warned && !usual)
        log_warning("field %s: %" PRIu64
                    " labels are taken as negative, since they are not numbers "
                    "to compare with %s: %s",
                    field->name, count, field->positive, others.data);
    else if (is_warned)
        log_warning("field %s: besides \"%s\", %" PRIu64
                    " labels are taken as negative, since they are not \"%s\": %s. "
                    "data.negative_label lists the negative values, and makes any other an error",
                    field->name, usual->text, count, field->positive, others.data);
    bytes_free(&others);
}

static void warn_of_field(ValueReview *review, const ValueCounts *counts, const Field *field,
                          bool is_final)
{
    const char *name = field->name;
    uint64_t extra = value_counts_get(counts, field, VALUE_EXTRA),
             foreign = value_counts_get(counts, field, VALUE_NOT_UTF8);
    uint64_t replaced = field->roles & ROLE_TEXT ? 0 : value_counts_get(counts, field, VALUE_CUT);
    if (is_due(review, name, "extra", extra, is_final))
        log_warning(
            "field %s is one category, and had %" PRIu64
            " further values in its records, which are summed; for a list, write: categories",
            name, extra);
    if (is_due(review, name, "replaced", replaced, is_final))
        log_warning("field %s had %" PRIu64 " values that a later one in their record replaced",
                    name, replaced);
    if (is_due(review, name, "foreign", foreign, is_final))
        log_info("field %s had %" PRIu64
                 " values that are not UTF-8, and were read as Windows-1252; data.encoding names "
                 "any other encoding, such as GBK",
                 name, foreign);
    uint64_t unmatched = value_counts_get(counts, field, VALUE_UNMATCHED);
    if (is_due(review, name, "unmatched", unmatched, is_final))
        log_info("field %s had %" PRIu64 " values that its side table lacks", name, unmatched);
    if (field->positive)
        warn_of_negatives(review, counts, field, is_final);
}

void value_review_warn(ValueReview *review, const ValueCounts *counts, const Schema *schema,
                       const Totals *totals, bool is_final)
{
    review->warned = review->warned ? review->warned : json_object();
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        uint64_t missing = value_counts_get(counts, field, VALUE_MISSING);
        bool is_empty = !value_counts_get(counts, field, VALUE_USED) &&
                        !schema->has_default_names &&
                        (field->roles & (ROLE_CATEGORY | ROLE_NUMBER | ROLE_TEXT)) &&
                        (is_final || missing >= ENOUGH_RECORDS);
        if (is_empty && is_due(review, field->name, "empty", missing > 0, false))
            log_warning("field %s has had no value in %" PRIu64 " records; is its name right?",
                        field->name, totals->records);
        warn_of_field(review, counts, field, is_final);
    }
    if (is_final && schema->condition_count && !totals->dropped[DROP_FILTERED])
        log_info("every record met data.where");
    for (Drop why = 0; why < DROPS; why++)
        if (is_due(review, "", DROP_KEYS[why], totals->dropped[why], is_final))
            log_info("skipped %" PRIu64 " record%s that %s", totals->dropped[why],
                     totals->dropped[why] == 1 ? "" : "s", DROP_REASONS[why]);
}

uint64_t value_review_unseen_labels(const ValueCounts *counts, const ValueCounts *trained,
                                    const Schema *schema)
{
    uint64_t total = 0;
    for (const NegativeLabel *at = counts->negatives;
         at < counts->negatives + counts->negative_count; at++) {
        const Field *field = &schema->fields[at->field];
        if (value_counts_find_negative(trained, at->field, at->text) ||
            value_counts_get(trained, field, VALUE_OTHER_NEGATIVES))
            continue;
        log_once("warning: field %s: %" PRIu64
                 " records have the label \"%s\", which training never saw; it is taken as "
                 "negative, since it is not \"%s\"",
                 field->name, at->count, at->text, field->positive);
        total += at->count;
    }
    return total;
}
