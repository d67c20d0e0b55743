/* Recognises a column of dates or times. */
#pragma once

#include "trainer/tasks/init/column.h"

/* Gives the column the role `time`, with its pattern, if its values are times. Whole numbers need a
 * name such as timestamp, unless `needs_no_name` is set. */
bool guess_time(Column *column, bool needs_no_name);
