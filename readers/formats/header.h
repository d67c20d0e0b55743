/* Matches the cells of a header to the names of fields. A cell that is not itself a field's name is
 * also tried without what its writer added: NumPy's "# " before the first, RecBole's type in
 * user_id:token, and the line breaks of a spreadsheet. */
#pragma once

#include "pipeline/config/schema.h"
#include "readers/formats/scan.h"

/* The name that this cell, of this column, has for the schema. It lasts until `scratch` is reused.
 */
Slice header_name(const Schema *schema, Slice cell, size_t column, Bytes *scratch);

/* Adds the names of all the cells. A repeated name is numbered as pandas does it, a.1 after a, if
 * the schema has that name or has no fields at all. */
void header_add_names(const Schema *schema, const Slice *cells, size_t count, Strings *names);

/* Whether a cell has too many words, or too much punctuation, to be a column's name. */
bool header_is_sentence(Slice cell);

/* Whether a cell is a word or two, as most columns' names are. */
bool header_is_short_name(Slice cell);

/* RecBole's type, such as "token_seq", or NULL. */
const char *header_declared_type(const char *name);
