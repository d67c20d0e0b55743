/* Splits a cell that holds a list into its items. Besides items between spaces or a stated
 * separator, it reads lists as programs print them:
 *
 *   Python, JSON  ['a', 'b']  ('a', 'b')  {'a', 'b'}     Postgres  {a,"b c"}
 *   NumPy         ['a' 'b']  array([1, 2])  [np.int64(1)]     R    c("a", "b")
 *   Spark         [a, b]  WrappedArray(a, b)
 *
 * Nested lists are flattened. All text is padded like Bytes. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/formats/scan.h"

typedef struct ListReader {
    Slice rest;        /* its text is NULL after the last item */
    Slice separator;   /* empty for white space */
    bool is_bracketed; /* its items may be quoted */
    bool is_postgres;  /* only double quotes quote, and only braces nest */
    bool is_version_1;
    bool is_abbreviated; /* an item so far was NumPy's ..., which stands for items left out */
    size_t depth;        /* of the nested lists that are open */
    Bytes *scratch;
} ListReader;

/* `separator` may be NULL. With `is_version_1`, the items are those that version 1 models hashed.
 */
ListReader list_open(Slice cell, const char *separator, bool is_version_1, Bytes *scratch);

/* The item lasts until the next call. False at the end. */
bool list_next(ListReader *list, Slice *item);

/* Takes the quoted string of Python or JSON that starts `rest`, and resolves its escapes. False if
 * the quote is not closed. */
bool string_literal_take(Slice *rest, Slice *string, Bytes *scratch);
