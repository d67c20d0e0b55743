#include "readers/formats/nested_cell.h"

#include "readers/formats/lists.h"

#include <ctype.h>

bool nested_cell_is(Slice cell)
{
    cell = slice_trim(cell);
    size_t at = cell.size && *cell.text == '[';
    if (at >= cell.size || cell.text[at++] != '{')
        return false;
    while (at < cell.size && (is_blank(cell.text[at]) || cell.text[at] == '\n'))
        at++;
    if (at == cell.size || (cell.text[at] != '\'' && cell.text[at] != '"'))
        return false;
    const char *close = memchr(cell.text + at + 1, cell.text[at], cell.size - at - 1);
    Slice after = close ? slice_trim(slice_between(close + 1, slice_end(cell))) : (Slice){0};
    return after.size && *after.text == ':';
}

static Slice take_name(Slice *rest)
{
    size_t size = 0;
    while (size < rest->size &&
           (isalnum((unsigned char)rest->text[size]) || strchr("._+-", rest->text[size])) &&
           rest->text[size])
        size++;
    Slice name = {rest->text, size};
    *rest = (Slice){rest->text + size, rest->size - size};
    return name;
}

/* Drops the comma before a keyword argument such as dtype=int32, and the argument itself. */
static void drop_keyword(Slice *rest, Bytes *json)
{
    while (json->size && strchr(", \n", json->data[json->size - 1]))
        json->size--;
    const char *close = memchr(rest->text, ')', rest->size);
    *rest = slice_between(close ? close : slice_end(*rest), slice_end(*rest));
}

/* A call such as array(x) becomes x, and a tuple becomes an array. Whatever else is not JSON is
 * copied, for the JSON parser to report. */
static void write_as_json(Slice rest, Bytes *json, Bytes *scratch)
{
    uint64_t are_calls = 0; /* a bit for each open parenthesis, the innermost lowest */
    while (rest.size) {
        Slice text;
        if ((*rest.text == '\'' || *rest.text == '"') &&
            string_literal_take(&rest, &text, scratch)) {
            bytes_append_json(json, text.text, text.size);
            continue;
        }
        text = take_name(&rest);
        char next = (char)(rest.size ? *rest.text : 0);
        if (text.size && next == '=') {
            drop_keyword(&rest, json);
        } else if (text.size && next != '(') {
            text = slice_is(text, "None") ? (Slice){"null", 4} : text;
            bytes_append(json, text.text, text.size);
        } else {
            rest = (Slice){rest.text + 1, rest.size - 1};
            if (next == '(') {
                are_calls = are_calls << 1 | (text.size > 0);
                bytes_append(json, "[", !text.size);
            } else if (next == ')') {
                bytes_append(json, "]", !(are_calls & 1));
                are_calls >>= 1;
            } else {
                bytes_append(json, &next, 1);
            }
        }
    }
}

void nested_cell_put(const Names *names, Row *row, const char *column, Slice cell)
{
    Bytes *json = &row->block->scratch[SCRATCH_NESTED];
    json->size = 0;
    write_as_json(cell, json, &row->block->scratch[SCRATCH_ITEM]);
    json_put_nested(names, row, column, (Slice){json->data, json->size});
}
