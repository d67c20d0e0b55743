#include "readers/formats/layout.h"

#include "pipeline/base/memory.h"
#include "readers/formats/dialect.h"
#include "readers/formats/header.h"
#include "readers/formats/key.h"
#include "readers/formats/labels.h"
#include "readers/formats/lines.h"

#include <stdlib.h>

enum { MOST_RECORDS = 200, MOST_TITLES = 20 };

/* In order of preference. Hive writes \1, and MovieLens ::. */
static const Separator SEPARATORS[] = {{"\t"}, {";"}, {","}, {"|"}, {"\1"}, {"::"}, {" "}};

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
        bool is_row_to_score =
            grid->decoding && grid->decoding->labels_optional && grid->cells.count > 1;
        grid->count += is_row_to_score || cells_used(&grid->cells) > 0;
    }
}

/* Whether the row is a header as NumPy writes it between spaces: a # and then the names. */
static bool has_hash_cell(Grid *grid, size_t row, size_t width)
{
    const Cells *cells = grid_row(grid, row);
    return separator_is(grid->dialect.separator, ' ') && cells->count == width + 1 &&
           slice_is(cells->items[0], "#");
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
    bool *seen = memory_allocate(schema->named_count, sizeof *seen);
    for (size_t i = 0; i < used && i < 2 * MAX_FIELDS; i++) {
        Slice name = header_name(schema, grid->cells.items[i], i, &grid->canonical);
        const Field *field = schema_find(schema, name.text, name.size);
        words += !field && schema_has_parent(schema, name.text, name.size);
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
 * column of numbers below one of them, or no sentence and none of them repeated in its column. */
static bool looks_like_header(Grid *grid, size_t row)
{
    size_t width = cells_used(grid_row(grid, row)), numbers = 0, empty = 0, sentences = 0;
    uint64_t *names = memory_allocate(width, sizeof *names);
    for (size_t i = 0; i < width; i++) {
        Slice cell = grid_cell(grid, i);
        numbers += is_number(cell);
        empty += !cell.size;
        sentences += header_is_sentence(cell);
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
    return 2 * empty < width && (numeric_columns || (!repeats && below && 3 * sentences < width));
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

/* A title starts with a word and is much narrower than the table. A comment starts with #.
 * A short row that is to be scored is no title, unless the training data had titles. */
static bool is_title(Grid *grid, size_t row, size_t width)
{
    size_t used = cells_used(grid_row(grid, row));
    Slice first = grid_cell(grid, 0);
    if (first.size > 1 && *first.text == '#' && grid->cells.count != width)
        return true;
    const Decoding *decoding = grid->decoding;
    if (has_hash_cell(grid, row, width))
        return true;
    if (decoding->labels_optional && !(decoding->trained && decoding->trained->has_titles))
        return false;
    bool is_narrow = grid->cells.count == width ? used == 1 && width > 2 : 2 * used <= width;
    return is_narrow && first.size && !is_number(first) && !is_digit(*first.text);
}

/* Whether the row has a label where [fields] has it, and so is no header. pandas' default names,
 * which count from 0, are a header all the same. */
static bool is_labelled_record(Grid *grid, size_t row)
{
    const Schema *schema = grid->decoding->schema;
    const Field *label = field_with_role(schema, ROLE_LABEL);
    size_t width = grid_row(grid, row)->count, counted = 0;
    if (!label || width != schema->count || grid->decoding->columns)
        return false;
    while (counted < width && label_number(grid_cell(grid, counted)) == (int64_t)counted)
        counted++;
    Slice cell = grid_cell(grid, (size_t)(label - schema->fields));
    const Strings *negatives = &grid->decoding->config->data.negative_label;
    float unused;
    bool is_label = is_number(cell) || row_read_boolean(cell, &unused) ||
                    (label->positive && slice_is(cell, label->positive));
    for (size_t i = 0; i < negatives->count; i++)
        is_label |= slice_is(cell, negatives->items[i]);
    return is_label && counted < width && !slice_is(cell, "y") && !looks_like_header(grid, row);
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
        if (first &&
            (may_guess ? header == SIZE_MAX
                       : stated == TRISTATE_TRUE && !looks_like_header(grid, first)) &&
            has_hash_cell(grid, first - 1, layout->width))
            header = first - 1;
    }
    layout->lacks_header = header == first && !layout->listed && is_labelled_record(grid, header);
    if (layout->lacks_header)
        header = SIZE_MAX;
    layout->titles = header == SIZE_MAX ? first : header;
    if (header == SIZE_MAX)
        return first;
    layout->may_lack_header = stated == TRISTATE_TRUE && !layout->listed &&
                              grid->count > header + 1 && !looks_like_header(grid, header);

    size_t skipped = has_hash_cell(grid, header, layout->width);
    layout_set_header(layout, decoding->schema, grid->cells.items + skipped,
                      cells_used(&grid->cells) - skipped);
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
    bool semicolons = separator_is(grid->dialect.separator, ';');
    const InputLayout *trained = grid->decoding->trained;
    DecimalChoice usual = trained && !strcmp(trained->separator.text, grid->dialect.separator.text)
                              ? trained->decimal
                              : DECIMAL_MARK_AUTO;
    if (!votes[DECIMAL_POINT] &&
        (votes[DECIMAL_COMMA] > !semicolons || usual == DECIMAL_MARK_COMMA))
        return DECIMAL_COMMA;
    if (!votes[DECIMAL_COMMA] && (votes[DECIMAL_POINT] || usual == DECIMAL_MARK_POINT))
        return DECIMAL_POINT;
    return semicolons ? DECIMAL_COMMA_LIKELY : DECIMAL_UNKNOWN;
}

bool layout_fits_by_order(const Decoding *decoding, size_t width)
{
    const Schema *schema = decoding->schema;
    size_t columns = decoding->columns ? decoding->columns->count : schema->count;
    return width == columns || (decoding->labels_optional && width + schema->labels == columns);
}

void layout_set_header(Layout *layout, const Schema *schema, const Slice *cells, size_t count)
{
    Bytes scratch = {0};
    header_add_names(schema, cells, count, &layout->header);
    for (size_t i = 0; i < count; i++) {
        Slice cell = text_to_utf8(slice_trim(cells[i]), &scratch);
        strings_add_slice(&layout->written, cell.text, cell.size);
    }
    bytes_free(&scratch);
}

/* Row names are all different, and are either quoted or whole numbers. */
static bool has_row_names(Grid *grid, size_t names)
{
    uint64_t keys[MOST_RECORDS];
    bool has_last_cell = false;
    for (size_t row = 0; row < grid->count; row++) {
        const Cells *cells = grid_row(grid, row);
        has_last_cell |= cells_used(cells) > names;
        Slice name = grid_cell(grid, 0);
        if (cells->count != names + 1 || !name.size ||
            (*grid->starts[row] != '"' && label_number(name) < 0))
            return false;
        keys[row] = key_of_text(0, name);
        for (size_t other = 0; other < row; other++)
            if (keys[other] == keys[row])
                return false;
    }
    return has_last_cell && (grid->count > 2 || *grid->starts[0] == '"');
}

static Grid *grid_create(const Decoding *decoding, const Sample *sample)
{
    Grid *grid = memory_allocate(1, sizeof *grid);
    grid->decoding = decoding;
    grid->end = slice_end(lines_of(sample));
    return grid;
}

static void grid_destroy(Grid *grid)
{
    bytes_free(&grid->list);
    bytes_free(&grid->unescaped);
    bytes_free(&grid->canonical);
    free(grid);
}

void layout_add_row_names(Layout *layout, const Sample *sample)
{
    Strings *names = &layout->header;
    if (!names->count)
        return;
    Grid *grid = grid_create(NULL, sample);
    grid_fill(grid, layout->dialect, sample->bytes + layout->preamble);
    if (has_row_names(grid, names->count)) {
        strings_add(names, "");
        char *empty = names->items[names->count - 1];
        memmove((void *)(names->items + 1), (void *)names->items,
                (names->count - 1) * sizeof *names->items);
        names->items[0] = empty;
    }
    grid_destroy(grid);
}

void layout_free(Layout *layout)
{
    strings_free(&layout->header);
    strings_free(&layout->written);
    strings_free(&layout->guessed);
    layout->listed = 0;
}

static bool splits_brackets(const Cells *cells)
{
    for (const Slice *cell = cells->items;
         !cells->has_quoted_cell && cell < cells->items + cells->count; cell++)
        if (!memchr(cell->text, '[', cell->size) != !memchr(cell->text, ']', cell->size))
            return true;
    return false;
}

static bool has_other_separator(Slice cell)
{
    for (size_t i = 0; i < COUNT_OF(SEPARATORS); i++)
        if (!separator_is(SEPARATORS[i], ' ') &&
            memmem(cell.text, cell.size, SEPARATORS[i].text, strlen(SEPARATORS[i].text)))
            return true;
    return false;
}

/* For a row that is matched to the fields by order. */
static bool joins_cells(const Decoding *decoding, const Cells *cells)
{
    const Schema *schema = decoding->schema;
    const Strings *columns = decoding->columns;
    size_t all = columns ? columns->count : schema->count;
    for (size_t column = 0, at = 0; column < all && at < cells->count; column++) {
        const char *name = columns ? columns->items[column] : schema->fields[column].name;
        const Field *field = schema_find(schema, name, strlen(name));
        bool is_label = field && (field->roles & ROLE_LABEL);
        if (is_label && cells->count < all)
            continue;
        Slice cell = slice_trim(cells->items[at++]);
        float unused;
        if (field && (is_label ? !field->positive : field->width == 1) && !field->is_exploded &&
            has_other_separator(cell) && !is_number(cell) &&
            !number_parse_formatted(cell, DECIMAL_POINT, &unused) &&
            !number_parse_formatted(cell, DECIMAL_COMMA, &unused))
            return true;
    }
    return false;
}

static Layout try_separator(Grid *grid, const Sample *sample, const char *start,
                            Separator separator)
{
    bool is_strict = separator_is(separator, ',') || separator_is(separator, ';');
    Dialect usual = {separator, is_strict ? QUOTING_STRICT : QUOTING_LENIENT, ESCAPE_AUTO};
    Layout layout = {.dialect =
                         dialect_complete(grid->decoding, usual, slice_between(start, grid->end))};
    grid_fill(grid, layout.dialect, start);
    find_width(grid, &layout);
    size_t first = find_header(grid, &layout);
    layout.preamble = (size_t)((first ? grid->ends[first - 1] : start) - sample->bytes);
    layout.decimal = find_decimal(grid, first);
    layout.splits_brackets = first < grid->count && splits_brackets(grid_row(grid, first));
    layout.joins_cells = first < grid->count && !layout.listed &&
                         layout_fits_by_order(grid->decoding, grid->widths[first]) &&
                         joins_cells(grid->decoding, grid_row(grid, first));
    return layout;
}

static bool has_trained_separator(const Decoding *decoding, const Layout *layout)
{
    return decoding->trained &&
           !strcmp(decoding->trained->separator.text, layout->dialect.separator.text);
}

/* Field names weigh most, then the expected number of cells, then readable labels and numbers, then
 * the training data's separator, then rows of equal width. More cells break a tie, except with the
 * space, which also separates the words of a text. */
static double score_layout(const Decoding *decoding, const Layout *layout)
{
    bool fits = layout_fits_by_order(decoding, layout->width);
    if (layout->width < 2 && !fits && !layout->listed)
        return 0;
    double score = 4 * (double)layout->listed + 2 * fits + layout->evenness;
    if (!separator_is(layout->dialect.separator, ' '))
        score += 0.1 - 0.1 / (double)MAXIMUM(layout->width, 1);
    if (layout->width > 1 && has_trained_separator(decoding, layout))
        score += 1.5;
    if (layout->header.count > 2 && !layout->titles && layout->evenness == 1)
        score += 0.2;
    return score - 0.3 * layout->splits_brackets - 1.9 * layout->joins_cells;
}

/* Words between spaces are not taken for the cells of a table that had another separator. */
static bool is_prose_for_table(Grid *grid, const Layout *layout)
{
    const InputLayout *trained = grid->decoding->trained;
    if (!separator_is(layout->dialect.separator, ' ') || layout->listed || !trained ||
        !*trained->separator.text || has_trained_separator(grid->decoding, layout) || !grid->count)
        return false;
    size_t numbers = 0;
    for (size_t i = 0, count = grid_row(grid, 0)->count; i < count; i++)
        numbers += is_number(grid_cell(grid, i));
    return !numbers;
}

/* The commas of a table with decimal commas are no separators. */
static bool is_rival(const Decoding *decoding, const Layout *best, const Layout *other)
{
    return !best->header.count && best->width > 1 && other->width == best->width &&
           other->evenness >= best->evenness && !other->splits_brackets && !other->joins_cells &&
           best->decimal != DECIMAL_COMMA && !separator_is(other->dialect.separator, ' ') &&
           !has_trained_separator(decoding, best);
}

static void try_better(Grid *grid, const Sample *sample, const char *start, Separator separator,
                       Layout *best)
{
    const Decoding *decoding = grid->decoding;
    Layout other = try_separator(grid, sample, start, separator);
    if (score_layout(decoding, &other) > score_layout(decoding, best) &&
        !is_prose_for_table(grid, &other)) {
        layout_free(best);
        *best = other;
        return;
    }
    if (is_rival(decoding, best, &other))
        best->rival = other.dialect;
    layout_free(&other);
}

static Layout find_best(const Decoding *decoding, const Sample *sample, Separator stated)
{
    Slice text = lines_of(sample);
    Grid *grid = grid_create(decoding, sample);
    if (sample->saved)
        stated = sample->saved->separator;
    const char *start = text.text + bom_size(text.text, text.size);
    if (grid->end - start > 5 && !memcmp(start, "sep=", 4) &&
        (start[5] == '\n' || start[5] == '\r')) {
        stated = (Separator){{start[4]}}; /* Excel writes such a line */
        start += 6 + (start + 6 < grid->end && start[5] == '\r' && start[6] == '\n');
    }

    const InputLayout *trained = decoding->trained;
    Layout best = try_separator(grid, sample, start, *stated.text ? stated : SEPARATORS[0]);
    for (size_t i = 1; !*stated.text && i < COUNT_OF(SEPARATORS); i++)
        if (memmem(text.text, text.size, SEPARATORS[i].text, strlen(SEPARATORS[i].text)))
            try_better(grid, sample, start, SEPARATORS[i], &best);
    if (!*stated.text && trained && *trained->separator.text &&
        !has_trained_separator(decoding, &best))
        try_better(grid, sample, start, trained->separator, &best);

    /* A config for version 1, which used only a separator's first byte, lists the empty columns. */
    Separator first_byte = {{*stated.text}};
    if (stated.text[1] && decoding->schema->count == 2 * best.width - 1 && !best.listed)
        try_better(grid, sample, start, first_byte, &best);
    grid_destroy(grid);
    return best;
}

Config layout_without_dialect(const Config *config)
{
    Config open = *config;
    open.data.separator = NULL;
    open.data.header = open.data.quotes = TRISTATE_AUTO;
    open.data.escape = ESCAPE_AUTO;
    open.data.decimal = DECIMAL_MARK_AUTO;
    return open;
}

Layout layout_detect(const Decoding *decoding, const Sample *sample, Separator stated)
{
    Layout layout = find_best(decoding, sample, stated);
    const Config *config = decoding->config;
    if (!config->data.separator || config->data.format || !decoding->schema->count ||
        layout.listed || layout_fits_by_order(decoding, layout.width))
        return layout;

    Config open = layout_without_dialect(config);
    Decoding unstated = *decoding;
    unstated.config = &open;
    Layout other = find_best(&unstated, sample, (Separator){0});
    bool fits_by_order = layout.width == 1 && other.width > 1 && other.evenness == 1 &&
                         !separator_is(other.dialect.separator, ' ') &&
                         layout_fits_by_order(decoding, other.width);
    if (other.listed > 1 || fits_by_order) {
        layout_free(&layout);
        return other;
    }
    layout_free(&other);
    return layout;
}
