/* Turns the names that an input has into the columns that [fields] will list. It leaves out the
 * names that only hold other names, and reduces an envelope of Kafka Connect or Debezium to the
 * record within it. */
#pragma once

#include "pipeline/base/bytes.h"
#include "trainer/tasks/init/column.h"

/* The caller owns the columns and the notes. */
typedef struct ColumnNames {
    Column *columns; /* with their names, and no values yet */
    size_t count;
    bool has_changes; /* the envelope is Debezium's */
    Bytes notes;      /* comment lines about the names that [fields] cannot list */
} ColumnNames;

/* `header` is the first input's, or empty. Its names are not nested, whatever dots they have. */
ColumnNames column_names_choose(const Strings *names, const Strings *header);
