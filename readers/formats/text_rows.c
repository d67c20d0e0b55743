#include "readers/formats/text_rows.h"

#include "pipeline/base/json.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/dialect.h"
#include "readers/formats/header.h"
#include "readers/formats/labels.h"
#include "readers/formats/names.h"

enum { FEWEST_ALIKE = 3, MOST_COMPARED = 64 };

static const Field *find_field(const Decoding *decoding, const char *name)
{
    return schema_find(decoding->schema, name, strlen(name));
}

/* A model of version 1 has saved its columns, and not which of them were texts. */
static const Strings *trained_names(const Decoding *decoding)
{
    static const Strings NONE;
    const InputLayout *trained = decoding->trained;
    if (!trained)
        return &NONE;
    return trained->texts.count ? &trained->texts : &trained->columns;
}

size_t text_rows_wanted(const Decoding *decoding)
{
    if (layout_needs_first_text_only(decoding))
        return 1;
    if (!decoding->schema->has_default_names)
        return decoding->schema->texts;
    const Strings *names = trained_names(decoding);
    size_t count = 0;
    for (size_t i = 0; i < names->count; i++) {
        const Field *field = find_field(decoding, names->items[i]);
        count += field && (field->roles & ROLE_TEXT);
    }
    return count;
}

bool text_rows_gives_score(const Decoding *decoding)
{
    const Strings *labels = decoding->codec ? decoding->codec->labels : NULL;
    return labels && labels->count == 1;
}

static const char *text_name(const Decoding *decoding)
{
    const InputLayout *trained = decoding->trained;
    if (trained && trained->texts.count)
        return trained->texts.items[0];
    return field_with_role(decoding->schema, ROLE_TEXT)->name;
}

/* How a sample's lines look when they are split into the training data's columns. */
typedef struct RowCounts {
    size_t rows, fitting;
    size_t certain;     /* of the fitting ones, those with a known label or a quoted cell */
    size_t spaced;      /* those with a space after a separator, as prose has */
    size_t mislabelled; /* those whose label would be an unknown word */
    size_t numbered;    /* those with a number or a date outside the text */
} RowCounts;

/* A cell is trimmed if its record has quotes, and is elsewhere in memory if it had escapes. */
static bool follows_space(Slice cell, Slice record)
{
    if (cell.text < record.text + 2 || cell.text >= slice_end(record))
        return false;
    return cell.text[-1] == '"' ? cell.text[-2] == ' ' : cell.text[-1] == ' ' || *cell.text == ' ';
}

static void count_row(const Decoding *decoding, const Cells *cells, Slice record, RowCounts *counts)
{
    const Strings *columns = decoding->columns, *labels = decoding->codec->labels;
    size_t all = columns ? columns->count : decoding->schema->count;
    bool has_label = false, is_spaced = false, is_numbered = false;
    for (size_t column = 0, at = 0; column < all && at < cells->count; column++) {
        const Field *field = columns ? find_field(decoding, columns->items[column])
                                     : &decoding->schema->fields[column];
        unsigned roles = field ? field->roles : 0;
        if ((roles & ROLE_LABEL) && cells->count < all)
            continue;
        Slice cell = cells->items[at++];
        has_label |= (roles & ROLE_LABEL) && labels && label_find(labels, cell) >= 0;
        counts->mislabelled += (roles & ROLE_LABEL) && labels && cell.size && !has_label &&
                               !label_is_marker(cell) && !is_digit(slice_end(cell)[-1]);
        is_spaced |= at > 1 && follows_space(cell, record);
        cell = slice_trim(cell);
        is_numbered |= !(roles & ROLE_TEXT) && cell.size && is_digit(*cell.text) &&
                       is_digit(slice_end(cell)[-1]) && !memchr(cell.text, ' ', cell.size);
    }
    counts->fitting++;
    counts->certain += has_label || (cells->has_quoted_cell && !is_spaced);
    counts->spaced += is_spaced;
    counts->numbered += is_numbered;
}

static RowCounts count_rows(const Decoding *decoding, Dialect dialect, Slice text)
{
    Bytes list = {0}, unescaped = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    RowCounts counts = {0};
    for (const char *at = text.text; at < slice_end(text) && counts.rows < ROWS_LOOKED_AT;) {
        const char *start = at;
        at = cells_split(&cells, dialect, at, slice_end(text));
        counts.rows += cells_used(&cells) > 0;
        if (cells.count > 1 && !cells.is_malformed && layout_fits_by_order(decoding, cells.count))
            count_row(decoding, &cells, slice_between(start, at), &counts);
    }
    bytes_free(&list);
    bytes_free(&unescaped);
    return counts;
}

static bool refuse_readings(const char *input, Dialect dialect, Slice text, const char *hint,
                            Error *error)
{
    Bytes row = {0};
    dialect_show_split(&row, dialect, text);
    error_set(error, "%s: its first line could be one whole text, or the cells %s", input,
              row.data);
    bytes_free(&row);
    return error_hint(error, "For whole texts, set data.format = lines. %s", hint);
}

/* Whether most lines have a tab, or else the first line has one and is alone. */
static bool has_tabs(Slice text)
{
    size_t lines = 0, tabbed = 0;
    for (Slice line; text.size && lines < ROWS_LOOKED_AT;) {
        line = slice_take(&text, '\n');
        if (!lines && !memchr(line.text, '\t', line.size))
            return false;
        lines += slice_trim(line).size > 0;
        tabbed += memchr(line.text, '\t', line.size) != NULL;
    }
    return tabbed && 2 * tabbed >= lines;
}

typedef enum Reading { READING_LINES, READING_CELLS, READING_EITHER } Reading;

/* Whether lines to be scored are whole texts, or have the training data's columns. */
static Reading judge_rows(const Decoding *decoding, RowCounts counts)
{
    size_t half = counts.rows / 2;
    size_t columns = decoding->columns ? decoding->columns->count : decoding->schema->count;
    if (columns <= 2 || counts.fitting <= half)
        return READING_LINES;
    if (decoding->config->data.header || decoding->config->data.format || counts.certain > half)
        return READING_CELLS;
    bool has_many = counts.fitting >= FEWEST_ALIKE, is_numbered = counts.numbered > half;
    if (!counts.spaced)
        return counts.certain || is_numbered || has_many ? READING_CELLS : READING_EITHER;
    if (!has_many || !is_numbered)
        return READING_LINES;
    return counts.numbered == counts.rows ? READING_CELLS : READING_EITHER;
}

bool text_rows_find_separator(const Decoding *decoding, const char *input, Slice text,
                              Separator *separator, Error *error)
{
    const InputLayout *trained = decoding->trained;
    const char *format = trained ? trained->format : "";
    bool needs_columns = !decoding->schema->has_default_names && text_rows_wanted(decoding) > 1;
    bool was_csv = !strcmp(format, "csv") && !decoding->schema->has_default_names;
    *separator = needs_columns ? (Separator){"\t"} : WHOLE_LINES;
    if (!strcmp(format, "csv") && text_rows_gives_score(decoding) && text_rows_wanted(decoding) > 1)
        needs_columns = was_csv = true;
    if (!strcmp(format, "fasttext"))
        return true;
    if (has_tabs(text)) {
        *separator = (Separator){"\t"};
        return true;
    }
    if (!was_csv)
        return true;

    Dialect dialect = {*trained->separator.text ? trained->separator : (Separator){","},
                       QUOTING_STRICT, trained->escape};
    Reading reading =
        needs_columns ? READING_CELLS : judge_rows(decoding, count_rows(decoding, dialect, text));
    if (reading != READING_LINES)
        *separator = dialect.separator;
    if (reading != READING_EITHER)
        return true;
    return refuse_readings(input, dialect, text, "For cells, set data.header = false.", error);
}

/* A header has only short names, and one of its columns has none below it. A space after the
 * separator shows prose. */
static bool has_unknown_header(Dialect dialect, Slice text, Cells *cells)
{
    const char *at = cells_split(cells, dialect, text.text, slice_end(text));
    size_t width = cells->count, rows = 0, alike = 0;
    for (size_t i = 0; i < width; i++)
        if (!header_is_short_name(cells->items[i]) && (i || cells->items[i].size))
            return false;
    uint64_t with_names = 0; /* a bit for each column */
    while (width > 1 && at < slice_end(text) && rows < ROWS_LOOKED_AT) {
        at = cells_split(cells, dialect, at, slice_end(text));
        rows += cells_used(cells) > 0;
        if (cells->count != width || (cells->items[1].size && *cells->items[1].text == ' '))
            continue;
        alike++;
        for (size_t i = 0; i < MINIMUM(width, MOST_COMPARED); i++) {
            Slice cell = cells->items[i];
            bool is_word = header_is_short_name(cell) && !memchr(cell.text, ' ', cell.size) &&
                           !is_digit(slice_end(cell)[-1]);
            with_names |= (uint64_t)is_word << i;
        }
    }
    return 2 * alike > rows && scan_count(with_names) < MINIMUM(width, MOST_COMPARED);
}

bool text_rows_check_first(const Decoding *decoding, const char *input, Slice text, Error *error)
{
    Bytes list = {0}, unescaped = {0}, names = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    for (const char *byte = "\t,;"; *byte && !names.size; byte++) {
        Dialect dialect = {{{*byte}}, QUOTING_LENIENT, ESCAPE_AUTO};
        if (has_unknown_header(dialect, text, &cells))
            dialect_show_split(&names, dialect, text);
    }
    Slice rest = text;
    if (slice_is(slice_trim(slice_take(&rest, '\n')), "text") && rest.size && !names.size)
        bytes_print(&names, "[text]");
    bool is_valid = !names.size;
    if (!is_valid) {
        error_set(error,
                  "%s: its first line could be a text to score, or a header with the columns %s, "
                  "none of which the model knows",
                  input, names.data);
        error_hint(
            error,
            "If it is a header, name the text's column %s. Otherwise set data.header = false.",
            text_name(decoding));
    }
    bytes_free(&list);
    bytes_free(&unescaped);
    bytes_free(&names);
    return is_valid;
}

bool text_rows_is_spaced(Dialect dialect, Slice text)
{
    Slice line = slice_trim(slice_take(&text, '\n'));
    char pair[] = {*dialect.separator.text, ' '};
    bool ends_at_first = line.size && memchr(line.text, *pair, line.size) == slice_end(line) - 1;
    return *pair != '\t' && (ends_at_first || memmem(line.text, line.size, pair, sizeof pair));
}

/* Whether the header's names are those of the training data, or else the plain `id` and `text`. */
static bool has_expected_names(const Decoding *decoding, const Strings *header)
{
    json_t *names =
        json_pack("{sb sb}", "id", true, field_with_role(decoding->schema, ROLE_TEXT)->name, true);
    const InputLayout *trained = decoding->trained;
    for (size_t i = 0; trained && i < trained->columns.count; i++)
        json_object_set_new_nocheck(names, trained->columns.items[i], json_true());
    for (size_t i = 0; trained && i < trained->texts.count; i++)
        json_object_set_new_nocheck(names, trained->texts.items[i], json_true());
    size_t expected = 0, texts = 0, wanted = text_rows_wanted(decoding);
    for (size_t i = 0; i < header->count; i++) {
        const Field *field = find_field(decoding, header->items[i]);
        bool is_listed =
            field && (!decoding->schema->has_default_names || !(field->roles & ROLE_TEXT));
        expected += is_listed || json_object_get(names, header->items[i]) ||
                    (field && json_object_get(names, field->name));
        texts += field && (field->roles & ROLE_TEXT);
    }
    json_decref(names);
    return expected == header->count &&
           (texts < 2 || wanted != 1 || layout_needs_first_text_only(decoding));
}

bool text_rows_check_header(const Decoding *decoding, const char *input, Slice text,
                            const Layout *layout, Error *error)
{
    bool may_be_text = layout->header.count == 1 || text_rows_is_spaced(layout->dialect, text);
    if (layout->header.count == 1 && !decoding->config->data.header && !decoding->is_quiet &&
        has_expected_names(decoding, &layout->header))
        log_once("%s: its first line is taken as a header; data.header = false would score it",
                 input);
    size_t texts = 0, wanted = text_rows_wanted(decoding); /* 0 if the model has not saved it */
    for (size_t i = 0; i < layout->header.count; i++) {
        const Field *field = find_field(decoding, layout->header.items[i]);
        texts += field && (field->roles & ROLE_TEXT);
    }
    if (!may_be_text || decoding->config->data.header || (wanted ? wanted : texts) > 1 ||
        layout->titles || has_expected_names(decoding, &layout->header))
        return true;
    Slice line = slice_trim(slice_take(&text, '\n'));
    error_set(error, "%s: its first line, \"%.*s\", could be a header or a text to score", input,
              (int)MINIMUM(line.size, 80), line.text);
    return error_hint(error, "Set data.header to true or false.");
}

bool text_rows_check_cells(const Decoding *decoding, const char *input, Slice rows,
                           const Layout *layout, Error *error)
{
    size_t texts = 0;
    for (size_t i = 0; i < layout->guessed.count; i++)
        texts += strcmp(layout->guessed.items[i], "label") != 0;
    if (text_rows_wanted(decoding) != 1 || layout->width < 2)
        return true;
    bool is_doubtful = texts > 1;
    if (!layout->guessed.count && (decoding->columns || !decoding->schema->has_default_names)) {
        RowCounts counts = count_rows(decoding, layout->dialect, rows);
        is_doubtful = counts.fitting && counts.mislabelled == counts.fitting;
    }
    return !is_doubtful || refuse_readings(input, layout->dialect, rows,
                                           "The model was trained on single texts, so other cells "
                                           "need a header that names the text's column.",
                                           error);
}
