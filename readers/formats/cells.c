#include "readers/formats/cells.h"

#include "pipeline/base/memory.h"
#include "readers/formats/bulk.h"

/* Writes the position of each set bit, and up to seven arbitrary words after them. Writing eight at
 * a time makes the loop's branch predictable. */
static uint32_t *list_bits(uint64_t bits, uint32_t base, uint32_t *places)
{
    uint32_t *end = places + scan_count(bits);
    do {
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++, bits &= bits - 1)
            *places++ = base + (uint32_t)__builtin_ctzll(bits | (uint64_t)1 << 63);
    } while (bits);
    return end;
}

/* The fast path for a line without quotes. Returns false if it finds a quote. */
static bool split_plain(Cells *cells, Dialect dialect, const char *text, const char *end)
{
    uint32_t size = (uint32_t)(end - text), start = 0;
    size_t most = (size_t)size + 1 + BULK_SPARE;
    Slice *items = (Slice *)bytes_reserve(cells->list, most * (sizeof(Slice) + sizeof(uint32_t)));
    uint32_t *stops = (uint32_t *)(items + most), *stop = stops;
    cells->items = items;
    if (cells->bulk)
        return (cells->count = cells->bulk->split((Slice){text, size}, *dialect.separator.text,
                                                  dialect.quoting ? '"' : '\n', stops, items));
    for (uint32_t at = 0; at < size; at += 64) {
        uint64_t within = size - at < 64 ? ((uint64_t)1 << (size - at)) - 1 : UINT64_MAX;
        if (dialect.quoting && (scan_equal_64(text + at, '"') & within))
            return false;
        stop = list_bits(scan_equal_64(text + at, *dialect.separator.text) & within, at, stop);
    }
    *stop++ = size;
    cells->count = (size_t)(stop - stops);
    for (; stops < stop; start = *stops++ + 1)
        *items++ = (Slice){text + start, *stops - start};
    return true;
}

/* These bits of a cell's size say that it has escapes, until `unescape` clears them. */
#define IS_QUOTED ((size_t)1 << 63)
#define IS_ESCAPED ((size_t)1 << 62)

static const char *skip_padding(Dialect dialect, const char *at, const char *end)
{
    while (at < end && is_blank(*at) && *at != *dialect.separator.text)
        at++;
    return at;
}

static bool ends_cell(Dialect dialect, const char *at, const char *end)
{
    if (at == end || *at == '\n')
        return true;
    const char *separator = dialect.separator.text;
    if (*at != *separator || !separator[1])
        return *at == *separator;
    return strlen(separator) <= (size_t)(end - at) && !memcmp(at, separator, strlen(separator));
}

/* Whether the backslash at `at` escapes the next byte. */
static bool is_escape(Dialect dialect, const char *at, const char *end)
{
    if (*at != '\\' || at + 1 >= end)
        return false;
    return dialect.escape == ESCAPE_EVERYWHERE ||
           (dialect.escape == ESCAPE_BACKSLASH && (at[1] == '"' || at[1] == '\\'));
}

/* Where the cell that this quote opens ends, or NULL if the quotes do not enclose a cell. */
static const char *quoted_end(Cells *cells, Dialect dialect, const char *quote, const char *end,
                              Slice *inside)
{
    const char *limit = end - quote > LONGEST_QUOTED_CELL ? quote + LONGEST_QUOTED_CELL : end;
    char escape = dialect.escape >= ESCAPE_BACKSLASH ? '\\' : '"';
    for (const char *at = quote + 1; (at = scan_for(at, limit, '"', escape)) < limit;) {
        if (*at == '\\') {
            at += 1 + is_escape(dialect, at, end);
        } else if (at + 1 < end && at[1] == '"') {
            at += 2;
        } else {
            *inside = slice_between(quote + 1, at);
            at = skip_padding(dialect, at + 1, end);
            cells->complete &= end - at > LONGEST_SEPARATOR || memchr(at, '\n', (size_t)(end - at));
            return ends_cell(dialect, at, end) ? at : NULL;
        }
    }
    cells->complete &= limit < end;
    return NULL;
}

static const char *unquoted_end(Dialect dialect, const char *start, const char *end)
{
    for (const char *at = start;; at++) {
        at = scan_for(at, end, *dialect.separator.text, '\n');
        bool is_escaped = false;
        for (const char *back = at;
             dialect.escape == ESCAPE_EVERYWHERE && at < end && back > start && back[-1] == '\\';
             back--)
            is_escaped = !is_escaped;
        if (!is_escaped && ends_cell(dialect, at, end))
            return at;
    }
}

static char resolve_escape(Dialect dialect, char written)
{
    static const char WRITTEN[] = "tnrbfv", MEANT[] = "\t\n\r\b\f\v";
    const char *found =
        written && dialect.escape == ESCAPE_EVERYWHERE ? strchr(WRITTEN, written) : NULL;
    return (char)(found ? MEANT[found - WRITTEN] : written);
}

/* Resolves the escapes, and turns CRLF in a quoted cell into LF. A cell that is just \N stays so.
 */
static void unescape(Cells *cells, Dialect dialect, size_t record_size)
{
    cells->unescaped->size = 0;
    char *to = bytes_reserve(cells->unescaped, record_size);
    for (Slice *cell = cells->items; cell < cells->items + cells->count; cell++) {
        bool was_quoted = cell->size & IS_QUOTED, is_escaped = cell->size & IS_ESCAPED;
        cell->size &= ~(IS_QUOTED | IS_ESCAPED);
        const char *end = slice_end(*cell);
        if (is_escaped ? slice_is(*cell, "\\N") && cell->text[1] == 'N'
                       : !was_quoted || scan_for(cell->text, end, '"', '\r') == end)
            continue;
        char *start = to;
        for (const char *at = cell->text; at < end; at++, to++) {
            if (is_escape(dialect, at, end)) {
                *to = resolve_escape(dialect, *++at);
            } else {
                at += was_quoted && (*at == '"' || (*at == '\r' && at[1] == '\n'));
                *to = *at;
            }
            cells->has_inner_quote |= was_quoted && *to == '"';
        }
        *cell = slice_between(start, to);
    }
}

/* Returns where the cell ends. */
static const char *take_cell(Cells *cells, Dialect dialect, const char *at, const char *end,
                             Slice *cell)
{
    const char *first = skip_padding(dialect, at, end), *stop = NULL;
    if (dialect.quoting && first < end && *first == '"') {
        stop = quoted_end(cells, dialect, first, end, cell);
        cells->is_malformed |= !stop;
    }
    bool is_quoted = stop;
    if (!is_quoted) {
        stop = unquoted_end(dialect, first, end);
        *cell = slice_trim(slice_between(first, stop));
    }
    bool may_escape =
        dialect.escape == ESCAPE_EVERYWHERE || (is_quoted && dialect.escape == ESCAPE_BACKSLASH);
    bool is_escaped = may_escape && memchr(cell->text, '\\', cell->size);
    for (const char *byte = first; (is_quoted || is_escaped) && byte < stop; byte++)
        cells->lines += *byte == '\n';
    cells->has_quoted_cell |= is_quoted;
    cell->size |= (is_quoted ? IS_QUOTED : 0) | (is_escaped ? IS_ESCAPED : 0);
    return stop;
}

static void begin_record(Cells *cells, bool is_complete)
{
    cells->list->size = 0;
    cells->lines = 1;
    cells->complete = is_complete;
    cells->is_malformed = cells->has_quoted_cell = cells->has_inner_quote = false;
}

static const char *split_slowly(Cells *cells, Dialect dialect, const char *text, const char *end)
{
    const char *at = text;
    bool by_spaces = separator_is(dialect.separator, ' ');
    size_t separator_size = strlen(dialect.separator.text);
    for (bool more = true; more; at += more ? separator_size : at < end) {
        while (by_spaces && at < end && *at == ' ')
            at++;
        Slice cell;
        at = take_cell(cells, dialect, at, end, &cell);
        more = at < end && *at != '\n';
        cells->complete &= at < end;
        if (cell.size || more || !by_spaces || !cells->list->size) {
            memcpy(bytes_reserve(cells->list, sizeof cell), &cell, sizeof cell);
            cells->list->size += sizeof cell;
        }
    }
    cells->items = (Slice *)cells->list->data;
    cells->count = cells->list->size / sizeof(Slice);
    unescape(cells, dialect, (size_t)(at - text));
    return at;
}

static bool is_well_formed(const Cells *cells)
{
    return !cells->is_malformed && (!cells->width || cells->count == cells->width);
}

/* For ESCAPE_AUTO, in case the first escaped quote of an input comes after its sample. */
static const char *split_again(Cells *cells, Dialect dialect, const char *text, const char *end)
{
    bool was_malformed = cells->is_malformed;
    begin_record(cells, cells->complete);
    const char *next = split_slowly(
        cells, (Dialect){dialect.separator, dialect.quoting, ESCAPE_BACKSLASH}, text, end);
    if (is_well_formed(cells) || (was_malformed && !cells->is_malformed))
        return next;
    begin_record(cells, cells->complete);
    return split_slowly(cells, dialect, text, end);
}

const char *cells_split(Cells *cells, Dialect dialect, const char *text, const char *end)
{
    text += bom_size(text, (size_t)(end - text));
    const char *newline = memchr(text, '\n', (size_t)(end - text)), *stop = newline ? newline : end;
    size_t size = (size_t)(stop - text);
    begin_record(cells, newline);
    bool is_simple = *dialect.separator.text != ' ' && !dialect.separator.text[1] &&
                     (dialect.escape != ESCAPE_EVERYWHERE || !memchr(text, '\\', size));
    if (is_simple && split_plain(cells, dialect, text, stop - (size && stop[-1] == '\r')))
        return newline ? newline + 1 : end;
    const char *next = split_slowly(cells, dialect, text, end);
    if (!dialect.escape && dialect.quoting && !is_well_formed(cells) &&
        memmem(text, (size_t)(next - text), "\\\"", 2))
        return split_again(cells, dialect, text, end);
    return next;
}

size_t cells_used(const Cells *cells)
{
    size_t count = cells->count;
    while (count && !slice_trim(cells->items[count - 1]).size)
        count--;
    return count;
}
