#include "trainer/tasks/ctr/column.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "readers/formats/number.h"
#include "trainer/tasks/ctr/auc.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Fewer rows than this say nothing about uniqueness or prediction. */
enum { ENOUGH_ROWS = 50, COMMONEST = 6 };

static int compare_keys(const void *one, const void *other)
{
    uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

/* Whether one of the words, each followed by a space, is this text. */
static bool is_among(const char *words, const char *text, size_t size)
{
    for (; *words; words += strcspn(words, " ") + 1)
        if (strcspn(words, " ") == size && !strncasecmp(words, text, size))
            return true;
    return false;
}

/* Words in a name end at anything but a letter, and at a capital. */
static bool name_has(const Column *column, const char *words)
{
    for (const unsigned char *at = (const unsigned char *)column->name, *end; *at; at = end) {
        for (end = at + 1; isalpha(*at) && isalpha(*end) && !(islower(end[-1]) && isupper(*end));)
            end++;
        if (is_among(words, (const char *)at, (size_t)(end - at)))
            return true;
    }
    return false;
}

/* As Criteo and Avazu name them: I3, C14. */
static bool is_numbered(const Column *column, char letter)
{
    const char *name = column->name;
    return toupper(*name) == letter && name[1] && !name[1 + strspn(name + 1, "0123456789")];
}

static void classify(Column *column, Value *value)
{
    Slice text = {value->text, strlen(value->text)};
    size_t sign = *text.text == '-', digits = strspn(text.text + sign, "0123456789");
    bool is_integer = digits && sign + digits == text.size;
    int64_t time;
    if (!number_parse_local(text, DECIMAL_POINT, &value->number) &&
        !number_parse_local(text, DECIMAL_COMMA, &value->number))
        value->number = NAN;
    bool is_blank_number = slice_is(text, "?") || slice_is(text, "-");
    column->numbers += !isnan(value->number) || is_blank_number ? value->count : 0;
    column->integers += is_integer || is_blank_number ? value->count : 0;
    column->long_or_padded +=
        is_integer && (digits > 9 || (digits > 1 && text.text[sign] == '0')) ? value->count : 0;
    column->dates += isnan(value->number) && timestamp_parse(text.text, text.size, NULL, &time)
                         ? value->count
                         : 0;
    column->with_bars += strchr(text.text, '|') ? value->count : 0;
    column->is_boolean &= is_among("0 1 -1 +1 true false yes no ", text.text, text.size);
}

void column_measure(Column *column, const Examples *examples, uint16_t category,
                    KeyNames *key_names)
{
    uint64_t *keys = NULL;
    size_t capacity = 0;
    column->firsts = memory_allocate(column->rows = examples->count, sizeof(uint64_t));
    column->fewest = SIZE_MAX;
    for (size_t row = 0; row < examples->count; row++) {
        size_t before = column->total;
        for (size_t id = examples->offsets[row];
             id < examples->offsets[row + 1] && examples->fields[id] <= category; id++)
            if (examples->fields[id] == category) {
                ARRAY_RESERVE(keys, capacity, column->total + 1);
                keys[column->total++] = examples->keys[id];
            }
        if (!keys || column->total == before)
            continue;
        column->firsts[row] = keys[before];
        column->present++;
        column->fewest = MINIMUM(column->fewest, column->total - before);
        column->most = MAXIMUM(column->most, column->total - before);
    }
    column->values = memory_allocate(column->total, sizeof(Value));
    if (!keys)
        return;
    qsort(keys, column->total, sizeof *keys, compare_keys);
    for (size_t i = 0; i < column->total; i++) {
        if (!i || keys[i] != keys[i - 1])
            column->values[column->distinct++] =
                (Value){.key = keys[i], .text = key_names_find(key_names, keys[i])};
        column->values[column->distinct - 1].count++;
    }
    column->is_boolean = true;
    for (size_t i = 0; i < column->distinct; i++)
        classify(column, &column->values[i]);
    free(keys);
}

void column_free(Column *column)
{
    free(column->firsts);
    free(column->values);
    free(column->role);
    free(column->reason);
}

void column_decide(Column *column, const char *role, const char *reason, ...)
{
    char text[400];
    va_list arguments;
    va_start(arguments, reason);
    vsnprintf(text, sizeof text, reason, arguments);
    va_end(arguments);
    free(column->role);
    free(column->reason);
    column->role = string_copy(role);
    column->reason = string_copy(text);
}

static const Value *value_in(const Column *column, size_t row)
{
    return bsearch(&column->firsts[row], column->values, column->distinct, sizeof(Value),
                   compare_keys);
}

int column_label_rank(const Column *column)
{
    if (name_has(column, "click clicked clk "))
        return 3;
    if (name_has(column, "label target y "))
        return 2;
    return name_has(column, "class outcome converted conversion response income ");
}

bool column_sounds_like_outcome(const Column *column)
{
    return column_label_rank(column) ||
           name_has(column, "is has view viewed like liked buy bought purchase install ");
}

bool column_could_be_label(const Column *column)
{
    return column->most == 1 && 10 * column->present >= 9 * column->rows &&
           (column->distinct == 2 || (column->is_boolean && column_label_rank(column)));
}

bool column_make_label(Column *column, float *labels, Error *error)
{
    const Value *rarer = column->distinct == 2
                             ? &column->values[column->values[1].count < column->values[0].count]
                             : NULL;
    bool are_shares = column->total && column->numbers == column->total;
    for (size_t i = 0; i < column->distinct; i++)
        are_shares &= column->values[i].number >= 0 && column->values[i].number <= 1;
    if (!column->is_boolean && !are_shares && !rarer)
        return error_usage(error, "%s has %zu different values, and a click label has two",
                           column->name, column->distinct);

    bool is_named = !column->is_boolean && !are_shares;
    double positives = 0;
    for (size_t row = 0; row < column->rows; row++) {
        const Value *value = value_in(column, row);
        if (!value)
            labels[row] = NAN;
        else if (is_named)
            labels[row] = (float)(value == rarer);
        else
            labels[row] = (float)(value->number > 0.5F ||
                                  is_among("true yes ", value->text, strlen(value->text)));
        positives += labels[row] == 1;
    }
    char *role = is_named ? string_format(strpbrk(rarer->text, ",'\"") ? "label '%s'" : "label %s",
                                          rarer->text)
                          : string_copy("label");
    column_decide(column, role, "%s; %.1f%% are positive",
                  is_named             ? "two values, of which this is the rarer"
                  : column->is_boolean ? "yes or no"
                                       : "shares from 0 to 1",
                  100 * positives / (double)column->present);
    free(role);
    return true;
}

/* The AUC of scoring each half of the rows by the other half's click rate for the same value, or
 * for the same half-octave of its number. */
static double single_column_auc(const Column *column, const float *labels, bool by_size)
{
    enum { SIZES = 1024 };
    size_t classes = (by_size ? SIZES : column->distinct) + 1;
    float(*accumulators)[2][2] =
        memory_allocate(classes, sizeof *accumulators); /* by half: rows, clicks */
    size_t *class_of = memory_allocate(column->rows, sizeof *class_of);
    float clicks = 0;
    for (size_t row = 0; row < column->rows; row++) {
        const Value *value = value_in(column, row);
        if (value && !by_size)
            class_of[row] = 1 + (size_t)(value - column->values);
        else if (value && !isnan(value->number))
            class_of[row] =
                1 + (size_t)(SIZES / 2.0F +
                             copysignf(2 * log2f(1 + fabsf(value->number)), value->number));
        accumulators[class_of[row]][row % 2][0]++;
        accumulators[class_of[row]][row % 2][1] += (float)(labels[row] == 1);
        clicks += (float)(labels[row] == 1);
    }
    Ranking ranking = {0};
    for (size_t row = 0; row < column->rows; row++) {
        const float *other = accumulators[class_of[row]][!(row % 2)];
        ranking_add(&ranking, (other[1] + 2 * clicks / (float)column->rows) / (other[0] + 2),
                    (float)(labels[row] == 1), 1);
    }
    free(accumulators);
    free(class_of);
    double auc = ranking_finish(&ranking).auc;
    return MINIMUM(clicks, (float)column->rows - clicks) >= ENOUGH_ROWS / 2.0F ? auc : 0;
}

static bool all_fit(const Column *column, const char *pattern, size_t length)
{
    const int64_t year_2000 = 946684800000, year_2100 = 4102444800000;
    for (const Value *value = column->values; value < column->values + column->distinct; value++) {
        int64_t time;
        size_t size = strlen(value->text);
        if ((length && size != length) || !timestamp_parse(value->text, size, pattern, &time) ||
            time < year_2000 || time > year_2100)
            return false;
    }
    return true;
}

static bool guess_time(Column *column)
{
    static const struct {
        const char *pattern;
        size_t length;
    } PATTERNS[] = {{"%Y%m%d", 8},           {"%y%m%d%H", 8}, {"%Y%m%d%H", 10},
                    {"%Y%m%d%H%M%S", 14},    {"%d.%m.%Y", 0}, {"%d.%m.%Y %H:%M", 0},
                    {"%d.%m.%Y %H:%M:%S", 0}};
    if (column->dates == column->total) {
        column_decide(column, "time", "dates such as %.40s", column->values->text);
        return true;
    }
    if (!name_has(column, "time timestamp ts date datetime day hour dt epoch at "))
        return false;
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (all_fit(column, PATTERNS[i].pattern, PATTERNS[i].length)) {
            char role[40];
            snprintf(role, sizeof role, "time %s", PATTERNS[i].pattern);
            column_decide(column, role, "dates such as %.40s", column->values->text);
            return true;
        }
    if (!all_fit(column, NULL, 0))
        return false;
    column_decide(column, "time", "times since 1970, such as %.40s", column->values->text);
    return true;
}

static bool counts_rows(const Column *column)
{
    for (size_t row = 1; row < column->rows; row++) {
        const Value *before = value_in(column, row - 1), *value = value_in(column, row);
        if (!before || !value || !(value->number > before->number))
            return false;
    }
    return true;
}

static bool is_row_id(const Column *column)
{
    bool is_unique = column->present == column->rows && 100 * column->distinct >= 99 * column->rows;
    if (!is_unique || (column->numbers == column->total && column->integers < column->total))
        return false;
    if (is_among("id index uuid row ", column->name, strlen(column->name)))
        return true;
    return column->rows >= 10 * (size_t)ENOUGH_ROWS &&
           (column->integers < column->total || column->long_or_padded || counts_rows(column));
}

static int compare_counts(const void *one, const void *other)
{
    const Value *a = one, *b = other;
    return a->count != b->count ? (a->count < b->count) - (a->count > b->count)
                                : compare_keys(one, other);
}

/* Whether the integers look like codes. If a quantity's value is common, the values one above and
 * below it are common too. That is not so for a code. */
static bool is_spiky(const Column *column)
{
    Value *values = memcpy(memory_allocate(column->distinct, sizeof *values), column->values,
                           column->distinct * sizeof *values);
    qsort(values, column->distinct, sizeof *values, compare_counts);
    size_t looked = 0, spikes = 0;
    for (size_t i = 0; i < MINIMUM(column->distinct, COMMONEST) &&
                       values[i].count >= MAXIMUM(10, column->total / 200);
         i++) {
        size_t neighbours = 0;
        for (size_t j = 0; j < column->distinct; j++)
            neighbours += fabsf(values[j].number - values[i].number) == 1 ? values[j].count : 0;
        looked += values[i].number > 2;
        spikes += values[i].number > 2 && 4 * neighbours < values[i].count;
    }
    free(values);
    return looked && 2 * spikes > looked;
}

static void guess_integers(Column *column, double as_code, double as_quantity)
{
    if (is_numbered(column, 'C') ||
        name_has(column, "id uid code type category cat zip pos position slot key hash "))
        column_decide(column, "category", "%zu whole numbers, named like codes", column->distinct);
    else if (column->long_or_padded && !name_has(column, "bytes ms ns us "))
        column_decide(column, "category",
                      "%zu whole numbers, too long or too padded to be quantities",
                      column->distinct);
    else if (is_numbered(column, 'I') ||
             name_has(column, "age count cnt num n price amount cost gain loss hours days ms "
                              "seconds duration size length score total sum "))
        column_decide(column, "number", "whole numbers, named like a quantity");
    else if (column->distinct <= 2)
        column_decide(column, "category", "a flag");
    else if (is_spiky(column))
        column_decide(column, "category",
                      "%zu whole numbers whose common values stand apart, as codes do",
                      column->distinct);
    else if (as_code > as_quantity + 0.03 && column->rows >= 10 * (size_t)ENOUGH_ROWS)
        column_decide(column, "category",
                      "%zu whole numbers that tell more one by one than by size", column->distinct);
    else
        column_decide(column, "number", "whole numbers that spread like counts");
}

static void guess_list(Column *column)
{
    char role[32];
    snprintf(role, sizeof role, "numbers %zu", column->most);
    if (column->numbers == column->total && column->integers < column->total &&
        column->most <= MAX_NUMBERS / 16)
        column_decide(column, role, "up to %zu fractions to a record", column->most);
    else
        column_decide(column, "categories", "up to %zu of %zu values to a record", column->most,
                      column->distinct);
}

void column_guess(Column *column, const float *labels, bool ids_only)
{
    bool is_numeric = column->numbers == column->total;
    double as_code = single_column_auc(column, labels, false),
           as_quantity = is_numeric ? single_column_auc(column, labels, true) : 0;
    column->auc = MAXIMUM(as_code, as_quantity);
    if (!column->total)
        column_decide(column, "ignore", "empty throughout the sample");
    else if (column->most > 1)
        guess_list(column);
    else if (ids_only && column->integers == column->total)
        column_decide(column, "category", "%zu ids", column->distinct);
    else if (guess_time(column))
        column->auc = 0;
    else if (is_row_id(column))
        column_decide(column, "id", "different in every row, so there is nothing to learn from it");
    else if (is_numeric && is_among("sample_weight instance_weight example_weight ", column->name,
                                    strlen(column->name)))
        column_decide(column, "weight", "by its name");
    else if (column->integers == column->total)
        guess_integers(column, as_code, as_quantity);
    else if (is_numeric)
        column_decide(column, "number", "fractions");
    else if (10 * column->with_bars > column->total)
        column_decide(column, "categories |", "lists, with | between the values");
    else
        column_decide(column, "category", "text with %zu value%s%s", column->distinct,
                      column->distinct == 1 ? "" : "s",
                      20 * column->numbers > 19 * column->total ? ", though nearly all are numbers"
                                                                : "");
}
