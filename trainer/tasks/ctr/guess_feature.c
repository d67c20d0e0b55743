#include "trainer/tasks/ctr/guess_feature.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/ctr/guess_leaks.h"
#include "trainer/tasks/ctr/guess_time.h"
#include "trainer/tasks/init/words.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum { COMMONEST = 6, MANY_ROWS = 10 * ENOUGH_ROWS };

/* As Criteo and Avazu name them: I3, C14. */
static bool is_numbered(const Column *column, char letter)
{
    const char *name = column->bare_name;
    return toupper((unsigned char)*name) == letter && name[1] &&
           !name[1 + strspn(name + 1, "0123456789")];
}

static bool counts_rows(const Column *column)
{
    for (size_t row = 1; row < column->rows; row++)
        if (!(column->firsts[row]->number > column->firsts[row - 1]->number))
            return false;
    return true;
}

static bool is_named_row_id(const Column *column)
{
    return name_is(column->bare_name, "id index uuid row ");
}

static bool is_row_id(const Column *column)
{
    if (!column_is_unique(column) || column->most > 1 ||
        (column->numbers == column->total && column->integers < column->total))
        return false;
    if (is_named_row_id(column))
        return true;
    return column->rows >= MANY_ROWS && !column->list_role &&
           (column->integers < column->total || column->long_or_padded || counts_rows(column));
}

static int compare_counts(const void *one, const void *other)
{
    const Value *a = one, *b = other;
    if (a->count != b->count)
        return a->count < b->count ? 1 : -1;
    return (a->key > b->key) - (a->key < b->key);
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

static bool is_named_code(const Column *column)
{
    return is_numbered(column, 'C') ||
           name_has(column->bare_name,
                    "id uid code type category categorical sparse cat zip pos position slot key "
                    "hash ");
}

static bool is_named_quantity(const Column *column)
{
    return is_numbered(column, 'I') ||
           name_has(column->bare_name, "age count cnt num n price amount cost gain loss hours days "
                                       "ms seconds duration size length score total sum ");
}

/* Without a header, a table of a user, an item, a label and perhaps a time. */
static bool is_unnamed_id(const ColumnSample *sample, const Column *column)
{
    if (column_sample_has_names(sample) || sample->count < 3 || sample->count > 4)
        return false;
    const char *third = sample->columns[2].role;
    return column < sample->columns + 2 && third && !strncmp(third, "label", strlen("label"));
}

static void guess_integers(const ColumnSample *sample, Column *column, ColumnAuc auc)
{
    if (is_named_code(column))
        column_decide(column, "category", "%zu whole numbers, named like codes", column->distinct);
    else if (column->long_or_padded && !name_has(column->bare_name, "bytes ms ns us "))
        column_decide(column, "category",
                      "%zu whole numbers, too long or too padded to be quantities",
                      column->distinct);
    else if (is_named_quantity(column))
        column_decide(column, "number", "whole numbers, named like a quantity");
    else if (column_is_named_entity(column) || is_unnamed_id(sample, column))
        column_decide(column, "category", "%zu ids", column->distinct);
    else if (column->distinct <= 2)
        column_decide(column, "category", "a flag");
    else if (is_spiky(column))
        column_decide(column, "category",
                      "%zu whole numbers whose common values stand apart, as codes do",
                      column->distinct);
    else if (auc.by_value > auc.by_size + 0.03 && column->rows >= MANY_ROWS)
        column_decide(column, "category",
                      "%zu whole numbers that tell more one by one than by size", column->distinct);
    else
        column_decide(column, "number", "whole numbers that spread like counts");
}

static void guess_single_values(const ColumnSample *sample, Column *column, ColumnAuc auc)
{
    bool is_numeric = column->numbers == column->total;
    if (is_numeric && name_is(column->bare_name, "sample_weight instance_weight example_weight "))
        column_decide(column, "weight", "by its name");
    else if (string_equals(column->type, "token"))
        column_decide(column, "category", "its declared type is token");
    else if (is_numeric && string_equals(column->type, "float"))
        column_decide(column, "number", "its declared type is float");
    else if (column->integers == column->total)
        guess_integers(sample, column, auc);
    else if (is_numeric)
        column_decide(column, "number", "fractions");
    else
        column_decide(column, "category", "text with %zu value%s%s", column->distinct,
                      column->distinct == 1 ? "" : "s",
                      20 * column->numbers > 19 * column->total ? ", though nearly all are numbers"
                                                                : "");
}

void guess_feature(const ColumnSample *sample, Column *column, const float *labels)
{
    if (!column->total) {
        column_decide(column, "ignore",
                      column->is_metadata ? "part of the envelope" : "empty throughout the sample");
        return;
    }
    ColumnAuc auc = guess_column_auc(column, labels);
    bool keeps_integers_for_ids = column_sample_has_format(sample, "slot multislot tensors ");
    if (column->most > 1)
        column_decide(column, column->list_role, "up to %zu of %zu values to a record",
                      column->most, column->distinct);
    else if (keeps_integers_for_ids && column->integers == column->total)
        column_decide(column, "category", "%zu ids", column->distinct);
    else if (guess_time(column, !column_sample_has_names(sample) && sample->count <= 4))
        auc = (ColumnAuc){0};
    else if (is_row_id(column))
        column_decide(column, "id", "different in every row, so there is nothing to learn from it");
    else if (column->list_role)
        column_decide(column, column->list_role, "lists such as %.40s", column->values->text);
    else
        guess_single_values(sample, column, auc);
    guess_leaks(column, labels, auc, sample->count);
}
