#include "pipeline/config/derived.h"

#include "pipeline/base/memory.h"
#include "pipeline/config/key_types.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* In the order of DerivedKind. */
static const struct {
    const char *name, *usage;
    size_t fewest, most; /* arguments */
} FUNCTIONS[] = {{"hour", "hour(TIME)", 1, 1},
                 {"weekday", "weekday(TIME)", 1, 1},
                 {"count", "count(FIELD) or count(FIELD*FIELD, HALF_LIFE)", 1, 2},
                 {"rate", "rate(FIELD) or rate(FIELD*FIELD, HALF_LIFE)", 1, 2},
                 {"history", "history(ITEM, USER, LENGTH)", 3, 3}};

static bool read_half_life(Derived *derived, const char *text, Error *error)
{
    double seconds;
    if (!isalpha((unsigned char)text[strlen(text) - !!*text]) ||
        !KEY_DURATION.parse(&(Key){.rule = "0.001..3e10"}, text, &seconds))
        return error_usage(error, "\"%s\" is not a half-life, such as 30m or 7d", text);
    derived->half_life = (int64_t)(seconds * 1000 + 0.5);
    return true;
}

static bool read_length(Derived *derived, const char *text, Error *error)
{
    char *end;
    unsigned long length = strtoul(text, &end, 10);
    derived->length = (uint32_t)length;
    return (!*end && length && length <= LONGEST_HISTORY) ||
           error_usage(error, "a history's length is from 1 to %d", LONGEST_HISTORY);
}

static bool read_arguments(Derived *derived, const Strings *arguments, Error *error)
{
    DerivedKind kind = derived->kind;
    if (arguments->count < FUNCTIONS[kind].fewest || arguments->count > FUNCTIONS[kind].most)
        return error_usage(error, "write it as %s", FUNCTIONS[kind].usage);
    bool has_subject = kind != DERIVED_COUNT && kind != DERIVED_RATE;
    if (has_subject)
        derived->subject = string_copy(arguments->items[0]);
    if (!derived_has_state(derived))
        return true;
    strings_split(&derived->keys, arguments->items[has_subject], '*');
    if (!derived->keys.count || derived->keys.count > MOST_KEY_FIELDS)
        return error_usage(error, "it may cross from 1 to %d fields", MOST_KEY_FIELDS);
    if (kind == DERIVED_HISTORY)
        return read_length(derived, arguments->items[2], error);
    return arguments->count < 2 || read_half_life(derived, arguments->items[1], error);
}

static char *define(const Derived *derived)
{
    Bytes text = {0};
    bytes_print(&text, "%s(%s", FUNCTIONS[derived->kind].name,
                derived->subject ? derived->subject : "");
    for (size_t i = 0; i < derived->keys.count; i++)
        bytes_print(&text, "%s%s", i ? "*" : derived->subject ? ", " : "", derived->keys.items[i]);
    if (derived->length)
        bytes_print(&text, ", %u", derived->length);
    if (derived->half_life)
        bytes_print(&text, ", %" PRId64 "ms", derived->half_life);
    bytes_print(&text, ")");
    return text.data;
}

Derived *derived_parse(const char *text, Error *error)
{
    size_t size = strcspn(text, " ("), kind = 0;
    while (kind < COUNT_OF(FUNCTIONS) && (strlen(FUNCTIONS[kind].name) != size ||
                                          strncasecmp(text, FUNCTIONS[kind].name, size) != 0))
        kind++;
    const char *open = text + size + strspn(text + size, " "), *close = strrchr(text, ')');
    if (kind == COUNT_OF(FUNCTIONS) || *open != '(' || !close || close[1]) {
        error_usage(error, "\"%s\" is not a feature", text);
        error_hint(error, "The features are hour(TIME), weekday(TIME), count(FIELD), rate(FIELD) "
                          "and history(ITEM, USER, LENGTH). The keys of [features] are delay, "
                          "smoothing and max_memory.");
        return NULL;
    }
    Derived *derived = memory_allocate(1, sizeof *derived);
    derived->kind = (DerivedKind)kind;
    char *inside = string_slice(open + 1, (size_t)(close - open - 1));
    Strings arguments = {0};
    strings_split(&arguments, inside, ',');
    bool is_valid = read_arguments(derived, &arguments, error);
    strings_free(&arguments);
    free(inside);
    if (!is_valid) {
        derived_free(derived);
        return NULL;
    }
    derived->definition = define(derived);
    return derived;
}

void derived_free(Derived *derived)
{
    if (!derived)
        return;
    free(derived->subject);
    strings_free(&derived->keys);
    free(derived->definition);
    free(derived);
}

char *derived_declare(const Derived *derived)
{
    if (derived->kind == DERIVED_HISTORY)
        return string_format("sequence \"%s\"", derived->subject);
    return string_copy(derived_has_state(derived) ? "number" : "category");
}
