#include "trainer/tasks/init/column_names.h"

#include "pipeline/base/json.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/header.h"
#include "trainer/tasks/init/settings.h"

#include <ctype.h>
#include <stdlib.h>

static char *copy_lower(const char *name, size_t size)
{
    char *lower = string_slice(name, size);
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return lower;
}

/* These take the start of a name, and ignore letter case. */
static bool set_has(const json_t *set, const char *name, size_t size)
{
    char *lower = copy_lower(name, size);
    bool found = json_object_get(set, lower);
    free(lower);
    return found;
}

/* False if it was there already. */
static bool set_add(json_t *set, const char *name, size_t size)
{
    size_t before = json_object_size(set);
    char *lower = copy_lower(name, size);
    json_object_set_new_nocheck(set, lower, json_true());
    free(lower);
    return json_object_size(set) > before;
}

/* The set of names that are objects, or lists of objects, in some record. */
static json_t *find_parents(const Strings *names, const json_t *cells)
{
    json_t *parents = json_object();
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (set_has(cells, name, strlen(name)))
            continue;
        for (const char *dot = name; (dot = strchr(dot, '.')); dot++)
            set_add(parents, name, (size_t)(dot - name));
    }
    return parents;
}

/* Whether the first input has a header, and the name is neither a cell of it nor a key within one.
 */
static bool is_of_later_input(const char *name, const json_t *cells)
{
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++)
        if (set_has(cells, name, (size_t)(dot - name)))
            return false;
    return json_object_size(cells) && !set_has(cells, name, strlen(name));
}

static bool has_member(const Strings *names, const char *prefix, const char *member)
{
    size_t skipped = strlen(prefix), size = strlen(member);
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (!strncmp(name, prefix, skipped) && !strncmp(name + skipped, member, size) &&
            (!name[skipped + size] || name[skipped + size] == '.'))
            return true;
    }
    return false;
}

/* What the names of the record within an envelope start with. It is empty without an envelope. */
static const char *find_envelope(const Strings *names, const json_t *parents)
{
    if (json_object_get(parents, "payload.after") && has_member(names, "payload.", "op"))
        return "payload.after.";
    if (json_object_get(parents, "after") &&
        (has_member(names, "", "op") || has_member(names, "", "before")))
        return "after.";
    if (json_object_get(parents, "payload") && has_member(names, "", "schema"))
        return "payload.";
    return "";
}

/* [fields] would take a name such as 1..3 for a range, and has no way to write a line break. */
static bool can_be_listed(const char *name)
{
    Strings expanded = {0};
    bool is_plain = schema_expand_range(name, &expanded, &(Error){0}) &&
                    !strcmp(expanded.items[0], name) && !strpbrk(name, "\r\n");
    strings_free(&expanded);
    return is_plain;
}

static Column name_column(const char *name, const char *envelope)
{
    const char *bare = name + strlen(envelope), *type = header_declared_type(bare);
    return (Column){.name = string_copy(name),
                    .bare_name = string_slice(bare, strlen(bare) - (type ? strlen(type) + 1 : 0)),
                    .type = type};
}

/* The size of the envelope's member that this name is in: `source`, for source.db. */
static size_t member_size(const char *name, const char *envelope)
{
    size_t shared = 0;
    for (size_t i = 0; envelope[i] && name[i] == envelope[i]; i++)
        if (name[i] == '.')
            shared = i + 1;
    return shared + strcspn(name + shared, ".");
}

ColumnNames column_names_choose(const Strings *names, const Strings *header)
{
    json_t *cells = json_object(), *members = json_object();
    for (size_t i = 0; i < header->count; i++)
        set_add(cells, header->items[i], strlen(header->items[i]));
    json_t *taken = find_parents(names, cells);
    const char *envelope = find_envelope(names, taken);
    ColumnNames found = {.columns = memory_allocate(names->count, sizeof(Column)),
                         .has_changes = strstr(envelope, "after.")};
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        size_t size = member_size(name, envelope);
        if (is_of_later_input(name, cells))
            continue;
        if (!*name) {
            settings_append_comment(&found.notes, "A column without a name is ignored.");
        } else if (!can_be_listed(name)) {
            log_once("warning: the column \"%s\" is left out, since [fields] cannot name it", name);
            settings_append_comment(&found.notes, "[fields] cannot name the column %s.", name);
        } else if (!strncmp(name, envelope, strlen(envelope))) {
            if (set_add(taken, name, strlen(name)))
                found.columns[found.count++] = name_column(name, envelope);
        } else if ((strncmp(name, envelope, size) != 0 || envelope[size] != '.') &&
                   set_add(members, name, size)) {
            found.columns[found.count++] = (Column){.name = string_slice(name, size),
                                                    .bare_name = string_copy(""),
                                                    .is_metadata = true};
        }
    }
    json_decref(cells);
    json_decref(taken);
    json_decref(members);
    return found;
}
