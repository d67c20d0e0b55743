/* Matches a columnar file's schema to the fields, and so decides which columns are read. Names are
 * those of JSON: a struct's member or a map's key is OUTER.INNER, and a list has its elements'
 * name. */
#pragma once

#include "readers/formats/arrow_column.h"
#include "readers/formats/names.h"

enum { COLUMNAR_DEPTH = 64, COLUMNAR_NAME_SIZE = 256 };

/* Sample.table. */
typedef struct TableSample {
    const char *format; /* parquet, orc or arrow */
    const ArrowSchema *schema;
    const char *path; /* its folders such as day=2026-01-01 are columns too */
    bool is_frame;
} TableSample;

/* A value that a folder's name gives to every row. */
typedef struct FolderValue {
    const Field *field;
    Bytes text;
} FolderValue;

typedef struct ColumnarPlan {
    Decoder base;
    Names names;
    Projection projection;
    FolderValue *folder_values;
    size_t folder_value_count, folder_value_capacity;
} ColumnarPlan;

/* Completes a plan that has its Decoder. Free it even after a failure. */
bool columnar_plan_build(ColumnarPlan *plan, const TableSample *table, Error *error);
void columnar_plan_free(ColumnarPlan *plan);
