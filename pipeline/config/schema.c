#include "pipeline/config/schema.h"

#include "pipeline/base/memory.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static const struct {
    const char *word;
    unsigned role;
} ROLES[] = {{"label", ROLE_LABEL},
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
             {"answer", ROLE_ANSWER},
             {"offset", ROLE_OFFSET},
             {"ignore", 0}};

static const char *digits_before(const char *start, const char *end)
{
    while (end > start && isdigit((unsigned char)end[-1]))
        end--;
    return end;
}

bool schema_expand_range(const char *name, Strings *names, Error *error)
{
    const char *dots = strstr(name, ".."), *end = name + strlen(name);
    const char *low = dots ? digits_before(name, dots) : NULL;
    const char *high = dots ? digits_before(dots + 2, end) : NULL;
    int stem = dots ? (int)(low - name) : 0;
    bool is_range = dots && low < dots && high < end &&
                    (high == dots + 2 ||
                     (high - dots - 2 == stem && !strncasecmp(name, dots + 2, (size_t)stem)));
    if (!is_range) {
        strings_add(names, name);
        return true;
    }
    unsigned long first = strtoul(low, NULL, 10), last = strtoul(high, NULL, 10);
    if (first > last || last - first >= MAX_FIELDS)
        return error_usage(error, "%s is not a rising range of at most %d names", name, MAX_FIELDS);
    for (unsigned long i = 0; i <= last - first; i++) {
        char *one = string_format("%.*s%0*lu", stem, name, (int)(dots - low), first + i);
        strings_add(names, one);
        free(one);
    }
    return true;
}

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
    field->key_seed = schema_name_seed(start, size);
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
    field->many |= member == &field->separator;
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

static bool read_roles(Field *field, const char *text, Error *error)
{
    field->width = 1;
    field->key_seed = field->seed;
    while (*(text += strspn(text, " \t"))) {
        int index = role_at(text);
        if (index < 0) {
            error_usage(error, "\"%s\" is not a role", text);
            return error_hint(
                error, "The roles are label, number, numbers, category, categories, "
                       "sequence, weight, group, id, time, text, answer, offset and ignore.");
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

static char *copy_lower(const char *name, size_t size)
{
    char *lower = string_slice(name, size);
    for (size_t i = 0; i < size; i++)
        lower[i] = (char)tolower((unsigned char)lower[i]);
    return lower;
}

uint64_t schema_name_seed(const char *name, size_t size)
{
    char *lower = copy_lower(name, size);
    uint64_t seed = XXH3_64bits(lower, size);
    free(lower);
    return seed;
}

static void field_free(Field *field)
{
    free(field->name);
    free(field->declaration);
    derived_free(field->derived);
    free(field->positive);
    free(field->separator);
    free(field->pattern);
    free(field->shared);
}

/* The slot that has this seed's field, or else the empty one that would. */
static uint16_t *slot_of(const Schema *schema, uint64_t seed)
{
    for (uint64_t at = seed;; at++) {
        uint16_t *slot = &schema->slots[at & (schema->slot_count - 1)];
        if (!*slot || schema->fields[*slot - 1].seed == seed)
            return slot;
    }
}

void schema_index(Schema *schema)
{
    schema->named_count = MAXIMUM(schema->named_count, schema->count);
    for (schema->slot_count = 16; schema->slot_count < 4 * schema->named_count;)
        schema->slot_count *= 2;
    free(schema->slots);
    schema->slots = memory_allocate(schema->slot_count, sizeof *schema->slots);
    for (size_t i = 0; i < schema->named_count; i++) {
        Field *field = &schema->fields[i];
        field->direct_roles = field->conditions || field->is_exploded ? 0 : field->roles;
        *slot_of(schema, field->seed) = (uint16_t)(i + 1);
    }
}

/* The command line may change a field that the file lists, even one within a range. */
static bool add_field(Schema *schema, size_t *capacity, const char *name, const Setting *setting,
                      Error *error)
{
    Field *field = (Field *)schema_find(schema, name, strlen(name));
    if (field && !setting->overriding)
        return error_usage(error, "it is listed twice");
    if (!field && schema->count == MAX_FIELDS)
        return error_usage(error, "there are more than %d fields", MAX_FIELDS);
    if (field) {
        field_free(field);
    } else {
        ARRAY_RESERVE(schema->fields, *capacity, schema->count + 1);
        field = &schema->fields[schema->count++];
        schema->named_count = schema->count;
    }
    *field = (Field){.name = string_copy(name), .seed = schema_name_seed(name, strlen(name))};
    if (2 * schema->count > schema->slot_count)
        schema_index(schema);
    *slot_of(schema, field->seed) = (uint16_t)(field - schema->fields + 1);
    return read_roles(field, setting->value, error);
}

static bool add_derived(Schema *schema, size_t *capacity, const Setting *setting, Error *error)
{
    if (schema_find(schema, setting->key, strlen(setting->key)))
        return error_usage(error, "another field has that name");
    Derived *derived = derived_parse(setting->value, error);
    if (!derived)
        return false;
    Setting declared = {.value = derived_declare(derived)};
    bool added = add_field(schema, capacity, setting->key, &declared, error);
    free(declared.value);
    if (added)
        schema->fields[schema->count - 1].derived = derived;
    else
        derived_free(derived);
    return added;
}

static void add_parents(Schema *schema, const char *name)
{
    char *lower = copy_lower(name, strlen(name));
    for (const char *dot = lower; (dot = strchr(dot, '.')); dot++) {
        schema->parents = schema->parents ? schema->parents : json_object();
        json_object_setn_new_nocheck(schema->parents, lower, (size_t)(dot - lower), json_true());
    }
    free(lower);
}

bool schema_has_parent(const Schema *schema, const char *name, size_t size)
{
    char lower[256];
    if (!schema->parents || size > sizeof lower)
        return false;
    for (size_t i = 0; i < size; i++)
        lower[i] = (char)tolower((unsigned char)name[i]);
    return json_object_getn(schema->parents, lower, size);
}

static bool check_sequence(const Schema *schema, const Field *field, Error *error)
{
    const Field *shared = schema_find(schema, field->shared, strlen(field->shared));
    if (shared && (shared->roles & ROLE_CATEGORY) && !shared->shared)
        return true;
    return error_usage(error, "field %s is a sequence of %s, which is not a category of [fields]",
                       field->name, field->shared);
}

static bool number_fields(Schema *schema, Error *error)
{
    for (Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (schema->roles & field->roles & (ROLE_WEIGHT | ROLE_GROUP | ROLE_ID | ROLE_TIME))
            return error_usage(error,
                               "field %s: only one field may be the weight, the group, the "
                               "id or the time",
                               field->name);
        if (field->shared && !check_sequence(schema, field, error))
            return false;
        schema->roles |= field->roles;
        field->index = (uint16_t)(field - schema->fields);
        if (field->roles)
            add_parents(schema, field->name);
        field->width = field->roles & ROLE_NUMBER ? field->width : 0;
        field->number = schema->numbers;
        schema->numbers += field->width;
        if (field->roles & ROLE_LABEL)
            field->label = schema->labels++;
        schema->texts += (field->roles & ROLE_TEXT) != 0;
        if (field->roles & ROLE_CATEGORY)
            field->category = (uint16_t)schema->categories++;
        if (schema->numbers > MAX_NUMBERS)
            return error_usage(error, "the fields hold more than %d numbers", MAX_NUMBERS);
    }
    return true;
}

static bool is_within(const char *name, size_t size, const char *list)
{
    size_t own = strlen(list);
    return size >= own && !strncasecmp(name, list, own) && (size == own || name[own] == '.');
}

bool schema_is_exploded(const Schema *schema, const char *name, size_t size)
{
    for (size_t i = 0; i < schema->exploded.count; i++)
        if (is_within(name, size, schema->exploded.items[i]))
            return true;
    return false;
}

static bool add_condition(Schema *schema, const char *text, Error *error)
{
    Condition *condition = &schema->conditions[schema->condition_count++];
    if (!condition_parse(condition, text, error))
        return error_prefix(error, "data.where = %s", text);
    const char *name = condition->name;
    Field *field = (Field *)schema_find(schema, name, strlen(name));
    if (field && field->derived)
        return error_usage(
            error, "data.where cannot test %s, which is computed from the records that it keeps",
            name);
    if (!field) {
        schema->fields = memory_resize(schema->fields, schema->named_count + 1, sizeof(Field));
        field = &schema->fields[schema->named_count];
        *field = (Field){.name = string_copy(name),
                         .index = (uint16_t)schema->named_count++,
                         .seed = schema_name_seed(name, strlen(name))};
    }
    field->conditions |= 1U << (schema->condition_count - 1);
    add_parents(schema, name);
    schema_index(schema);
    return true;
}

static bool add_exploded(Schema *schema, const char *list, Error *error)
{
    bool is_used = false;
    strings_add(&schema->exploded, list);
    for (Field *field = schema->fields; field < schema->fields + schema->named_count; field++)
        if (field_is_read(field) && is_within(field->name, strlen(field->name), list)) {
            is_used = field->is_exploded = true;
            schema->element_conditions |= field->conditions;
        }
    return is_used || error_usage(error,
                                  "data.explode = %s, and [fields] has neither that list nor a key "
                                  "within it, such as %s.id",
                                  list, list);
}

bool schema_add_selection(Schema *schema, const Config *config, Error *error)
{
    const Strings *where = &config->data.where, *explode = &config->data.explode;
    if (!schema->count)
        return true;
    if (where->count > MOST_CONDITIONS)
        return error_usage(error, "data.where may have up to %d conditions", MOST_CONDITIONS);
    schema->conditions = memory_allocate(where->count, sizeof(Condition));
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < where->count; i++)
        is_valid = add_condition(schema, where->items[i], error);
    for (size_t i = 0; is_valid && i < explode->count; i++)
        is_valid = add_exploded(schema, explode->items[i], error);
    schema_index(schema);
    return is_valid;
}

bool schema_build(Schema *schema, const Config *config, Error *error)
{
    if (schema_build_fields(schema, config, error) && schema_add_selection(schema, config, error))
        return true;
    schema_free(schema);
    return false;
}

bool schema_build_fields(Schema *schema, const Config *config, Error *error)
{
    *schema = (Schema){0};
    size_t capacity = 0;
    bool built = true;
    for (size_t i = 0; built && i < config->setting_count; i++) {
        const Setting *setting = &config->settings[i];
        if (strcmp(setting->section, "fields") != 0)
            continue;
        Strings names = {0};
        built = schema_expand_range(setting->key, &names, error) ||
                error_prefix(error, "%s", setting->origin);
        for (size_t j = 0; built && j < names.count; j++)
            built = add_field(schema, &capacity, names.items[j], setting, error) ||
                    error_prefix(error, "%s: field %s", setting->origin, names.items[j]);
        strings_free(&names);
    }
    for (const Setting *at = config->settings;
         built && at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "features") && setting_names_field(at) && *at->value)
            built = add_derived(schema, &capacity, at, error) ||
                    error_prefix(error, "%s: feature %s", at->origin, at->key);
    if (built && number_fields(schema, error))
        return true;
    schema_free(schema);
    return false;
}

void schema_free(Schema *schema)
{
    for (size_t i = 0; i < schema->named_count; i++)
        field_free(&schema->fields[i]);
    for (size_t i = 0; i < schema->condition_count; i++)
        condition_free(&schema->conditions[i]);
    free(schema->conditions);
    strings_free(&schema->exploded);
    free(schema->fields);
    free(schema->slots);
    json_decref(schema->parents);
    *schema = (Schema){0};
}

const Field *schema_find(const Schema *schema, const char *name, size_t size)
{
    size_t slot = schema->count ? *slot_of(schema, schema_name_seed(name, size)) : 0;
    return slot ? &schema->fields[slot - 1] : NULL;
}
