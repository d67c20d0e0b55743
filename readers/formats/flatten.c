#include "readers/formats/flatten.h"

#include "pipeline/base/json.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <stdio.h>

static bool is_space(char byte)
{
    return is_blank(byte) || byte == '\n';
}

/* Passes over the marks, and any space before each of them that is not itself the mark. Returns
 * whether all were there. */
static bool take_marks(Slice *rest, const char *marks)
{
    for (size_t at = bom_size(rest->text, rest->size);; at++) {
        if (!*marks || at == rest->size || (rest->text[at] != *marks && !is_space(rest->text[at])))
            return *rest = slice_between(rest->text + at, slice_end(*rest)), !*marks;
        marks += rest->text[at] == *marks;
    }
}

/* A line of JSON Lines that is cut short is only a bad record, so an indented one is known by the
 * brace that it has on a line of its own. */
static const char *const OPENINGS[] = {"[{\"", "{\n\""};

bool flatten_is_needed(const Config *config, Slice start)
{
    const char *stated = config->data.format;
    if (stated && !string_equals(stated, "jsonl") && !string_equals(stated, "squad"))
        return false;
    for (size_t i = 0; i < COUNT_OF(OPENINGS); i++)
        if (take_marks(&(Slice){start.text, start.size}, OPENINGS[i]))
            return true;
    const NestedRecords *nested = config->nested_records;
    if (!nested)
        return false;
    /* Within a string the quotes would be escaped. */
    char quoted[LONGEST_NESTED_KEY + 3];
    int size = snprintf(quoted, sizeof quoted, "\"%s\"", nested->key);
    return memmem(start.text, start.size, quoted, (size_t)size);
}

/* A first line that is a whole record settles it, so one that is typed gets its answer at once. */
bool flatten_is_undecided(const Config *config, Slice start)
{
    Slice rest = start, line = slice_trim(slice_take(&rest, '\n'));
    if (flatten_is_needed(config, start))
        return false;
    for (size_t i = 0; line.size && i < COUNT_OF(OPENINGS); i++)
        if (rest = start, !take_marks(&rest, OPENINGS[i]) && !rest.size)
            return true;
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

/* Within JSON a line's end is only ever a space. */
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
    if (!self->in_group)
        write_record(self, lines);
    else if (!self->nested->expand((Slice){self->held.data, self->held.size}, lines,
                                   &self->lines_written, error))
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

/* What may stand outside the records, the bytes of a BOM among it. */
static bool is_between(const Flattener *self, char byte)
{
    return is_space(byte) || (byte == ']' && self->depth) ||
           (byte && strchr(",[{\xef\xbb\xbf", byte));
}

/* Takes an opening bracket. `start` is where the held object begins in these bytes, or NULL. */
static void enter(Flattener *self, const char *at, const char **start)
{
    bool is_group = self->list_depth && self->depth == self->list_depth;
    if (*at == '{' && (is_group || (!*start && !self->in_group))) {
        *start = at;
        self->in_group = is_group;
        self->held.size = 0; /* what seemed a record was only an object around the groups */
        self->held_depth = self->depth;
        self->held_line = self->lines_read;
    } else if (*at == '[' && self->nested && !self->list_depth &&
               slice_is((Slice){self->name, self->name_size}, self->nested->key)) {
        self->list_depth = self->depth + 1;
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
    self->list_depth = self->depth < self->list_depth ? 0 : self->list_depth;
    self->in_group = self->in_group && self->depth;
    return true;
}

bool flatten_feed(Flattener *self, Slice bytes, Bytes *lines, Error *error)
{
    if (!bytes.size)
        return !self->depth ||
               error_set(error, "truncated: the JSON stops after %zu %ss", self->count, noun(self));
    const char *start = self->held.size ? bytes.text : NULL;
    for (const char *at = bytes.text; at < slice_end(bytes); at++) {
        self->lines_read += *at == '\n';
        if (self->in_string) {
            take_string_byte(self, *at);
        } else if (!start && !self->in_group && !is_between(self, *at)) {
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
