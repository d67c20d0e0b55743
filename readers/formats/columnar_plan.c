#include "readers/formats/columnar_plan.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <ctype.h>
#include <stdlib.h>

enum { FEATURE_ROLES = ROLE_CATEGORY | ROLE_NUMBER | ROLE_TEXT, MOST_SHOWN = 8 };

typedef struct Planner {
    ColumnarPlan *plan;
    const Decoding *decoding;
    bool *is_found; /* for each of the schema's named fields */
    size_t leaf;    /* the next one */
    char path[COLUMNAR_NAME_SIZE + BYTES_PADDING];
    Error *error;
} Planner;

static size_t count_leaves(const ArrowColumn *column)
{
    size_t count = !column->child_count;
    for (size_t i = 0; i < column->child_count; i++)
        count += count_leaves(&column->children[i]);
    return count;
}

static int depth_of(const ArrowColumn *column)
{
    int deepest = 0;
    for (size_t i = 0; i < column->child_count; i++) {
        int depth = 1 + depth_of(&column->children[i]);
        deepest = MAXIMUM(deepest, depth);
    }
    return deepest;
}

static bool has_any(const bool *flags, size_t count)
{
    return memchr(flags, true, count);
}

static void choose_leaves(Planner *planner, const ArrowColumn *column, bool is_read)
{
    for (size_t count = count_leaves(column); count > 0; count--)
        planner->plan->projection.leaves[planner->leaf++] = is_read;
}

/* `init` lists all the names that it is told of, so it is not told of one that cannot be read. */
static bool is_listing_names(const Planner *planner)
{
    return planner->decoding->observer && planner->decoding->observer->unlisted;
}

static void note_field(Planner *planner, const Field *field)
{
    const Decoding *decoding = planner->decoding;
    planner->is_found[field - decoding->schema->fields] = true;
    if ((field->roles & ROLE_TEXT) && !decoding->is_scored)
        strings_add(&planner->plan->base.layout.texts, field->name);
}

static bool plan_leaf(Planner *planner, const ArrowColumn *column, const Field *field, Slice name)
{
    bool is_read = field && field_is_read(field), is_usable = column->type != COLUMN_UNUSABLE;
    choose_leaves(planner, column, is_read);
    strings_add_slice(&planner->plan->base.layout.columns, name.text, name.size);
    if (is_read && !is_usable)
        return error_set(planner->error, "column %.*s: it is %s, which cannot be a feature",
                         (int)name.size, name.text, arrow_column_describe(column));
    if (field)
        note_field(planner, field);
    else if (is_usable || !is_listing_names(planner))
        names_report_unlisted(&planner->plan->names, name);
    return true;
}

static bool has_usable_keys(const ArrowColumn *map)
{
    const ArrowColumn *keys = &map->children->children[0];
    if (keys->type == COLUMN_DICTIONARY)
        keys = keys->children;
    return arrow_column_is_text(keys) || keys->type == COLUMN_SIGNED ||
           keys->type == COLUMN_UNSIGNED;
}

/* A map's keys are known only row by row, so it is read whole if any field lies within it. */
static bool plan_map(Planner *planner, const ArrowColumn *column, Slice name)
{
    const Schema *schema = planner->decoding->schema;
    bool is_read = false;
    for (size_t i = 0; i < schema->named_count; i++) {
        const char *listed = schema->fields[i].name;
        if (!strncasecmp(listed, name.text, name.size) && listed[name.size] == '.') {
            planner->is_found[i] = true;
            is_read |= field_is_read(&schema->fields[i]);
        }
    }
    if (is_read && !has_usable_keys(column))
        return error_set(planner->error, "column %.*s: a map's keys must be strings or integers",
                         (int)name.size, name.text);
    if (is_listing_names(planner))
        is_read = has_usable_keys(column);
    else if (!is_read)
        names_report_unlisted(&planner->plan->names, name);
    choose_leaves(planner, column, is_read);
    strings_add_slice(&planner->plan->base.layout.columns, name.text, name.size);
    return true;
}

static bool plan_member(Planner *planner, const ArrowColumn *column, size_t prefix);

static bool plan_value(Planner *planner, const ArrowColumn *column, const Field *field, Slice name)
{
    while (column->type == COLUMN_DICTIONARY || arrow_column_is_list(column))
        column = column->children;
    if (column->type != COLUMN_STRUCT && column->type != COLUMN_MAP)
        return plan_leaf(planner, column, field, name);

    if (field && field_may_be_object(field))
        field = NULL;
    if (field && field->roles)
        return error_set(planner->error,
                         "column %s: it is a %s, which cannot be a feature; list its keys, as in "
                         "%s.KEY",
                         field->name, column->type == COLUMN_MAP ? "map" : "struct", field->name);
    if (field || !column->child_count) {
        choose_leaves(planner, column, false);
        return true;
    }
    if (column->type == COLUMN_MAP)
        return plan_map(planner, column, name);
    planner->path[name.size] = '.';
    for (size_t i = 0; i < column->child_count; i++)
        if (!plan_member(planner, &column->children[i], name.size + 1))
            return false;
    return true;
}

static bool plan_member(Planner *planner, const ArrowColumn *column, size_t prefix)
{
    Slice name = {planner->path, prefix + column->name_size};
    if (name.size >= COLUMNAR_NAME_SIZE) {
        choose_leaves(planner, column, false);
        return true;
    }
    memcpy(planner->path + prefix, column->name, column->name_size);
    size_t first = planner->leaf;
    if (!plan_value(planner, column, names_find(&planner->plan->names, name), name))
        return false;

    /* An exploded list gives its examples even if this file has none of its fields. */
    bool *leaves = planner->plan->projection.leaves + first;
    if (arrow_column_is_list(column) && !has_any(leaves, planner->leaf - first))
        *leaves = schema_is_exploded(planner->decoding->schema, name.text, name.size);
    return true;
}

static bool plan_columns(Planner *planner, const ArrowColumn *table)
{
    Projection *projection = &planner->plan->projection;
    projection->leaf_count = count_leaves(table);
    projection->leaves = memory_allocate(projection->leaf_count, sizeof(bool));
    projection->columns = memory_allocate(table->child_count, sizeof(bool));
    for (size_t i = 0; i < table->child_count; i++) {
        const ArrowColumn *column = &table->children[i];
        size_t first = planner->leaf;
        if (!plan_member(planner, column, 0))
            return false;
        projection->columns[i] = has_any(projection->leaves + first, planner->leaf - first);
        if (projection->columns[i] && depth_of(column) > COLUMNAR_DEPTH)
            return error_set(planner->error, "column %s: it is nested more than %d deep",
                             column->name, COLUMNAR_DEPTH);
    }
    return true;
}

/* Hive writes some bytes of a folder's name as %XX. */
static Bytes unescape(Slice text)
{
    Bytes plain = {0};
    bytes_append(&plain, "", 0);
    for (const char *at = text.text; at < slice_end(text); at++) {
        char byte = *at;
        if (byte == '%' && slice_end(text) - at > 2 && isxdigit((unsigned char)at[1]) &&
            isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        bytes_append(&plain, &byte, 1);
    }
    return plain;
}

static bool has_column(const ColumnarPlan *plan, const char *name)
{
    const Strings *columns = &plan->base.layout.columns;
    for (size_t i = 0; i < columns->count; i++)
        if (!strcasecmp(columns->items[i], name))
            return true;
    return false;
}

static void plan_folder(Planner *planner, Slice written_name, Slice value)
{
    ColumnarPlan *plan = planner->plan;
    Bytes name = unescape(written_name);
    const Field *field = names_find(&plan->names, (Slice){name.data, name.size});
    if (!field)
        names_report_unlisted(&plan->names, (Slice){name.data, name.size});
    bool is_new = !has_column(plan, name.data);
    if (is_new)
        strings_add(&plan->base.layout.columns, name.data);
    bytes_free(&name);
    if (!field || !is_new)
        return;
    note_field(planner, field);
    if (!field_is_read(field) || slice_is(value, "__HIVE_DEFAULT_PARTITION__"))
        return;
    ARRAY_RESERVE(plan->folder_values, plan->folder_value_capacity, plan->folder_value_count + 1);
    plan->folder_values[plan->folder_value_count++] = (FolderValue){field, unescape(value)};
}

/* The file's own column comes before any folder of that name, and an inner folder before an outer.
 */
static void plan_folders(Planner *planner, const char *path)
{
    for (const char *end = strrchr(path, '/'); end;) {
        const char *slash = memrchr(path, '/', (size_t)(end - path));
        const char *start = slash ? slash + 1 : path;
        const char *member = memmem(start, (size_t)(end - start), "::", 2);
        start = member ? member + 2 : start;
        const char *equals = memchr(start, '=', (size_t)(end - start));
        if (equals && equals > start)
            plan_folder(planner, slice_between(start, equals), slice_between(equals + 1, end));
        end = slash;
    }
}

static bool refuse_columns(const Planner *planner)
{
    const Strings *columns = &planner->plan->base.layout.columns;
    Bytes shown = {0};
    for (size_t i = 0; i < MINIMUM(columns->count, MOST_SHOWN); i++)
        bytes_print(&shown, "%s%.40s", i ? ", " : "", columns->items[i]);
    error_set(planner->error, "none of its columns is %s",
              planner->decoding->schema->has_default_names ? "a text with a usual name"
                                                           : "a feature in [fields]");
    if (shown.size)
        error_hint(planner->error, "It has: %s%s", shown.data,
                   columns->count > MOST_SHOWN ? ", ..." : "");
    bytes_free(&shown);
    return false;
}

/* Files gain and lose columns over time, so one that is absent is only a missing value. */
static bool check_fields(const Planner *planner, const TableSample *table)
{
    const Decoding *decoding = planner->decoding;
    const Schema *schema = decoding->schema;
    unsigned roles = 0;
    for (size_t i = 0; i < schema->count; i++)
        roles |= planner->is_found[i] ? schema->fields[i].roles : 0;
    if ((schema->roles & FEATURE_ROLES) && !(roles & FEATURE_ROLES))
        return refuse_columns(planner);
    if (schema->has_default_names || decoding->is_quiet || is_listing_names(planner))
        return true;
    unsigned expected = decoding->labels_optional ? ROLE_CATEGORY | ROLE_NUMBER : ~0U;
    for (size_t i = 0; i < schema->named_count; i++) {
        const Field *field = &schema->fields[i];
        if (planner->is_found[i] || !((field->roles & expected) || field->conditions))
            continue;
        if (table->is_frame)
            log_once("warning: field %s has no column in a frame, so it is missing there",
                     field->name);
        else
            log_once("warning: field %s has no column in some %s files, so it is missing there",
                     field->name, table->format);
    }
    return true;
}

bool columnar_plan_build(ColumnarPlan *plan, const TableSample *table, Error *error)
{
    const Decoding *decoding = plan->base.decoding;
    names_init(&plan->names, decoding);
    Planner planner = {.plan = plan,
                       .decoding = decoding,
                       .is_found = memory_allocate(decoding->schema->named_count, sizeof(bool)),
                       .error = error};
    ArrowColumn columns;
    arrow_column_init(&columns, table->schema, NULL);
    bool is_valid = plan_columns(&planner, &columns);
    if (is_valid) {
        plan_folders(&planner, table->path);
        is_valid = check_fields(&planner, table);
    }
    arrow_column_free(&columns);
    free(planner.is_found);
    return is_valid;
}

void columnar_plan_free(ColumnarPlan *plan)
{
    for (size_t i = 0; i < plan->folder_value_count; i++)
        bytes_free(&plan->folder_values[i].text);
    free(plan->folder_values);
    free(plan->projection.columns);
    free(plan->projection.leaves);
    names_free(&plan->names);
    input_layout_free(&plan->base.layout);
}
