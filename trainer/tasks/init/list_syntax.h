/* Finds out whether a column's cells are lists, and how their items are separated. */
#pragma once

#include "trainer/tasks/init/column.h"

/* The role that reads the column's lists, such as "categories ^" or "numbers 4"; or NULL if it has
 * none. The caller frees it. */
char *list_syntax_role(const Column *column);
