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
        return (cells->count = cells->bulk->split((Slice){text, size}, dialect.separator,
                                                  dialect.quoting ? '"' : '\n', stops, items));
    for (uint32_t at = 0; at < size; at += 64) {
        uint64_t within = size - at < 64 ? ((uint64_t)1 << (size - at)) - 1 : UINT64_MAX;
        if (dialect.quoting && (scan_equal_64(text + at, '"') & within))
            return false;
        stop = list_bits(scan_equal_64(text + at, dialect.separator) & within, at, stop);
    }
    *stop++ = size;
    cells->count = (size_t)(stop - stops);
    for (; stops < stop; start = *stops++ + 1)
        *items++ = (Slice){text + start, *stops - start};
    return true;
}

static const char *skip_padding(Dialect dialect, const char *at, const char *end)
{
    while (at < end && is_blank(*at) && *at != dialect.separator)
        at++;
    return at;
}

/* Where the cell that this quote opens ends, or NULL if the quotes do not enclose a cell. */
static const char *quoted_end(Cells *cells, Dialect dialect, const char *quote, const char *end,
                              Slice *inside)
{
    const char *limit = end - quote > LONGEST_QUOTED_CELL ? quote + LONGEST_QUOTED_CELL : end;
    for (const char *at = quote + 1; at < limit && (at = memchr(at, '"', (size_t)(limit - at)));) {
        if (at + 1 < end && at[1] == '"') {
            at += 2;
            continue;
        }
        *inside = slice_between(quote + 1, at);
        at = skip_padding(dialect, at + 1, end);
        cells->complete &= at < end;
        return at == end || *at == dialect.separator || *at == '\n' ? at : NULL;
    }
    cells->complete &= limit < end;
    return NULL;
}

/* Turns each pair of quotes into one, and CRLF into LF. */
static void unescape(Cells *cells, size_t record_size)
{
    cells->unescaped->size = 0;
    char *to = bytes_reserve(cells->unescaped, record_size);
    for (Slice *cell = cells->items; cell < cells->items + cells->count; cell++) {
        bool was_quoted = cell->size >> 63;
        cell->size &= SIZE_MAX >> 1;
        if (!was_quoted || scan_for(cell->text, slice_end(*cell), '"', '\r') == slice_end(*cell))
            continue;
        char *start = to;
        for (const char *at = cell->text; at < slice_end(*cell); at++) {
            at += *at == '"' || (*at == '\r' && at[1] == '\n');
            *to++ = *at;
        }
        *cell = slice_between(start, to);
    }
}

static const char *split_with_quotes(Cells *cells, Dialect dialect, const char *text,
                                     const char *end)
{
    const char *at = text;
    for (bool more = true; more; at += at < end) {
        while (dialect.separator == ' ' && at < end && *at == ' ')
            at++;
        const char *first = skip_padding(dialect, at, end), *stop = NULL;
        Slice cell;
        if (dialect.quoting && first < end && *first == '"') {
            stop = quoted_end(cells, dialect, first, end, &cell);
            cells->bad_quote |= !stop && dialect.quoting == QUOTING_STRICT;
        }
        if (stop) {
            for (size_t i = 0; i < cell.size; i++)
                cells->lines += cell.text[i] == '\n';
            cell.size |= (size_t)1 << 63; /* marks a quoted cell until unescape clears the bit */
        } else {
            stop = scan_for(first, end, dialect.separator, '\n');
            cell = slice_trim(slice_between(first, stop));
        }
        at = stop;
        more = at < end && *at != '\n';
        cells->complete &= at < end;
        if (cell.size || more || dialect.separator != ' ' || !cells->list->size) {
            memcpy(bytes_reserve(cells->list, sizeof cell), &cell, sizeof cell);
            cells->list->size += sizeof cell;
        }
    }
    cells->items = (Slice *)cells->list->data;
    cells->count = cells->list->size / sizeof(Slice);
    unescape(cells, (size_t)(at - text));
    return at;
}

const char *cells_split(Cells *cells, Dialect dialect, const char *text, const char *end)
{
    text += bom_size(text, (size_t)(end - text));
    const char *newline = memchr(text, '\n', (size_t)(end - text)), *stop = newline ? newline : end;
    cells->list->size = 0;
    cells->lines = 1;
    cells->complete = newline;
    cells->bad_quote = false;
    if (dialect.separator != ' ' &&
        split_plain(cells, dialect, text, stop - (stop > text && stop[-1] == '\r')))
        return newline ? newline + 1 : end;
    return split_with_quotes(cells, dialect, text, end);
}

size_t cells_used(const Cells *cells)
{
    size_t count = cells->count;
    while (count && !slice_trim(cells->items[count - 1]).size)
        count--;
    return count;
}
