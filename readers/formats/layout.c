#include "readers/formats/layout.h"

#include "pipeline/base/memory.h"
#include "readers/formats/key.h"
#include "readers/formats/lines.h"

#include <stdlib.h>

enum { MOST_RECORDS = 200, MOST_TITLES = 20 };

/* In order of preference. Hive writes \1. */
static const char SEPARATORS[] = "\t;,|\1 ";

/* The sample's first records that are not blank, under one dialect. */
typedef struct Grid {
    const Decoding *decoding;
    Dialect dialect;
    const char *end;
    const char *starts[MOST_RECORDS], *ends[MOST_RECORDS];
    size_t widths[MOST_RECORDS], count;
    Bytes list, unescaped, canonical;
    Cells cells;
} Grid;

static const Cells *grid_row(Grid *grid, size_t row)
{
    cells_split(&grid->cells, grid->dialect, grid->starts[row], grid->end);
    return &grid->cells;
}

static Slice grid_cell(Grid *grid, size_t column)
{
    return text_canonical(grid->cells.items[column], DECIMAL_UNKNOWN, &grid->canonical);
}

static void grid_fill(Grid *grid, Dialect dialect, const char *at)
{
    grid->dialect = dialect;
    grid->cells = (Cells){.list = &grid->list, .unescaped = &grid->unescaped};
    for (grid->count = 0; at < grid->end && grid->count < MOST_RECORDS;) {
        grid->starts[grid->count] = at;
        grid->ends[grid->count] = at = cells_split(&grid->cells, dialect, at, grid->end);
        grid->widths[grid->count] = grid->cells.count;
        grid->count += cells_used(&grid->cells) > 0;
    }
}

static bool is_number(Slice text)
{
    float unused;
    return number_parse_local(text, DECIMAL_POINT, &unused) ||
           number_parse_local(text, DECIMAL_COMMA, &unused);
}

/* Counts the row's cells that name a field. If all those names are numbers, they count only when
 * every cell is one. */
static size_t count_listed(Grid *grid, size_t row)
{
    const Schema *schema = grid->decoding->schema;
    size_t used = cells_used(grid_row(grid, row)), words = 0, numbers = 0;
    bool *seen = memory_allocate(schema->count, sizeof *seen);
    for (size_t i = 0; i < used && i < 2 * MAX_FIELDS; i++) {
        Slice name = text_to_utf8(slice_trim(grid->cells.items[i]), &grid->canonical);
        const Field *field = schema_find(schema, name.text, name.size);
        if (!field || seen[field - schema->fields])
            continue;
        seen[field - schema->fields] = true;
        if (is_number(name))
            numbers++;
        else
            words++;
    }
    free(seen);
    return words || numbers == used ? words + numbers : 0;
}

/* Guesses a header without using the fields' names. A header is a row of words, with either a
 * column of numbers below one of them, or none of them repeated in its column. */
static bool looks_like_header(Grid *grid, size_t row)
{
    size_t width = cells_used(grid_row(grid, row)), numbers = 0, empty = 0;
    uint64_t *names = memory_allocate(width, sizeof *names);
    for (size_t i = 0; i < width; i++) {
        Slice cell = grid_cell(grid, i);
        numbers += is_number(cell);
        empty += !cell.size;
        names[i] = cell.size && !is_number(cell) ? key_of_text(0, cell) : 0;
    }
    size_t repeats = 0, below = grid->count - row - 1, numeric_columns = 0;
    size_t *numeric = memory_allocate(width, sizeof *numeric);
    for (size_t other = row + 1; other < grid->count; other++)
        for (size_t i = 0, count = grid_row(grid, other)->count; i < MINIMUM(count, width); i++) {
            Slice cell = grid_cell(grid, i);
            repeats += names[i] && names[i] == key_of_text(0, cell);
            numeric[i] += names[i] && is_number(cell);
        }
    for (size_t i = 0; i < width; i++)
        numeric_columns += below && 10 * numeric[i] >= 9 * below;
    free(names);
    free(numeric);
    if (numbers)
        return numeric_columns && (numbers + 1 == width || !repeats) && below > 5;
    return 2 * empty < width && (numeric_columns || (!repeats && below));
}

static void find_width(const Grid *grid, Layout *layout)
{
    size_t most = 0;
    for (size_t i = 0; i < grid->count; i++) {
        size_t same = 0;
        for (size_t j = 0; j < grid->count; j++)
            same += grid->widths[j] == grid->widths[i];
        if (same > most || (same == most && grid->widths[i] > layout->width)) {
            most = same;
            layout->width = grid->widths[i];
        }
    }
    layout->evenness = grid->count ? (double)most / (double)grid->count : 0;
}

/* A title starts with a word and is much narrower than the table. A comment starts with #. */
static bool is_title(Grid *grid, size_t row, size_t width)
{
    size_t used = cells_used(grid_row(grid, row));
    Slice first = grid_cell(grid, 0);
    if (first.size > 1 && *first.text == '#' && grid->cells.count != width)
        return true;
    bool is_narrow = grid->cells.count == width ? used == 1 && width > 2 : 2 * used <= width;
    return is_narrow && first.size && !is_number(first) && !is_digit(*first.text);
}

/* Returns the row of the first record. */
static size_t find_header(Grid *grid, Layout *layout)
{
    const Decoding *decoding = grid->decoding;
    Tristate stated = decoding->config->data.header;
    size_t first = 0, header = SIZE_MAX;
    while (first + 1 < MINIMUM(grid->count, MOST_TITLES) && is_title(grid, first, layout->width))
        first++;
    for (size_t row = 0; stated != TRISTATE_FALSE && row < MINIMUM(grid->count, MOST_TITLES);
         row++) {
        size_t listed = count_listed(grid, row);
        bool convincing = 2 * listed > decoding->schema->count;
        if (row == first)
            convincing = listed > 1 || looks_like_header(grid, row) || grid->count == 1;
        if (listed > layout->listed && convincing) {
            layout->listed = listed;
            header = row;
        }
    }
    if (header == SIZE_MAX && first < grid->count) {
        bool may_guess = !stated && !decoding->schema->count;
        if (stated == TRISTATE_TRUE || (may_guess && looks_like_header(grid, first)))
            header = first;
    }
    layout->titles = header == SIZE_MAX ? first : header;
    if (header == SIZE_MAX)
        return first;

    const Cells *cells = grid_row(grid, header);
    for (size_t i = 0, used = cells_used(cells); i < used; i++) {
        Slice name = text_to_utf8(slice_trim(cells->items[i]), &grid->canonical);
        strings_add_slice(&layout->header, name.text, name.size);
    }
    return header + 1;
}

static Decimal find_decimal(Grid *grid, size_t first)
{
    DecimalChoice stated = grid->decoding->config->data.decimal;
    if (stated)
        return stated == DECIMAL_MARK_COMMA ? DECIMAL_COMMA : DECIMAL_POINT;
    size_t votes[DECIMAL_COMMA + 1] = {0};
    for (size_t row = first; row < grid->count; row++)
        for (size_t i = 0, count = grid_row(grid, row)->count; i < count; i++) {
            Slice cell = slice_trim(grid->cells.items[i]);
            if (scan_for(cell.text, slice_end(cell), ',', '.') < slice_end(cell))
                votes[number_decimal_mark(cell)]++;
        }
    /* Between tabs or commas, one stray "12,5" is more likely an error than a decimal comma. */
    bool semicolons = grid->dialect.separator == ';';
    if (!votes[DECIMAL_POINT] && votes[DECIMAL_COMMA] > !semicolons)
        return DECIMAL_COMMA;
    if (votes[DECIMAL_POINT] && !votes[DECIMAL_COMMA])
        return DECIMAL_POINT;
    return semicolons ? DECIMAL_COMMA_LIKELY : DECIMAL_UNKNOWN;
}

bool layout_fits_by_order(const Decoding *decoding, size_t width)
{
    const Schema *schema = decoding->schema;
    size_t columns = decoding->columns ? decoding->columns->count : schema->count;
    return width == columns || (decoding->labels_optional && width + schema->labels == columns);
}

static Layout try_separator(Grid *grid, const Sample *sample, const char *start, char separator)
{
    Tristate quotes = grid->decoding->config->data.quotes;
    Quoting quoting = QUOTING_LENIENT;
    if (quotes == TRISTATE_FALSE)
        quoting = QUOTING_NONE;
    else if (quotes == TRISTATE_TRUE || separator == ',' || separator == ';')
        quoting = QUOTING_STRICT;
    Layout layout = {.dialect = {separator, quoting}};
    grid_fill(grid, layout.dialect, start);
    find_width(grid, &layout);
    size_t first = find_header(grid, &layout);
    layout.preamble = (size_t)((first ? grid->ends[first - 1] : start) - sample->bytes);
    layout.decimal = find_decimal(grid, first);
    return layout;
}

/* Field names weigh most, then the expected number of cells, then rows of equal width. More cells
 * break a tie, except with the space, which also separates the words of a text. */
static double score_layout(const Decoding *decoding, const Layout *layout)
{
    bool fits = layout_fits_by_order(decoding, layout->width);
    if (layout->width < 2 && !fits && !layout->listed)
        return 0;
    double width =
        layout->dialect.separator == ' ' ? 0 : 0.1 - 0.1 / (double)MAXIMUM(layout->width, 1);
    return 4 * (double)layout->listed + 2 * fits + layout->evenness + width;
}

char layout_stated_separator(const Config *config)
{
    const char *stated = config->data.separator;
    if (!stated)
        return 0;
    if (!strcasecmp(stated, "tab") || !strcmp(stated, "\\t"))
        return '\t';
    return (char)(!strcasecmp(stated, "space") ? ' ' : *stated);
}

Layout layout_detect(const Decoding *decoding, const Sample *sample, bool tabs)
{
    Slice text = lines_of(sample);
    Grid *grid = memory_allocate(1, sizeof *grid);
    grid->decoding = decoding;
    grid->end = slice_end(text);

    char only[2] = {(char)(tabs ? '\t' : layout_stated_separator(decoding->config))};
    if (sample->saved)
        only[0] = sample->saved->separator;
    const char *start = text.text + bom_size(text.text, text.size);
    if (grid->end - start > 5 && !memcmp(start, "sep=", 4) &&
        (start[5] == '\n' || start[5] == '\r')) {
        only[0] = start[4]; /* Excel writes such a line */
        start += 6 + (start + 6 < grid->end && start[5] == '\r' && start[6] == '\n');
    }

    const char *separators = only[0] ? only : SEPARATORS;
    Layout best = try_separator(grid, sample, start, *separators);
    while (*++separators) {
        if (!memchr(text.text, *separators, text.size))
            continue;
        Layout other = try_separator(grid, sample, start, *separators);
        bool better = score_layout(decoding, &other) > score_layout(decoding, &best);
        strings_free(better ? &best.header : &other.header);
        best = better ? other : best;
    }
    bytes_free(&grid->list);
    bytes_free(&grid->unescaped);
    bytes_free(&grid->canonical);
    free(grid);
    return best;
}
