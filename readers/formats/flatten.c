#include "readers/formats/flatten.h"

#include "pipeline/base/json.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <stdio.h>

static bool is_space(char byte)
{
    return is_blank(byte) || byte == '\n';
}

/* Skips the expected bytes, and any other white space before each of them. Returns whether all were
 * there. */
static bool skip_expected(Slice *rest, const char *expected)
{
    for (size_t at = bom_size(rest->text, rest->size);; at++) {
        if (!*expected || at == rest->size ||
            (rest->text[at] != *expected && !is_space(rest->text[at]))) {
            *rest = slice_between(rest->text + at, slice_end(*rest));
            return !*expected;
        }
        expected += rest->text[at] == *expected;
    }
}

Slice json_skip_comments(Slice text)
{
    text = slice_between(text.text + bom_size(text.text, text.size), slice_end(text));
    for (Slice rest = text; rest.size;) {
        Slice line = slice_trim(slice_take(&rest, '\n'));
        if (line.size && *line.text != '#' && (line.size < 2 || memcmp(line.text, "//", 2) != 0))
            break;
        text = rest;
    }
    return text;
}

/* The text after the first occurrence of this key, or NULL text. Within a string, the key's quotes
 * would be escaped. */
static Slice find_key(Slice text, const char *key)
{
    char quoted[LONGEST_NESTED_KEY + 3];
    size_t size = (size_t)snprintf(quoted, sizeof quoted, "\"%s\"", key);
    for (const char *at; (at = memmem(text.text, text.size, quoted, size));) {
        text = slice_between(at + size, slice_end(text));
        if (skip_expected(&text, ":"))
            return text;
    }
    return (Slice){0};
}

/* Whether the text is one document, {"data": [RECORDS]}. A record may have such a list too, but
 * then it has a question before the list, or another record follows its line. */
static bool has_records_under_data(Slice text)
{
    Slice list = find_key(text, "data"), rest = text, line = slice_trim(slice_take(&rest, '\n'));
    if (!list.text || find_key(slice_between(text.text, list.text), "question").text)
        return false;
    bool is_followed = line.size && slice_end(line)[-1] == '}' && skip_expected(&rest, "{");
    return !is_followed && skip_expected(&list, "[{");
}

/* The starts of an array of records, and of an indented record. The latter needs its brace on a
 * line of its own, because a truncated line of JSON Lines must stay one bad record. */
static const char *const OPENINGS[] = {"[{\"", "{\n\""};

bool flatten_is_needed(const Config *config, Slice start)
{
    const char *stated = config->data.format;
    if (stated && !string_equals(stated, "jsonl") && !string_equals(stated, "squad"))
        return false;
    start = json_skip_comments(start);
    for (size_t i = 0; i < COUNT_OF(OPENINGS); i++)
        if (skip_expected(&(Slice){start.text, start.size}, OPENINGS[i]))
            return true;
    const NestedRecords *nested = config->nested_records;
    if (!nested)
        return false;
    if (!skip_expected(&(Slice){start.text, start.size}, "{"))
        return false;
    return find_key(start, nested->key).text || find_key(start, nested->records_key).text ||
           has_records_under_data(start);
}

/* A whole record on the first line decides for JSON Lines, so typed input is answered at once. */
bool flatten_is_undecided(const Config *config, Slice start)
{
    Slice rest = start, line = slice_trim(slice_take(&rest, '\n'));
    if (flatten_is_needed(config, start))
        return false;
    for (size_t i = 0; line.size && i < COUNT_OF(OPENINGS); i++) {
        rest = start;
        if (!skip_expected(&rest, OPENINGS[i]) && !rest.size)
            return true;
    }
    return config->nested_records && (!line.size || slice_end(line)[-1] != '}');
}

Flattener flatten_begin(const Config *config, uint64_t longest)
{
    return (Flattener){.longest = longest, .nested = config->nested_records};
}

static const char *noun(const Flattener *self)
{
    return self->in_group ? self->nested->noun : "record";
}

/* JSON has newlines only as white space, so they can become spaces. */
static void write_record(Flattener *self, Bytes *lines)
{
    const Bytes *record = &self->held;
    char *to = bytes_reserve(lines, record->size + 1);
    for (size_t i = 0; i < record->size; i++)
        to[i] = (char)(record->data[i] == '\n' ? ' ' : record->data[i]);
    to[record->size] = '\n';
    lines->size += record->size + 1;
    self->lines_written++;
}

static bool hold(Flattener *self, const char *start, const char *end, Error *error)
{
    bytes_append(&self->held, start, (size_t)(end - start));
    if (self->held.size <= self->longest)
        return true;
    error_set(error, "%s %zu is longer than %" PRIu64 " bytes", noun(self), self->count + 1,
              self->longest);
    return error_hint(error, "If it really is one %s, raise data.max_record.", noun(self));
}

static bool write_held(Flattener *self, Bytes *lines, Error *error)
{
    self->count++;
    for (; self->lines_written < self->held_line; self->lines_written++)
        bytes_append(lines, "\n", 1);
    bool written = true;
    Slice held = {self->held.data, self->held.size};
    if (!self->in_group && !(self->nested && find_key(held, self->nested->records_key).text))
        write_record(self, lines);
    else if (!self->nested->expand(held, lines, &self->lines_written, error))
        written = error_prefix(error, "%s %zu", noun(self), self->count);
    self->held.size = 0;
    return written;
}

static void take_string_byte(Flattener *self, char byte)
{
    self->in_string = self->is_escaped || byte != '"';
    self->is_escaped = !self->is_escaped && byte == '\\';
    if (self->in_string && self->name_size < sizeof self->name)
        self->name[self->name_size++] = byte;
}

/* Whether the byte may appear outside the records. The bytes of a BOM may. */
static bool is_allowed_between_records(const Flattener *self, char byte)
{
    return is_space(byte) || (byte == ']' && self->depth) ||
           (byte && strchr(",[{\xef\xbb\xbf", byte));
}

/* Takes an opening bracket. `start` is where the held object begins in these bytes, or NULL. */
static void enter(Flattener *self, const char *at, const char **start)
{
    bool is_group = self->list_depth && self->depth == self->list_depth;
    bool is_row = self->rows_depth && self->depth == self->rows_depth;
    Slice name = {self->name, self->name_size};
    if (*at == '{' && (is_group || is_row || (!*start && !self->in_document))) {
        *start = at;
        self->in_document = is_group || is_row;
        self->in_group = is_group;
        self->held.size = 0; /* what seemed a record was only an object around the groups */
        self->held_depth = self->depth;
        self->held_line = self->lines_read;
    } else if (*at == '[' && self->nested && !self->list_depth &&
               slice_is(name, self->nested->key)) {
        self->list_depth = self->depth + 1;
        if (self->in_document) { /* an article is no record, even if it has no groups */
            *start = NULL;
            self->held.size = 0;
        }
    } else if (*at == '[' && self->nested && self->depth == 1 && slice_is(name, "data")) {
        self->rows_depth = self->depth + 1;
    }
    self->depth++;
}

static bool leave(Flattener *self, const char *at, const char **start, Bytes *lines, Error *error)
{
    self->depth--;
    if (*start && self->depth == self->held_depth) {
        if (!hold(self, *start, at + 1, error) || !write_held(self, lines, error))
            return false;
        *start = NULL;
    }
    self->name_size = 0;
    if (self->depth < self->list_depth)
        self->list_depth = 0;
    if (self->depth < self->rows_depth)
        self->rows_depth = 0;
    if (!self->depth)
        self->in_group = self->in_document = false;
    return true;
}

bool flatten_feed(Flattener *self, Slice bytes, Bytes *lines, Error *error)
{
    if (!bytes.size && self->depth)
        return error_set(error, "truncated: the JSON stops after %zu %ss", self->count, noun(self));
    if (!bytes.size)
        return true;
    const char *start = self->held.size ? bytes.text : NULL;
    for (const char *at = bytes.text; at < slice_end(bytes); at++) {
        self->lines_read += *at == '\n';
        if (self->in_string) {
            take_string_byte(self, *at);
        } else if (self->in_comment || (!self->depth && (*at == '#' || *at == '/'))) {
            self->in_comment = *at != '\n';
        } else if (!start && !self->in_document && !is_allowed_between_records(self, *at)) {
            return error_set(error, "line %zu: record %zu is not a JSON object",
                             self->lines_read + 1, self->count + 1);
        } else if (*at == '"') {
            self->in_string = true;
            self->name_size = 0;
        } else if (*at == '{' || *at == '[') {
            enter(self, at, &start);
        } else if ((*at == '}' || *at == ']') && !leave(self, at, &start, lines, error)) {
            return false;
        }
    }
    return !start || hold(self, start, slice_end(bytes), error);
}

void flatten_free(Flattener *self)
{
    bytes_free(&self->held);
}
