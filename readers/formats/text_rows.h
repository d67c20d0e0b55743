/* Tells plain lines of text from the rows of a table, in an input that is to be scored and has no
 * header of known names. A mistake here would score part of a line, or give a header a result, so
 * an input that could be either is refused. */
#pragma once

#include "readers/formats/layout.h"

enum { ROWS_LOOKED_AT = 200 };

/* How many texts the model scores at a time, or 0 if that is not known. */
size_t text_rows_wanted(const Decoding *decoding);

/* Sets the separator of such an input, which is WHOLE_LINES for plain lines. */
bool text_rows_find_separator(const Decoding *decoding, const char *input, Slice text,
                              Separator *separator, Error *error);

/* Fails if the first row seems to be a header of names that the model does not know. */
bool text_rows_check_first(const Decoding *decoding, const char *input, Slice text, Error *error);

/* Whether the first line has a space after a separator, or ends at its first one, as prose does. */
bool text_rows_is_spaced(Dialect dialect, Slice text);

/* Fails if the layout's header, such as "review" or "plot, text", could just as well be a text. */
bool text_rows_check_header(const Decoding *decoding, const char *input, Slice text,
                            const Layout *layout, Error *error);

/* Fails if the layout would give a model of single texts a pair, or take a text for the label. */
bool text_rows_check_cells(const Decoding *decoding, const char *input, Slice rows,
                           const Layout *layout, Error *error);

/* Whether the model has a single output, so that any number may be its label. */
bool text_rows_gives_score(const Decoding *decoding);
