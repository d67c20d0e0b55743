#include "readers/formats/text_layout.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/formats/lines.h"

enum { ROWS_LOOKED_AT = 200, LONGEST_LABEL = 32, MOST_TITLES = 6 };

/* Whether tab-separated text has quoted cells. GLUE's files have none: their quotes are plain text.
 * A writer that quotes encloses every cell that contains a quote, so a quote that is only inside a
 * cell rules quoting out. A doubled quote shows quoting. So does an unpaired opening quote, if the
 * lines differ in their count of cells. */
static bool uses_quoting(Slice text)
{
    bool has_doubled = false, has_lone = false, is_even = true;
    size_t width = 0;
    for (Slice rest = text; rest.size;) {
        size_t count = 0;
        for (Slice line = slice_take(&rest, '\n'); line.size; count++) {
            Slice cell = slice_trim(slice_take(&line, '\t'));
            if (!memchr(cell.text, '"', cell.size))
                continue;
            if (*cell.text != '"' && slice_end(cell)[-1] != '"')
                return false;
            has_doubled |= *cell.text == '"' && memmem(cell.text + 1, cell.size - 1, "\"\"", 2);
            has_lone |= *cell.text == '"' && !memchr(cell.text + 1, '"', cell.size - 1);
        }
        width = width ? width : count;
        is_even &= !count || (count == width && width > 1);
    }
    return has_doubled || (has_lone && !is_even);
}

static Dialect dialect_for(const Decoding *decoding, Slice text, char separator)
{
    Tristate quotes = decoding->config->data.quotes;
    if (quotes || separator != '\t')
        return (Dialect){separator, quotes == TRISTATE_FALSE ? QUOTING_NONE : QUOTING_STRICT};
    return (Dialect){separator, uses_quoting(text) ? QUOTING_LENIENT : QUOTING_NONE};
}

/* Without [fields], a label and its texts may be in columns that have no known name. */
static bool may_guess_columns(const Decoding *decoding)
{
    return decoding->schema->has_default_names && decoding->schema->labels;
}

static void clear_header(Layout *layout)
{
    strings_free(&layout->header);
    strings_free(&layout->guessed);
    layout->listed = 0;
}

/* A first row is the header if it names a text. */
static bool take_header(const Decoding *decoding, const Cells *cells, Layout *layout)
{
    Bytes scratch = {0};
    unsigned roles = 0;
    for (size_t i = 0; i < cells->count; i++) {
        Slice name = text_to_utf8(slice_trim(cells->items[i]), &scratch);
        const Field *field = schema_find(decoding->schema, name.text, name.size);
        strings_add_slice(&layout->header, name.text, name.size);
        roles |= field ? field->roles : 0;
        layout->listed += field != NULL;
    }
    bytes_free(&scratch);
    if ((roles & ROLE_TEXT) && decoding->config->data.header != TRISTATE_FALSE)
        return true;
    clear_header(layout);
    return false;
}

/* With two columns, a header needs to name only the label. The row is not a header if that name is
 * also the label of a later row, or if its other cell looks like a sentence. */
static void take_label_header(const Decoding *decoding, Slice rows, Cells *cells, Layout *layout)
{
    if (cells->count != 2 || decoding->config->data.header == TRISTATE_FALSE)
        return;
    Bytes scratch = {0};
    size_t label = SIZE_MAX;
    for (size_t i = 0; i < 2; i++) {
        Slice name = text_to_utf8(slice_trim(cells->items[i]), &scratch);
        const Field *field = schema_find(decoding->schema, name.text, name.size);
        strings_add_slice(&layout->header, name.text, name.size);
        label = field && (field->roles & ROLE_LABEL) ? i : label;
    }
    bytes_free(&scratch);
    char *const *names = layout->header.items;
    const char *space = label < 2 ? strchr(names[!label], ' ') : NULL;
    bool is_prose =
        (space && strchr(space + 1, ' ')) ||
        (cells->items[1].size && *cells->items[1].text == ' ' && decoding->labels_optional);
    bool is_header = label < 2 && rows.size && !is_prose;
    for (const char *at = rows.text; is_header && at < slice_end(rows);) {
        at = cells_split(cells, layout->dialect, at, slice_end(rows));
        is_header = cells->count != 2 || !slice_is(slice_trim(cells->items[label]), names[label]) ||
                    slice_is(slice_trim(cells->items[!label]), names[!label]);
    }
    if (!is_header) {
        clear_header(layout);
        return;
    }
    log_once("the text is the column %s, and the label %s", names[!label], names[label]);
    layout->listed = 1;
    for (size_t i = 0; i < 2; i++)
        strings_add(&layout->guessed, i == label ? "label" : "text");
}

/* Whether a row that seemed to be a header is the first of some plain texts to be scored, such as
 * "Question, is it good?" or "review". */
static bool is_text_not_header(const Decoding *decoding, const Sample *sample, Cells *cells,
                               Slice rows, const Layout *layout)
{
    if (!decoding->labels_optional || !may_guess_columns(decoding) || layout->listed != 1 ||
        decoding->config->data.header == TRISTATE_TRUE)
        return false;
    if (layout->width == 1)
        return sample->whole && !rows.size;
    if (layout->dialect.separator == '\t')
        return false;
    Slice second = cells->items[1];
    if (layout->width == 2 && second.size && *second.text == ' ' &&
        (!rows.size || memchr(second.text + 1, ' ', second.size - 1)))
        return true;
    size_t count = 0, alike = 0;
    for (const char *at = rows.text; at < slice_end(rows) && count < ROWS_LOOKED_AT; count++) {
        at = cells_split(cells, layout->dialect, at, slice_end(rows));
        alike += cells->count >= layout->width - 1 && cells->count > 1;
    }
    return count && 2 * alike <= count;
}

/* Without a header, the label is the first or the last column, whichever holds only short cells. If
 * those are numbers in every row but the first, that row is a header of unknown names, and nothing
 * is guessed. */
static void guess_columns(const Decoding *decoding, Cells *cells, Slice rows, Layout *layout)
{
    const Strings *known = decoding->codec->labels;
    size_t sizes[2] = {0}, numbers[2] = {0}, count = 0, width = layout->width;
    bool fits[2] = {width > 1, width > 1}, opens_with_number[2] = {0};
    for (const char *at = rows.text; at < slice_end(rows) && count < ROWS_LOOKED_AT;) {
        at = cells_split(cells, layout->dialect, at, slice_end(rows));
        for (size_t side = 0; cells->count == width && side < 2; side++) {
            Slice cell = slice_trim(cells->items[side * (width - 1)]);
            bool is_number = cell.size && is_digit(slice_end(cell)[-1]);
            fits[side] &= cell.size <= LONGEST_LABEL &&
                          (!decoding->labels_optional || !known || label_find(known, cell) >= 0);
            sizes[side] += cell.size;
            numbers[side] += is_number;
            opens_with_number[side] |= is_number && !count;
        }
        count += cells->count == width;
    }
    size_t side = fits[0] && fits[1] ? sizes[1] <= sizes[0] : fits[1];
    if (width > 2 + (size_t)fits[side] || (!fits[side] && !decoding->labels_optional) ||
        (fits[side] && count > 2 && numbers[side] == count - 1 && !opens_with_number[side]))
        return;
    for (size_t i = 0, texts = 0; i < width; i++) {
        if (fits[side] && i == side * (width - 1))
            strings_add(&layout->guessed, "label");
        else
            strings_add(&layout->guessed, texts++ ? "text_b" : "text");
    }
}

/* Rows without a header are split at commas only if they have no tab. Rows to be scored must also
 * fit the columns of training data that were CSV. */
static char headerless_separator(const Decoding *decoding, Slice text, Cells *cells)
{
    const Schema *schema = decoding->schema;
    if (memchr(text.text, '\t', text.size))
        return '\t';
    if (!decoding->labels_optional)
        return ',';
    cells_split(cells, (Dialect){',', QUOTING_STRICT}, text.text, slice_end(text));
    size_t columns = decoding->columns ? decoding->columns->count : schema->count;
    if (string_equals(decoding->usual_format, "csv") && !schema->has_default_names && columns > 2 &&
        layout_fits_by_order(decoding, cells->count))
        return ',';
    return '\t';
}

/* Spreadsheets put titles above the header, so this looks further down for a row that names two
 * fields. Returns where the row after that one starts, or NULL. */
static const char *find_late_header(const Decoding *decoding, Slice text, Cells *cells,
                                    Layout *layout)
{
    for (size_t line = 0; line < MOST_TITLES && (slice_take(&text, '\n'), text.size); line++)
        for (const char *separator = "\t,;"; *separator; separator++) {
            Layout found = {.evenness = 1, .dialect = dialect_for(decoding, text, *separator)};
            const char *next = cells_split(cells, found.dialect, text.text, slice_end(text));
            found.width = cells->count;
            if (take_header(decoding, cells, &found) && found.listed > 1) {
                *layout = found;
                return next;
            }
            clear_header(&found);
        }
    return NULL;
}

/* Whether rows of this width can take their names from the training data's header. */
static bool fits_training_header(const Decoding *decoding, size_t width)
{
    const Strings *columns = decoding->columns;
    for (size_t i = 0; columns && i < columns->count; i++) {
        const Field *field =
            schema_find(decoding->schema, columns->items[i], strlen(columns->items[i]));
        if (field && (field->roles & ROLE_TEXT))
            return layout_fits_by_order(decoding, width);
    }
    return false;
}

Layout text_layout_detect(const Decoding *decoding, const Sample *sample, bool tabs)
{
    Slice text = lines_of(sample);
    size_t mark = bom_size(text.text, text.size);
    text = (Slice){text.text + mark, text.size - mark};
    while (text.size && (*text.text == '\n' || *text.text == '\r'))
        text.text++, text.size--;
    Bytes list = {0}, unescaped = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    char stated = (char)(tabs ? '\t' : layout_stated_separator(decoding->config));
    const char tried[] = {stated, '\t', ',', ';', headerless_separator(decoding, text, &cells)};
    Layout layout = {.evenness = 1};
    const char *next = text.text;
    for (size_t i = !stated; i < (stated ? 1 : sizeof tried) && !layout.listed; i++) {
        layout.dialect = dialect_for(decoding, text, tried[i]);
        next = cells_split(&cells, layout.dialect, text.text, slice_end(text));
        layout.width = cells.count;
        Slice rows = slice_between(next, slice_end(text));
        if (take_header(decoding, &cells, &layout)) {
            if (is_text_not_header(decoding, sample, &cells, rows, &layout))
                clear_header(&layout);
        } else if (may_guess_columns(decoding)) {
            take_label_header(decoding, rows, &cells, &layout);
        }
    }
    if (!layout.listed && !decoding->labels_optional) {
        const char *after_header = find_late_header(decoding, text, &cells, &layout);
        if (after_header)
            next = after_header;
    }
    bool has_header = layout.listed || decoding->config->data.header == TRISTATE_TRUE;
    layout.preamble = (size_t)((has_header ? next : text.text) - sample->bytes);
    if (!layout.listed && may_guess_columns(decoding) &&
        !fits_training_header(decoding, layout.width))
        guess_columns(decoding, &cells,
                      slice_between(sample->bytes + layout.preamble, slice_end(text)), &layout);
    /* Each line is one text, even a blank one, so that each line gets one answer. */
    if (!has_header && layout.width == 1 && decoding->labels_optional &&
        may_guess_columns(decoding)) {
        layout.is_lines = true;
        layout.preamble = mark;
        if (layout.dialect.quoting == QUOTING_LENIENT)
            layout.dialect.quoting = QUOTING_NONE;
    }
    bytes_free(&list);
    bytes_free(&unescaped);
    return layout;
}
