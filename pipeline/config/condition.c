#include "pipeline/config/condition.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"

#include <stdlib.h>
#include <string.h>

/* Of those that start at one place, the first wins. */
static const struct {
    const char *text;
    unsigned outcomes;
    bool is_negated, takes_list;
} OPERATORS[] = {{" not in ", OUTCOME_EQUAL, true, true},
                 {" in ", OUTCOME_EQUAL, false, true},
                 {"==", OUTCOME_EQUAL, false, false},
                 {"!=", OUTCOME_EQUAL, true, false},
                 {"<=", OUTCOME_BELOW | OUTCOME_EQUAL, false, false},
                 {">=", OUTCOME_ABOVE | OUTCOME_EQUAL, false, false},
                 {"<", OUTCOME_BELOW, false, false},
                 {">", OUTCOME_ABOVE, false, false},
                 {"=", OUTCOME_EQUAL, false, false}};

bool condition_read_number(const char *text, size_t size, long double *number)
{
    char copy[64], *end;
    if (!size || size >= sizeof copy)
        return false;
    memcpy(copy, text, size);
    copy[size] = '\0';
    if (strspn(copy, "0123456789+-.eE") != size)
        return false;
    *number = strtold(copy, &end);
    return !*end;
}

static bool is_quote(char byte)
{
    return byte == '"' || byte == '\'';
}

static bool has_further_condition(const char *constant)
{
    bool has_conjunction = strcasestr(constant, " and ") || strcasestr(constant, " or ");
    return strpbrk(constant, "=<>") || strstr(constant, "&&") || strstr(constant, "||") ||
           (has_conjunction && strstr(constant, " in "));
}

/* Takes a constant, which ends at one of `stops` unless it is quoted. */
static bool take_constant(const char **text, const char *stops, Strings *constants, bool *is_quoted,
                          Error *error)
{
    const char *start = *text + strspn(*text, " "), *end;
    if (is_quote(*start)) {
        *is_quoted = true;
        end = strchr(start + 1, *start);
        if (!end)
            return error_usage(error, "a quote is not closed");
        *text = end + 1 + strspn(end + 1, " ");
        strings_add_slice(constants, start + 1, (size_t)(end - start - 1));
        if (!**text || strchr(stops, **text))
            return true;
    } else {
        *text = end = start + strcspn(start, stops);
        while (end > start && end[-1] == ' ')
            end--;
        strings_add_slice(constants, start, (size_t)(end - start));
        const char *added = constants->items[constants->count - 1];
        if (!*added)
            return error_usage(error, "a value is missing; null stands for a missing one");
        if (*stops && !strcasecmp(added, "null"))
            return error_usage(error, "null takes only == and !=");
        if (!has_further_condition(added))
            return true;
    }
    error_usage(error, "it must be one condition");
    return error_hint(error,
                      "Repeat the key for conditions that must all hold, use `in` for "
                      "alternatives, and quote a name or a value that has an operator in it.");
}

static bool read_constants(Condition *condition, const char *text, bool takes_list, bool *is_quoted,
                           Error *error)
{
    text += strspn(text, " ");
    size_t size = strlen(text);
    bool is_bracketed =
        takes_list && size > 1 && strchr("([{", *text) && strchr(")]}", text[size - 1]);
    char *inner = string_slice(text + is_bracketed, size - (is_bracketed ? 2 : 0));
    const char *rest = inner;
    bool is_valid;
    do
        is_valid =
            take_constant(&rest, takes_list ? "," : "", &condition->constants, is_quoted, error);
    while (is_valid && *rest++);
    free(inner);
    return is_valid;
}

/* A quoted constant is text, unless it is a date. */
static void find_kind(Condition *condition, bool is_quoted)
{
    const Strings *constants = &condition->constants;
    size_t numbers = 0, times = 0;
    condition->values = memory_allocate(constants->count, sizeof *condition->values);
    for (size_t i = 0; i < constants->count; i++) {
        const char *text = constants->items[i];
        int64_t time;
        if (condition_read_number(text, strlen(text), &condition->values[i])) {
            numbers += !is_quoted;
        } else if (timestamp_parse(text, strlen(text), NULL, &time)) {
            condition->values[i] = time;
            times++;
        }
    }
    if (numbers == constants->count)
        condition->kind = CONSTANT_NUMBER;
    else if (times == constants->count)
        condition->kind = CONSTANT_TIME;
    else if (!is_quoted && constants->count == 1 && !strcasecmp(constants->items[0], "null"))
        condition->kind = CONSTANT_NULL;
}

/* Refuses an unquoted text that was probably meant as something else, and would keep the wrong
 * records. */
static bool check_text(const Condition *condition, bool takes_list, Error *error)
{
    const char *constant = condition->constants.items[0];
    if (condition->outcomes != OUTCOME_EQUAL && *constant >= '0' && *constant <= '9') {
        error_usage(error, "%s is neither a number nor an ISO time", constant);
        return error_hint(error, "Write 9.5 or 2026-01-31. Quote a text to compare its bytes.");
    }
    if (condition->is_negated && !takes_list && strchr(constant, ',')) {
        error_usage(error, "!= takes one value");
        return error_hint(error, "Use `not in` for several, or quote a value that has a comma.");
    }
    return true;
}

bool condition_parse(Condition *condition, const char *text, Error *error)
{
    *condition = (Condition){.text = string_copy(text)};
    const char *found = NULL, *quote = is_quote(*text) ? strchr(text + 1, *text) : NULL;
    size_t which = 0;
    for (size_t i = 0; i < COUNT_OF(OPERATORS); i++) {
        const char *at = strstr(quote ? quote : text, OPERATORS[i].text);
        if (at && (!found || at < found)) {
            found = at;
            which = i;
        }
    }
    const char *end = found;
    while (end && end > text && end[-1] == ' ')
        end--;
    if (!end || end == text) {
        error_usage(error, "it needs a name, an operator and a value, as in: country == US");
        return error_hint(error, "The operators are == != < <= > >= in, and not in.");
    }
    size_t quotes = quote && quote + 1 == end;
    condition->name = string_slice(text + quotes, (size_t)(end - text) - 2 * quotes);
    condition->outcomes = OPERATORS[which].outcomes;
    condition->is_negated = OPERATORS[which].is_negated;
    bool is_quoted = false;
    if (!read_constants(condition, found + strlen(OPERATORS[which].text),
                        OPERATORS[which].takes_list, &is_quoted, error))
        return false;
    find_kind(condition, is_quoted);
    if (condition->kind == CONSTANT_TEXT && !is_quoted)
        return check_text(condition, OPERATORS[which].takes_list, error);
    if (condition->kind != CONSTANT_NULL)
        return true;

    /* Every value that is present matches, so == null is the negated form. */
    condition->is_negated = !condition->is_negated;
    return condition->outcomes == OUTCOME_EQUAL || error_usage(error, "null takes only == and !=");
}

void condition_free(Condition *condition)
{
    free(condition->text);
    free(condition->name);
    strings_free(&condition->constants);
    free(condition->values);
}
