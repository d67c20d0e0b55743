/* The list of keys in `--help` and docs/config.md. */
#include "pipeline/config/key_types.h"
#include "pipeline/config/scope.h"

#include <string.h>

/* Appends one sentence for each value, which names all the tasks that have it. */
static void describe_task_defaults(Bytes *out, const Key *key, const TaskDefaults *tasks,
                                   size_t count)
{
    for (size_t first = 0; first < count; first++) {
        const char *value = key_default(tasks[first].defaults, key);
        size_t earlier = 0, later = 0;
        for (size_t i = 0; value && i < count; i++)
            if (string_equals(key_default(tasks[i].defaults, key), value)) {
                earlier += i < first;
                later += i > first;
            }
        if (!value || earlier)
            continue;
        bytes_print(out, " The default is %s for %s", value, tasks[first].task);
        for (size_t i = first + 1; i < count; i++)
            if (string_equals(key_default(tasks[i].defaults, key), value))
                bytes_print(out, "%s%s", --later ? ", " : " and ", tasks[i].task);
        bytes_print(out, ".");
    }
}

static void append_text(Bytes *out, const char *text, bool markdown)
{
    for (const char *c = text; *c; c++)
        bytes_print(out, markdown && strchr("*_|", *c) ? "\\%c" : "%c", *c);
}

static void describe_scope(Bytes *out, const Key *key, bool markdown)
{
    Bytes scope = {0};
    scope_describe(&scope, key->scope);
    if (markdown)
        bytes_print(out, " | ");
    else if (scope.size)
        bytes_print(out, "\n      Applies where ");
    if (scope.size)
        append_text(out, scope.data, markdown);
    if (markdown)
        bytes_print(out, " |");
    else if (scope.size)
        bytes_print(out, ".");
    bytes_free(&scope);
}

void config_describe(Bytes *out, const TaskDefaults *tasks, size_t task_count, bool markdown)
{
    static const char HEADING[] =
        "\n### [%s]\n\n| key | default | meaning | applies where |\n|---|---|---|---|\n";
    for (const Key *key = KEYS; key < KEYS + KEYS_IN_TABLE; key++) {
        if (key == KEYS || strcmp(key[-1].section, key->section) != 0)
            bytes_print(out, markdown ? HEADING : "\n[%s]\n", key->section);
        bytes_print(out, markdown ? "| `%s` | %s | " : "  %s = %s\n      ", key->name,
                    key->fallback);
        append_text(out, key->help, markdown);
        if (key_takes_a_word(key))
            bytes_print(out, " One of: %s.", key->rule);
        describe_task_defaults(out, key, tasks, task_count);
        describe_scope(out, key, markdown);
        bytes_print(out, "\n");
    }
}
