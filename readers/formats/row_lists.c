/* A cell that holds all the values of a `categories`, `numbers`, `words` or `tags` field. */
#include "readers/formats/row.h"

#include "pipeline/base/log.h"
#include "readers/formats/lists.h"

static const char *const USUAL_SEPARATORS[] = {",", "|", ";", "^", "\2"};

/* Checking every cell would slow the parser, and a wrong separator shows in the first few. */
enum { MOST_CHECKED_LISTS = 16 };

static size_t count_byte(Slice text, char byte)
{
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += text.text[i] == byte;
    return count;
}

/* The separator of a cell such as 0.1,0.2,0.3 whose field has none, if it gives the field's width.
 */
static const char *find_number_separator(const Row *row, const Field *field, Slice cell)
{
    if (memchr(cell.text, ' ', cell.size) && !memmem(cell.text, cell.size, ", ", 2))
        return NULL;
    bool may_be_one_number =
        field->width == 2 && row->decimal != DECIMAL_POINT &&
        (!memchr(cell.text, '.', cell.size) ||
         (row->decimal == DECIMAL_COMMA && number_decimal_mark(cell) == DECIMAL_COMMA));
    for (size_t i = may_be_one_number; i < sizeof USUAL_SEPARATORS / sizeof(char *); i++)
        if (count_byte(cell, *USUAL_SEPARATORS[i]) + 1 == field->width)
            return USUAL_SEPARATORS[i];
    return NULL;
}

static void warn_of_other_separator(Row *row, const Field *field, Slice cell)
{
    row->checked_lists++;
    for (size_t i = 0; i < sizeof USUAL_SEPARATORS / sizeof(char *); i++)
        if (count_byte(cell, *USUAL_SEPARATORS[i]) > 1 && !memchr(cell.text, ' ', cell.size))
            log_once(
                "warning: field %s: cells with %s in them are each taken as one value; if they "
                "are lists, write: categories %s",
                field->name, separator_name(separator_parse(USUAL_SEPARATORS[i])).text,
                separator_name(separator_parse(USUAL_SEPARATORS[i])).text);
}

/* Spark and DuckDB print a list of one string as [film noir], and Go prints two strings so. */
static void warn_of_words_in_brackets(Row *row, const Field *field, Slice items)
{
    const char *end = slice_end(items = slice_trim(items));
    if (!items.size || strchr("'\"[.-0123456789", *items.text) ||
        scan_for(items.text, end, ' ', '\n') == end)
        return;
    row->checked_lists++;
    log_once("warning: field %s: words in brackets, with no comma between them, are each taken as "
             "a value; if they are one, write: categories ,",
             field->name);
}

/* A sentence may start with a bracket too, so a list of words must have its items in quotes. */
static bool is_printed_list(const Field *field, Slice cell)
{
    if (cell.size < 2 || !strchr("[{", *cell.text) || !strchr("]}", slice_end(cell)[-1]))
        return false;
    return (field->roles & ROLE_LABEL) || cell.size == 2 || strchr("'\"", cell.text[1]) ||
           (cell.text[1] != ' ' && *cell.text == '{' && memchr(cell.text, ',', cell.size));
}

static ListReader open_words(Row *row, const Field *field, Slice cell)
{
    Bytes *scratch = &row->block->scratch[SCRATCH_ITEM];
    if (is_printed_list(field, slice_trim(cell)))
        return list_open(cell, NULL, false, scratch);
    return (ListReader){.rest = cell, .scratch = scratch};
}

static bool put_items(Row *row, const Field *field, ListReader list)
{
    bool has_tuples = field->is_per_word && list.is_bracketed && *list.rest.text == '(';
    for (Slice item; list_next(&list, &item);) {
        if (list.is_abbreviated)
            return row_fail(row, field,
                            "NumPy has left items out of the list, and printed ... instead");
        if (has_tuples && item.size && *item.text == '(')
            item = (Slice){item.text + 1, item.size - 1};
        row_put(row, field, item);
    }
    return !row->failed || row->schema->condition_count;
}

bool row_put_list(Row *row, const Field *field, Slice cell)
{
    if (field->is_exploded && !row->is_exploding) {
        if ((field->roles & ROLE_CATEGORY) && !field->separator && !row->open_list && cell.size &&
            !strchr("[{(", *cell.text) && row->checked_lists < MOST_CHECKED_LISTS)
            warn_of_other_separator(row, field, cell);
        row_hold(row, field, cell, true);
        return true;
    }
    if (field->is_exploded && !field->many && field->width <= 1)
        return row_put_any(row, field, cell);
    if (field->is_per_word)
        return put_items(row, field, open_words(row, field, cell));
    const char *separator = field->separator;
    if (!separator && !field->many)
        separator = find_number_separator(row, field, slice_trim(cell));
    ListReader list = list_open(
        cell, separator, row->schema->has_version_1_values && (field->many || field->separator),
        &row->block->scratch[SCRATCH_ITEM]);
    if (field->many && !separator && !list.is_bracketed && row->checked_lists < MOST_CHECKED_LISTS)
        warn_of_other_separator(row, field, cell);
    if (field->many && list.is_bracketed && !list.separator.size &&
        row->checked_lists < MOST_CHECKED_LISTS)
        warn_of_words_in_brackets(row, field, list.rest);
    return put_items(row, field, list);
}
