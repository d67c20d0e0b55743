#include "readers/formats/text_layout.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/dialect.h"
#include "readers/formats/header.h"
#include "readers/formats/labels.h"
#include "readers/formats/lines.h"
#include "readers/formats/number.h"
#include "readers/formats/text_rows.h"

#include <stdio.h>

enum { LONGEST_LABEL = 32, MOST_TITLES = 6 };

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

static Dialect dialect_for(const Decoding *decoding, Slice text, Separator separator)
{
    Dialect usual = {separator, QUOTING_STRICT, ESCAPE_AUTO};
    if (separator_is(separator, '\t'))
        usual.quoting = uses_quoting(text) ? QUOTING_LENIENT : QUOTING_NONE;
    else if (separator.text[1])
        usual.quoting = QUOTING_LENIENT;
    return dialect_complete(decoding, usual, text);
}

/* Without [fields], a label and its texts may be in columns that have no known name. */
static bool may_guess_columns(const Decoding *decoding)
{
    return decoding->schema->has_default_names && decoding->schema->labels;
}

static const Field *find_column(const Decoding *decoding, const Strings *names, size_t column)
{
    return schema_find(decoding->schema, names->items[column], strlen(names->items[column]));
}

/* A first row is the header if it names a text, or an object that has a text. */
static bool take_header(const Decoding *decoding, const Cells *cells, Layout *layout)
{
    bool has_text = false;
    layout_set_header(layout, decoding->schema, cells->items, cells->count);
    for (size_t i = 0; i < cells->count; i++) {
        const char *name = layout->header.items[i];
        const Field *field = find_column(decoding, &layout->header, i);
        bool is_parent = !field && !decoding->schema->has_default_names &&
                         schema_has_parent(decoding->schema, name, strlen(name));
        has_text |= is_parent || (field && (field->roles & ROLE_TEXT));
        layout->listed += field || is_parent;
    }
    if (has_text && decoding->config->data.header != TRISTATE_FALSE)
        return true;
    layout_free(layout);
    return false;
}

/* With two columns, a header needs to name only the label. The row is not a header if that name is
 * also the label of a later row, or if its other cell looks like a sentence. */
static void take_label_header(const Decoding *decoding, Slice rows, Cells *cells, Layout *layout)
{
    if (cells->count != 2 || decoding->config->data.header == TRISTATE_FALSE)
        return;
    size_t label = SIZE_MAX;
    layout_set_header(layout, decoding->schema, cells->items, cells->count);
    for (size_t i = 0; i < 2; i++) {
        const Field *field = find_column(decoding, &layout->header, i);
        label = field && (field->roles & ROLE_LABEL) ? i : label;
    }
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
        layout_free(layout);
        return;
    }
    if (!decoding->is_quiet)
        log_once("the text is the column %s, and the label %s", names[!label], names[label]);
    layout->listed = 1;
    for (size_t i = 0; i < 2; i++)
        strings_add(&layout->guessed, i == label ? "label" : "text");
}

/* Whether a row that seemed to be a header is the first of some plain texts to be scored, such as
 * "Question, is it good?" or "review". */
static bool is_text_not_header(const Decoding *decoding, const Sample *sample, Cells *cells,
                               Slice text, Slice rows, const Layout *layout)
{
    bool needs_columns = !decoding->schema->has_default_names && text_rows_wanted(decoding) > 1;
    bool is_spaced = text_rows_is_spaced(layout->dialect, text);
    if (!decoding->labels_optional || needs_columns || (layout->listed != 1 && !is_spaced) ||
        decoding->config->data.header == TRISTATE_TRUE)
        return false;
    if (layout->width == 1 || (is_spaced && !rows.size))
        return sample->whole && !rows.size;
    if (separator_is(layout->dialect.separator, '\t'))
        return false;
    for (size_t i = 0; is_spaced && i < cells->count; i++)
        if (!header_is_short_name(slice_trim(cells->items[i])) &&
            !find_column(decoding, &layout->header, i))
            return true;
    Slice second = cells->items[1];
    if (layout->listed == 1 && layout->width == 2 && is_spaced &&
        memchr(second.text + 1, ' ', second.size - !!second.size))
        return true;
    size_t count = 0, alike = 0;
    for (const char *at = rows.text; at < slice_end(rows) && count < ROWS_LOOKED_AT; count++) {
        at = cells_split(cells, layout->dialect, at, slice_end(rows));
        alike += cells->count >= layout->width - 1 && cells->count > 1;
    }
    return count && 2 * alike <= count;
}

/* Without a header, the first or the last column is a score if most of its cells are numbers. The
 * others are a text, its positive and its negatives. As in guess_columns, a first row that alone
 * has no number is a header of unknown names. */
static void guess_scored_columns(Cells *cells, Slice rows, Layout *layout)
{
    enum { MOST_TEXTS = 102 };
    size_t count = 0, numbers[2] = {0}, width = layout->width;
    bool opens_with_number = false;
    for (const char *at = rows.text; at < slice_end(rows) && count < ROWS_LOOKED_AT;) {
        at = cells_split(cells, layout->dialect, at, slice_end(rows));
        for (size_t side = 0; cells->count == width && side < 2; side++) {
            Slice cell = slice_trim(cells->items[side * (width - 1)]);
            bool is_number = number_parse_local(cell, DECIMAL_COMMA_LIKELY, &(float){0});
            numbers[side] += is_number;
            opens_with_number |= is_number && !count;
        }
        count += cells->count == width;
    }
    size_t side = numbers[1] >= numbers[0];
    bool has_score = 2 * numbers[side] > count;
    if (has_score ? width != 3 || !opens_with_number : width > MOST_TEXTS)
        return;
    for (size_t i = 0, texts = 0; i < width; i++) {
        char name[32];
        if (has_score && i == side * (width - 1))
            snprintf(name, sizeof name, "score");
        else if (texts++ < 2)
            snprintf(name, sizeof name, "%s", texts == 1 ? "text" : "text_b");
        else
            snprintf(name, sizeof name, "negative_%zu", texts - 2);
        strings_add(&layout->guessed, name);
    }
}

/* Without a header, the label is the first or the last column, whichever holds only short cells. If
 * those are numbers in every row but the first, or only the first is the word label, that
 * row is a header of unknown names, and nothing is guessed. */
static void guess_columns(const Decoding *decoding, Cells *cells, Slice rows, Layout *layout)
{
    const Strings *known = decoding->codec->labels;
    size_t sizes[2] = {0}, numbers[2] = {0}, count = 0, width = layout->width;
    bool fits[2] = {width > 1, width > 1}, opens_with_number[2] = {0}, names_label[2] = {0};
    for (const char *at = rows.text; at < slice_end(rows) && count < ROWS_LOOKED_AT;) {
        at = cells_split(cells, layout->dialect, at, slice_end(rows));
        for (size_t side = 0; cells->count == width && side < 2; side++) {
            Slice cell = slice_trim(cells->items[side * (width - 1)]);
            bool is_number = cell.size && is_digit(slice_end(cell)[-1]);
            fits[side] &= cell.size <= LONGEST_LABEL &&
                          (!decoding->labels_optional || !known || label_find(known, cell) >= 0 ||
                           (text_rows_gives_score(decoding) && width > 2 && is_number));
            sizes[side] += cell.size;
            numbers[side] += is_number;
            opens_with_number[side] |= is_number && !count;
            if (slice_is(cell, "label") || slice_is(cell, "labels"))
                names_label[side] = !count;
        }
        count += cells->count == width;
    }
    size_t side = fits[0] && fits[1] ? sizes[1] <= sizes[0] : fits[1];
    if (width > 2 + (size_t)fits[side] || (!fits[side] && !decoding->labels_optional) ||
        (fits[side] && count > 2 &&
         (names_label[side] || (numbers[side] == count - 1 && !opens_with_number[side]))))
        return;
    for (size_t i = 0, texts = 0; i < width; i++) {
        if (fits[side] && i == side * (width - 1))
            strings_add(&layout->guessed, "label");
        else
            strings_add(&layout->guessed, texts++ ? "text_b" : "text");
    }
}

/* Spreadsheets put titles above the header, so this looks further down for a row that names two
 * fields. Returns where the row after that one starts, or NULL. */
static const char *find_late_header(const Decoding *decoding, Slice text, Cells *cells,
                                    Layout *layout)
{
    for (size_t line = 0; line < MOST_TITLES && (slice_take(&text, '\n'), text.size); line++)
        for (const char *separator = "\t,;"; *separator; separator++) {
            Layout found = {.evenness = 1,
                            .titles = line + 1,
                            .dialect = dialect_for(decoding, text, (Separator){{*separator}})};
            const char *next = cells_split(cells, found.dialect, text.text, slice_end(text));
            found.width = cells->count;
            if (take_header(decoding, cells, &found) && found.listed > 1) {
                *layout = found;
                return next;
            }
            layout_free(&found);
        }
    return NULL;
}

/* Whether rows of this width can take their names from the training data's header. */
static bool fits_training_header(const Decoding *decoding, size_t width)
{
    const Strings *columns = decoding->columns;
    for (size_t i = 0; columns && i < columns->count; i++) {
        const Field *field = find_column(decoding, columns, i);
        if (field && (field->roles & ROLE_TEXT))
            return layout_fits_by_order(decoding, width);
    }
    return false;
}

/* Splits the first row, and returns the rows after it. */
static Slice split_first(const Decoding *decoding, Slice text, Separator separator, Cells *cells,
                         Layout *layout)
{
    layout->dialect = dialect_for(decoding, text, separator);
    const char *next = cells_split(cells, layout->dialect, text.text, slice_end(text));
    layout->width = cells->count;
    return slice_between(next, slice_end(text));
}

/* A CSV file of one column quotes each text that has a comma, a quote or a line break. */
static void prefer_quoted_column(const Decoding *decoding, Slice rows, Cells *cells, Layout *layout)
{
    Dialect csv = dialect_for(decoding, rows, (Separator){","});
    bool has_quoted = false;
    for (const char *at = rows.text; at < slice_end(rows);) {
        at = cells_split(cells, csv, at, slice_end(rows));
        if (cells->count > 1 || (cells->is_malformed && cells->complete))
            return;
        has_quoted |= cells->has_quoted_cell;
    }
    if (has_quoted)
        layout->dialect = csv;
}

/* Returns where the row after a header of known names starts, or NULL. */
static const char *find_header(const Decoding *decoding, const Sample *sample, Slice text,
                               Separator stated, Cells *cells, Layout *layout)
{
    const InputLayout *trained = decoding->trained;
    const Separator tried[] = {stated, {"\t"}, {","},
                               {";"},  {"|"},  trained ? trained->separator : stated};
    for (size_t i = 0; i < (*stated.text ? 1 : COUNT_OF(tried)); i++) {
        if (!*tried[i].text)
            continue;
        Slice rows = split_first(decoding, text, tried[i], cells, layout);
        if (take_header(decoding, cells, layout)) {
            if (is_text_not_header(decoding, sample, cells, text, rows, layout))
                layout_free(layout);
        } else if (may_guess_columns(decoding)) {
            take_label_header(decoding, rows, cells, layout);
        }
        if (layout->listed && layout->width == 1 && !*stated.text)
            prefer_quoted_column(decoding, rows, cells, layout);
        if (layout->listed)
            return rows.text;
    }
    if (decoding->labels_optional && !(trained && trained->has_titles))
        return NULL;
    return find_late_header(decoding, text, cells, layout);
}

/* The first of the usual separators that the first line has; otherwise `fallback`. */
static Separator first_separator(Slice text, const char *usual, Separator fallback)
{
    Slice line = slice_take(&text, '\n');
    for (; *usual; usual++)
        if (memchr(line.text, *usual, line.size))
            return (Separator){{*usual}};
    return fallback;
}

/* For an input without a header of known names. */
static bool find_separator(const Decoding *decoding, const char *input, Slice text,
                           Separator *separator, Error *error)
{
    Tristate header = decoding->config->data.header;
    if (decoding->labels_optional && !header &&
        !text_rows_check_first(decoding, input, text, error))
        return false;
    if (*separator->text)
        return true;
    if (header == TRISTATE_TRUE)
        *separator = first_separator(text, "\t,;", (Separator){","});
    else if (!decoding->labels_optional)
        *separator = (Separator){{memchr(text.text, '\t', text.size) ? '\t' : ','}};
    else
        return text_rows_find_separator(decoding, input, text, separator, error);
    return true;
}

/* Each line is one text, even a blank one, so that each line gets one answer. */
static void take_whole_lines(const Decoding *decoding, const Sample *sample, Layout *layout)
{
    const __typeof__(decoding->config->data) *stated = &decoding->config->data;
    Slice rest = {sample->bytes, sample->size};
    if (stated->header == TRISTATE_TRUE)
        slice_take(&rest, '\n');
    layout->dialect =
        (Dialect){WHOLE_LINES, stated->quotes == TRISTATE_TRUE ? QUOTING_STRICT : QUOTING_NONE,
                  stated->escape ? stated->escape : ESCAPE_DOUBLE};
    layout->width = 1;
    layout->preamble = (size_t)(rest.text - sample->bytes);
    strings_add(&layout->guessed, field_with_role(decoding->schema, ROLE_TEXT)->name);
}

static bool lay_out_by_order(const Decoding *decoding, const Sample *sample, Slice text,
                             Separator separator, Cells *cells, Layout *layout, Error *error)
{
    if (!find_separator(decoding, sample->name, text, &separator, error))
        return false;
    bool has_header = decoding->config->data.header == TRISTATE_TRUE;
    Slice rows = split_first(decoding, text, separator, cells, layout);
    bool is_one_text = layout->width == 1 && decoding->labels_optional && !has_header &&
                       text_rows_wanted(decoding) < 2 && separator_is(separator, '\t');
    if (separator_is(separator, '\n') || is_one_text) {
        if (text_rows_wanted(decoding) > 1 && !decoding->is_quiet)
            log_once("warning: %s: each line is scored as one text, and the model was trained on "
                     "pairs; put a tab between the two, or add a header",
                     sample->name);
        take_whole_lines(decoding, sample, layout);
        return true;
    }
    rows = has_header ? rows : text;
    layout->preamble = (size_t)(rows.text - sample->bytes);
    if (may_guess_columns(decoding) && !fits_training_header(decoding, layout->width)) {
        if (decoding->formats && decoding->formats->has_optional_score)
            guess_scored_columns(cells, rows, layout);
        else
            guess_columns(decoding, cells, rows, layout);
    }
    return !decoding->labels_optional ||
           text_rows_check_cells(decoding, sample->name, rows, layout, error);
}

static bool find_layout(const Decoding *decoding, const Sample *sample, Separator stated,
                        Layout *layout, Error *error)
{
    *layout = (Layout){.evenness = 1};
    if (separator_is(stated, '\n')) {
        take_whole_lines(decoding, sample, layout);
        return true;
    }
    Slice text = lines_of(sample);
    size_t mark = bom_size(text.text, text.size);
    text = (Slice){text.text + mark, text.size - mark};
    while (text.size && (*text.text == '\n' || *text.text == '\r'))
        text.text++, text.size--;
    Bytes list = {0}, unescaped = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    const char *rows = find_header(decoding, sample, text, stated, &cells, layout);
    bool is_valid;
    if (rows) {
        layout->preamble = (size_t)(rows - sample->bytes);
        is_valid = !decoding->labels_optional ||
                   text_rows_check_header(decoding, sample->name, text, layout, error);
    } else {
        is_valid = lay_out_by_order(decoding, sample, text, stated, &cells, layout, error);
    }
    bytes_free(&list);
    bytes_free(&unescaped);
    return is_valid;
}

bool text_layout_detect(const Decoding *decoding, const Sample *sample, Separator stated,
                        Layout *layout, Error *error)
{
    bool is_valid = find_layout(decoding, sample, stated, layout, error);
    const Config *config = decoding->config;
    if (!config->data.separator || config->data.format || layout->listed)
        return is_valid;

    /* As in layout_detect, the input may be of another format. */
    Config open = layout_without_dialect(config);
    Decoding unstated = *decoding;
    unstated.config = &open;
    Layout other;
    if (find_layout(&unstated, sample, (Separator){0}, &other, &(Error){0}) && other.listed > 1) {
        layout_free(layout);
        *layout = other;
        return true;
    }
    layout_free(&other);
    return is_valid;
}
