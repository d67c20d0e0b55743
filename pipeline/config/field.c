#include "pipeline/config/field.h"

#include "pipeline/base/memory.h"
#include "pipeline/config/condition.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static const struct {
    const char *word;
    unsigned role;
} ROLES[] = {{"label", ROLE_LABEL},
             {"target", ROLE_LABEL},
             {"tags", ROLE_LABEL},
             {"number", ROLE_NUMBER},
             {"numbers", ROLE_NUMBER},
             {"category", ROLE_CATEGORY},
             {"categories", ROLE_CATEGORY},
             {"sequence", ROLE_CATEGORY},
             {"weight", ROLE_WEIGHT},
             {"group", ROLE_GROUP},
             {"id", ROLE_ID},
             {"time", ROLE_TIME},
             {"text", ROLE_TEXT},
             {"words", ROLE_TEXT},
             {"answer", ROLE_ANSWER},
             {"offset", ROLE_OFFSET},
             {"end", ROLE_END},
             {"ignore", 0}};

/* The role whose word starts `text`, or -1. */
static int role_at(const char *text)
{
    size_t size = strcspn(text, ", \t");
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        if (strlen(ROLES[i].word) == size && !strncasecmp(text, ROLES[i].word, size))
            return (int)i;
    return -1;
}

/* A role's argument runs to the comma before the next role, so that it may hold commas itself. */
static char *read_argument(const char **text, bool *is_quoted)
{
    const char *start = *text + strspn(*text, " \t"), *end = strchrnul(start, ',');
    bool is_bare = **text == ',';
    const char *close = *start == '"' || *start == '\'' ? strchr(start + 1, *start) : NULL;
    if (close && !is_bare)
        end = strchrnul(close, ',');
    while (*end && !is_bare && role_at(end + 1 + strspn(end + 1, " \t")) < 0)
        end = strchrnul(end + 1, ',');
    *text = end + (*end != '\0');
    while (end > start && isspace((unsigned char)end[-1]))
        end--;
    *is_quoted = end - start >= 2 && (*start == '"' || *start == '\'') && end[-1] == *start;
    if (*is_quoted) {
        start++;
        end--;
    }
    return end > start ? string_slice(start, (size_t)(end - start)) : NULL;
}

/* A comparison is an operator, a space and a number. */
static void read_comparison(Field *field)
{
    static const struct {
        const char *text;
        unsigned outcomes;
    } OPERATORS[] = {{"< ", OUTCOME_BELOW},  {"<= ", OUTCOME_BELOW | OUTCOME_EQUAL},
                     {"> ", OUTCOME_ABOVE},  {">= ", OUTCOME_ABOVE | OUTCOME_EQUAL},
                     {"== ", OUTCOME_EQUAL}, {"!= ", OUTCOME_BELOW | OUTCOME_ABOVE}};
    for (size_t i = 0; i < COUNT_OF(OPERATORS); i++) {
        size_t size = strlen(OPERATORS[i].text);
        if (strncmp(field->positive, OPERATORS[i].text, size) != 0)
            continue;
        char *end;
        field->threshold = strtod(field->positive + size, &end);
        if (!*end && end > field->positive + size && isfinite(field->threshold))
            field->comparison = OPERATORS[i].outcomes;
    }
}

/* Reads WIDTH [SEPARATOR]. */
static bool read_width(Field *field, const char *argument, Error *error)
{
    char *end = NULL;
    unsigned long width = argument ? strtoul(argument, &end, 10) : 0;
    if (!width || width > MAX_NUMBERS || (*end && *end != ' '))
        return error_usage(error, "numbers needs a count up to %d, as in: numbers 13", MAX_NUMBERS);
    field->width = (uint32_t)width;
    const char *rest = end;
    bool is_quoted;
    if (*rest)
        field->separator = read_argument(&rest, &is_quoted);
    return true;
}

/* Reads the FIELD of `sequence FIELD [SEPARATOR]`. */
static bool read_shared(Field *field, const char **text, Error *error)
{
    const char *start = *text + strspn(*text, " \t");
    const char *quote = *start == '"' || *start == '\'' ? strchr(start + 1, *start) : NULL;
    size_t size = quote ? (size_t)(quote - ++start) : strcspn(start, ", \t");
    if (!size)
        return error_usage(error, "sequence needs the field whose ids it lists, as in: sequence "
                                  "item_id");
    *text = start + size + (quote != NULL);
    free(field->shared);
    field->shared = string_slice(start, size);
    field->key_seed = field_name_seed(start, size);
    return true;
}

/* Takes ownership of `argument`. */
static bool add_role(Field *field, int index, char *argument, Error *error)
{
    const char *word = ROLES[index].word;
    char **member = NULL;
    if (!strcmp(word, "label"))
        member = &field->positive;
    else if (!strcmp(word, "categories") || !strcmp(word, "sequence"))
        member = &field->separator;
    else if (!strcmp(word, "time"))
        member = &field->pattern;
    bool valid = true;
    if (field->roles & ROLES[index].role)
        valid = error_usage(error, "the role %s is given twice", word);
    field->roles |= ROLES[index].role;
    field->is_target |= !strcmp(word, "target");
    field->is_per_word |= !strcmp(word, "words") || !strcmp(word, "tags");
    field->many |= member == &field->separator || field->is_per_word;
    if (valid && member) {
        free(*member);
        *member = argument;
        return true;
    }
    if (valid && !strcmp(word, "numbers")) {
        free(field->separator);
        field->separator = NULL;
        valid = read_width(field, argument, error);
    } else if (valid && argument) {
        valid = error_usage(error, "\"%s\" cannot follow %s", argument, word);
    }
    free(argument);
    return valid;
}

/* Of the words for one of its roles, the one that describes the field. */
static const char *role_word(const Field *field, unsigned role, const char *usual)
{
    if (role == ROLE_TEXT)
        return field->is_per_word ? "words" : "text";
    if (role == ROLE_LABEL && field->is_per_word)
        return "tags";
    if (role == ROLE_LABEL)
        return field->is_target ? "target" : "label";
    if (role == ROLE_NUMBER)
        return field->width > 1 ? "numbers" : "number";
    if (role == ROLE_CATEGORY && field->shared)
        return "sequence";
    if (role == ROLE_CATEGORY)
        return field->many ? "categories" : "category";
    return usual;
}

static char *declare(const Field *field)
{
    Bytes text = {0};
    for (size_t i = 0; i < COUNT_OF(ROLES); i++) {
        unsigned role = ROLES[i].role;
        bool is_plural = i > 0 && ROLES[i - 1].role == role;
        if ((role ? !(field->roles & role) : field->roles) ||
            strcmp(ROLES[i].word, role_word(field, role, ROLES[i].word)) != 0)
            continue;
        bytes_print(&text, "%s%s", text.size ? ", " : "", ROLES[i].word);
        const char *argument = NULL;
        if (role == ROLE_LABEL)
            argument = field->positive;
        else if (is_plural)
            argument = field->separator;
        else if (role == ROLE_TIME)
            argument = field->pattern;
        if (role == ROLE_NUMBER && is_plural)
            bytes_print(&text, " %u", field->width);
        if (role == ROLE_CATEGORY && field->shared)
            bytes_print(&text, strpbrk(field->shared, ", \t'") ? " \"%s\"" : " %s", field->shared);
        if (argument)
            bytes_print(&text, role == ROLE_LABEL && field->comparison ? " %s" : " \"%s\"",
                        argument);
    }
    return text.data;
}

bool field_read_roles(Field *field, const char *text, Error *error)
{
    field->width = 1;
    field->key_seed = field->seed;
    while (*(text += strspn(text, " \t"))) {
        int index = role_at(text);
        if (index < 0) {
            error_usage(error, "\"%s\" is not a role", text);
            return error_hint(error,
                              "The roles are label, target, number, numbers, category, categories, "
                              "sequence, weight, group, id, time, text, answer, offset, "
                              "words, tags, end and ignore.");
        }
        text += strlen(ROLES[index].word);
        if (!strcmp(ROLES[index].word, "sequence") && !read_shared(field, &text, error))
            return false;
        bool is_quoted;
        if (!add_role(field, index, read_argument(&text, &is_quoted), error))
            return false;
        if (ROLES[index].role == ROLE_LABEL && field->positive && !is_quoted)
            read_comparison(field);
    }
    field->declaration = declare(field);
    if (field->separator) {
        char *written = field->separator;
        field->separator = string_unescape(written);
        free(written);
    }
    return true;
}

void field_drop_comparison(Field *field)
{
    field->comparison = 0;
    free(field->declaration);
    field->declaration = declare(field);
}

uint64_t field_name_seed(const char *name, size_t size)
{
    char *lower = string_lower(name, size);
    uint64_t seed = XXH3_64bits(lower, size);
    free(lower);
    return seed;
}

void field_free(Field *field)
{
    free(field->name);
    free(field->declaration);
    derived_free(field->derived);
    free(field->positive);
    free(field->separator);
    free(field->pattern);
    free(field->shared);
}
