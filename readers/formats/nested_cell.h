/* A cell that holds a JSON object or a Python dictionary, as pandas and Hugging Face's datasets
 * write a nested column: {'text': array(['Lima'], dtype=object), 'answer_start': [12]} */
#pragma once

#include "readers/formats/names.h"
#include "readers/formats/row.h"

/* Whether the cell starts as an object does, or as a list of objects. */
bool nested_cell_is(Slice cell);

/* Gives each of its values to the field COLUMN.KEY. */
void nested_cell_put(const Names *names, Row *row, const char *column, Slice cell);

/* The same, for JSON text. This is in json_parser.c. */
void json_put_nested(const Names *names, Row *row, const char *parent, Slice json);
