#include "readers/formats/column_plan.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/dialect.h"

#include <stdlib.h>

enum { MOST_BYTES_SHOWN = 300 };

static unsigned simple_role_of(const Decoding *decoding, const Field *field)
{
    bool is_single = !field->many && field->width <= 1;
    bool is_simple = (field->direct_roles == ROLE_CATEGORY && !field->many) ||
                     (field->direct_roles == ROLE_NUMBER && field->width == 1) ||
                     (field->direct_roles == ROLE_LABEL && is_single && !decoding->codec);
    return is_simple ? field->roles : 0;
}

/* A partial schema leaves gaps in the examples. */
static bool are_adjacent(const Field *before, const Field *field)
{
    if (field->roles == ROLE_NUMBER)
        return before->number + 1 == field->number;
    return before->category + 1 == field->category;
}

/* Whether the binding continues the run of numbers or categories that `before` is in. */
static bool continues_run(const Binding *before, const Binding *binding)
{
    return (binding->simple_role & (ROLE_NUMBER | ROLE_CATEGORY)) &&
           before->simple_role == binding->simple_role && before->field + 1 == binding->field &&
           before->column + 1 == binding->column && are_adjacent(before->field, binding->field);
}

static bool is_key_of(const char *name, const char *parent)
{
    size_t size = strlen(parent);
    return !strncasecmp(name, parent, size) && name[size] == '.';
}

/* A column is not nested if its keys have columns of their own. Without fields, every named column
 * is searched for keys. */
static bool is_nested(const Schema *schema, const Strings *names, const char *name)
{
    if (!schema->count)
        return *name;
    const Field *field = schema_find(schema, name, strlen(name));
    if (!schema_has_parent(schema, name, strlen(name)) ||
        (field && field->roles && !field_may_be_object(field)))
        return false;
    for (size_t i = 0; i < names->count; i++)
        if (is_key_of(names->items[i], name))
            return false;
    return true;
}

ColumnPlan column_plan_make(const Decoding *decoding, const Strings *names, bool without_labels)
{
    const Schema *schema = decoding->schema;
    ColumnPlan plan = {.bindings = memory_allocate(schema->named_count, sizeof(Binding)),
                       .seeds = memory_allocate(schema->named_count, sizeof(uint64_t)),
                       .nested = memory_allocate(names ? names->count : 0, sizeof(NestedColumn))};
    for (size_t i = 0; i < (names ? names->count : schema->count); i++) {
        const Field *field = names ? schema_find(schema, names->items[i], strlen(names->items[i]))
                                   : &schema->fields[i];
        if (field && without_labels && (field->roles & ROLE_LABEL))
            continue;
        uint32_t column = (uint32_t)plan.width++;
        if (names && is_nested(schema, names, names->items[i]))
            plan.nested[plan.nested_count++] = (NestedColumn){names->items[i], field, column};
        else if (field && field_is_read(field))
            plan.bindings[field - schema->fields] =
                (Binding){field, column, simple_role_of(decoding, field), 1};
    }
    for (size_t i = 0; i < schema->named_count; i++)
        if (plan.bindings[i].field) {
            plan.seeds[plan.count] = schema->fields[i].key_seed;
            plan.bindings[plan.count++] = plan.bindings[i];
        }
    for (Binding *at = plan.bindings + plan.count; plan.count && --at > plan.bindings;)
        if (continues_run(at - 1, at))
            at[-1].run_length += at->run_length;
    return plan;
}

void column_plan_free(ColumnPlan *plan)
{
    free(plan->bindings);
    free(plan->seeds);
    free(plan->nested);
}

/* Counts the columns that hold each field, and lists the others in `unlisted`. */
static void count_columns(const Schema *schema, const Strings *header, size_t *times_named,
                          Bytes *unlisted)
{
    for (size_t i = 0; i < header->count; i++) {
        const char *name = header->items[i];
        const Field *field = schema_find(schema, name, strlen(name));
        bool has_keys = is_nested(schema, header, name);
        for (size_t key = 0; has_keys && key < schema->named_count; key++)
            times_named[key] += !times_named[key] && is_key_of(schema->fields[key].name, name);
        if (field)
            times_named[field - schema->fields]++;
        else if (*name && !has_keys && unlisted->size < MOST_BYTES_SHOWN)
            bytes_print(unlisted, "%s%s", unlisted->size ? ", " : "", name);
    }
}

static bool check_header(const Decoding *decoding, const Strings *header, const char *input,
                         Error *error)
{
    const Schema *schema = decoding->schema;
    Bytes unlisted = {0};
    size_t *times_named = memory_allocate(schema->named_count, sizeof *times_named);
    count_columns(schema, header, times_named, &unlisted);

    unsigned needed = ~0U; /* the roles whose fields must have a column */
    if (schema->has_default_names ||
        (layout_needs_first_text_only(decoding) && decoding->formats->scores_any_text))
        needed = 0;
    else if (decoding->labels_optional)
        needed = ROLE_NUMBER | ROLE_CATEGORY | ROLE_TEXT;
    bool valid = true;
    for (const Field *field = schema->fields; valid && field < schema->fields + schema->named_count;
         field++) {
        size_t count = times_named[field - schema->fields];
        if (count > 1 && field->roles)
            valid = error_set(error, "%s: the header names \"%s\" twice", input, field->name);
        if (!count && ((field->roles & needed) || field->conditions))
            valid = error_set(error, "%s: the header has no column \"%s\"", input, field->name);
        if (!valid && !count && unlisted.size)
            error_hint(error, "Its columns that [fields] does not list: %s.", unlisted.data);
        if ((field->roles & ROLE_TEXT) && layout_needs_first_text_only(decoding))
            needed = 0;
    }
    if (valid && unlisted.size && !decoding->is_quiet)
        log_once("ignoring the columns that [fields] does not list: %s", unlisted.data);
    bytes_free(&unlisted);
    free(times_named);
    return valid;
}

static bool check_width(const Decoding *decoding, const Layout *layout, const Sample *sample,
                        Error *error)
{
    size_t columns = decoding->columns ? decoding->columns->count : decoding->schema->count;
    bool fits = layout_fits_by_order(decoding, layout->width);
    bool may_trail_separator = layout->width == columns + 1;
    bool has_names = !decoding->schema->has_default_names;
    if (has_names ? fits || may_trail_separator || layout->evenness < 0.9
                  : fits && decoding->columns)
        return true;

    if (has_names)
        error_set(error,
                  "%s: its rows have %zu cell%s and no header that names the fields, of which "
                  "there are %zu",
                  sample->name, layout->width, layout->width == 1 ? "" : "s", columns);
    else
        error_set(error,
                  "%s: its first row names none of the usual columns, such as text and label",
                  sample->name);
    Bytes row = {0};
    dialect_show_split(
        &row, layout->dialect,
        slice_between(sample->bytes + layout->preamble, sample->bytes + sample->size));
    error_hint(error, "The row is split into %s. %s", row.data,
               has_names ? "`pipeline init` writes [fields] for a file; data.format and "
                           "data.separator overrule the guess at its layout."
                         : "List its columns under [fields].");
    bytes_free(&row);
    return false;
}

bool column_plan_check(const Decoding *decoding, const Layout *layout, const Sample *sample,
                       Error *error)
{
    const Schema *schema = decoding->schema;
    if (!layout->listed && !decoding->columns && schema->named_count > schema->count)
        return error_set(error,
                         "%s has no header, so data.where cannot find %s; list it under [fields], "
                         "as ignore if need be",
                         sample->name, schema->fields[schema->count].name);
    if (!schema->count || layout->guessed.count)
        return true;
    if (layout->listed)
        return check_header(decoding, &layout->header, sample->name, error);
    return check_width(decoding, layout, sample, error);
}
