#include "trainer/tasks/init/column.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "readers/formats/number.h"
#include "trainer/tasks/init/language.h"
#include "trainer/tasks/init/words.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_COMMENT = 600, MOST_QUANTITY_DIGITS = 9 };

static void measure_number(Column *column, const Value *value, Slice text)
{
    size_t sign = *text.text == '-', digits = strspn(text.text + sign, "0123456789");
    column->numbers += value->count;
    column->least = fminf(column->least, value->number);
    column->largest = fmaxf(column->largest, value->number);
    if (sign + digits < text.size)
        return;
    column->integers += value->count;
    if (digits > MOST_QUANTITY_DIGITS || (digits > 1 && text.text[sign] == '0'))
        column->long_or_padded += value->count;
}

static void measure_value(Column *column, Value *value, Slice text)
{
    int64_t time;
    if (!words_include("0 1 -1 +1 true false yes no ? ", text))
        column->is_boolean = false;
    if (number_parse_local(text, DECIMAL_POINT, &value->number) ||
        number_parse_local(text, DECIMAL_COMMA, &value->number)) {
        measure_number(column, value, text);
        return;
    }
    value->number = NAN;
    if (words_include("? - ", text)) {
        column->numbers += value->count;
        column->integers += value->count;
    } else if (number_is_undefined(text)) {
        column->numbers += value->count;
    } else if (timestamp_parse(text.text, text.size, NULL, &time)) {
        column->dates += value->count;
    } else {
        size_t words = language_count_words(text);
        column->words += words * value->count;
        column->sentences += words >= FEWEST_PROSE_WORDS ? value->count : 0;
    }
}

void column_measure(Column *column)
{
    Bytes padded = {0};
    column->is_boolean = column->distinct > 0;
    column->least = column->largest = NAN;
    for (Value *value = column->values; value < column->values + column->distinct; value++) {
        padded.size = 0;
        bytes_append(&padded, value->text, strlen(value->text));
        measure_value(column, value, (Slice){padded.data, padded.size});
    }
    bytes_free(&padded);
}

void column_free(Column *column)
{
    free(column->name);
    free(column->bare_name);
    free(column->values);
    free((void *)column->firsts);
    free(column->list_role);
    free(column->role);
    free(column->reason);
    free(column->warning);
}

static void replace_text(char **text, const char *format, va_list arguments)
{
    char line[LONGEST_COMMENT];
    vsnprintf(line, sizeof line, format, arguments);
    free(*text);
    *text = string_copy(line);
}

void column_give_role(Column *column, const char *role)
{
    free(column->role);
    column->role = string_copy(role);
}

void column_decide(Column *column, const char *role, const char *reason, ...)
{
    va_list arguments;
    va_start(arguments, reason);
    replace_text(&column->reason, reason, arguments);
    va_end(arguments);
    column_give_role(column, role);
}

void column_warn(Column *column, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    replace_text(&column->warning, format, arguments);
    va_end(arguments);
    log_warning("%s", column->warning);
}

bool column_is_prose(const Column *column)
{
    return column->most == 1 && !column->list_role && !column->type &&
           2 * column->sentences > column->total;
}

bool column_is_unique(const Column *column)
{
    return column->present == column->rows && 100 * column->distinct >= 99 * column->rows;
}

LabelRank column_label_rank(const Column *column)
{
    const char *name = column->bare_name;
    if (name_has(name, "click clicked clk isclick "))
        return RANK_CLICK;
    if (name_has(name, "label target y "))
        return RANK_LABEL;
    if (name_has(name, "class outcome converted conversion response income "))
        return RANK_OUTCOME;
    if (name_ends_with(name, "verdict decision result labels clicks sentiment polarity relevant "
                             "relevance spam fraud churn churned survived bought purchased liked "
                             "installed attributed accepted approved success reward "))
        return RANK_EVENT;
    return RANK_NONE;
}

bool column_is_named_rating(const Column *column)
{
    return name_is(column->bare_name, "rating ratings stars star overall star_rating user_rating "
                                      "review_rating review_score book-rating ");
}

bool column_is_named_attribute(const Column *column)
{
    return name_has(column->bare_name,
                    "gender sex male female married marital race ethnicity age channel device "
                    "platform os browser mobile weekend holiday country region city language lang "
                    "source split fold variant arm group treatment segment member premium vip ");
}

bool column_is_named_entity(const Column *column)
{
    static const char ENTITIES[] =
        "user item customer brand product movie video song artist author seller shop store "
        "merchant ad adgroup advertiser campaign creative publisher site app session sku article "
        "occupation genre cate country region city zipcode postcode channel ";
    const char *name = column->bare_name;
    size_t size = strlen(name);
    if (size > 2 && !strcasecmp(name + size - 2, "id"))
        return words_include(ENTITIES, (Slice){name, size - 2 - (name[size - 3] == '_')});
    return name_ends_with(name, ENTITIES) && !name_has(name, "per n num count ");
}
