/* Matches the columns of a table to fields, by their names or by order. */
#pragma once

#include "readers/formats/layout.h"

typedef struct Binding {
    const Field *field;
    uint32_t column;
    unsigned simple_role; /* its only role, if that is label, number or category with one value */
    uint32_t run_length;  /* the count of adjacent columns with that role, from this one on */
} Binding;

/* A column whose cells may be objects, the keys of which are fields such as user.id. */
typedef struct NestedColumn {
    const char *name;
    const Field *field; /* takes the cells that are not objects; or NULL */
    uint32_t column;
} NestedColumn;

/* The column of each field, in a record of `width` cells. The bindings are in the schema's order.
 */
typedef struct ColumnPlan {
    Binding *bindings;
    uint64_t *seeds; /* of each binding's field */
    NestedColumn *nested;
    size_t count, nested_count, width;
} ColumnPlan;

/* `names` outlives the plan. If it is NULL, the columns are in the order of the fields. A field
 * that is not among the names gets no binding. */
ColumnPlan column_plan_make(const Decoding *decoding, const Strings *names, bool without_labels);
void column_plan_free(ColumnPlan *plan);

/* Fails if the layout lacks a column that is needed. It logs the columns that are ignored. */
bool column_plan_check(const Decoding *decoding, const Layout *layout, const Sample *sample,
                       Error *error);
