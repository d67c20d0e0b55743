#include "readers/formats/header.h"

#include "pipeline/base/memory.h"
#include "readers/formats/canonical.h"

#include <ctype.h>
#include <stdlib.h>

enum { LONGEST_USUAL_NAME = 32 };

static const char *find_type(Slice name)
{
    static const char *const TYPES[] = {"token", "token_seq", "float", "float_seq"};
    const char *colon = memrchr(name.text, ':', name.size);
    for (size_t i = 0; colon && i < COUNT_OF(TYPES); i++)
        if (slice_is(slice_between(colon + 1, slice_end(name)), TYPES[i]))
            return TYPES[i];
    return NULL;
}

const char *header_declared_type(const char *name)
{
    return find_type((Slice){name, strlen(name)});
}

static Slice without_line_breaks(Slice name, Bytes *scratch)
{
    char *copy = string_slice(name.text, name.size);
    for (char *at = copy; (at = strpbrk(at, "\r\n"));)
        *at = ' ';
    scratch->size = 0;
    bytes_append(scratch, copy, name.size);
    free(copy);
    return slice_trim((Slice){scratch->data, scratch->size});
}

Slice header_name(const Schema *schema, Slice cell, size_t column, Bytes *scratch)
{
    Slice name = text_to_utf8(slice_trim(cell), scratch);
    if (!name.size || schema_find(schema, name.text, name.size))
        return name;
    if (!column && name.size > 2 && !memcmp(name.text, "# ", 2))
        name = (Slice){name.text + 2, name.size - 2};
    if (memchr(name.text, '\n', name.size) || memchr(name.text, '\r', name.size))
        name = without_line_breaks(name, scratch);
    const char *type = find_type(name);
    if (type && !schema_find(schema, name.text, name.size) &&
        schema_find(schema, name.text, name.size - strlen(type) - 1))
        name.size -= strlen(type) + 1;
    return name;
}

void header_add_names(const Schema *schema, const Slice *cells, size_t count, Strings *names)
{
    Bytes scratch = {0};
    json_t *repeats = json_object();
    for (size_t i = 0; i < count; i++) {
        Slice name = header_name(schema, cells[i], i, &scratch);
        char *lower = string_lower(name.text, name.size);
        uint64_t before = json_get_count(repeats, lower);
        json_object_set_new_nocheck(repeats, lower, json_count(before + 1));
        char *numbered = before && name.size
                             ? string_format("%.*s.%zu", (int)name.size, name.text, (size_t)before)
                             : NULL;
        if (numbered && (!schema->count || schema_find(schema, numbered, strlen(numbered))))
            strings_add(names, numbered);
        else
            strings_add_slice(names, name.text, name.size);
        free(numbered);
        free(lower);
    }
    json_decref(repeats);
    bytes_free(&scratch);
}

static size_t count_spaces(Slice cell)
{
    size_t spaces = 0;
    for (size_t i = 0; i < cell.size; i++)
        spaces += cell.text[i] == ' ';
    return spaces;
}

bool header_is_sentence(Slice cell)
{
    size_t spaces = count_spaces(cell);
    return cell.size > (size_t)LONGEST_USUAL_NAME * 2 || spaces > 4 ||
           (spaces > 1 && strchr(".!", slice_end(cell)[-1]));
}

bool header_is_short_name(Slice cell)
{
    for (size_t i = 0; i < cell.size; i++)
        if (!isalnum((unsigned char)cell.text[i]) && !strchr("_ .:-", cell.text[i]))
            return false;
    return cell.size && cell.size <= LONGEST_USUAL_NAME && count_spaces(cell) < 2 &&
           (isalpha((unsigned char)*cell.text) || *cell.text == '_') && slice_end(cell)[-1] != '.';
}
