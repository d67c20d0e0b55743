/* Delimited text, as in the csv and tsv formats. Columns are matched to fields by the header if
 * there is one, and otherwise by order. */
#include "readers/formats/formats.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/bulk.h"
#include "readers/formats/column_plan.h"
#include "readers/formats/dialect.h"
#include "readers/formats/lines.h"
#include "readers/formats/nested_cell.h"
#include "readers/formats/text_layout.h"

enum { FEWEST_IN_BULK = 3 };

typedef struct CsvDecoder {
    LineDecoder lines;
    Layout layout;
    const Bulk *bulk;
    ColumnPlan full, unlabelled; /* the second has no width unless labels may be left out */
    size_t first_name_size;
    size_t fixed_width; /* the count of cells that every record has, or 0 */
} CsvDecoder;

static inline bool is_header(const CsvDecoder *decoder, const Cells *cells, Bytes *scratch)
{
    const Strings *header = &decoder->layout.written;
    if (!header->count || cells->count < header->count ||
        cells->items[0].size > decoder->first_name_size + 2)
        return false;
    for (size_t i = 0; i < header->count; i++)
        if (!slice_is(text_to_utf8(slice_trim(cells->items[i]), scratch), header->items[i]))
            return false;
    return true;
}

static const ColumnPlan *choose_plan(const CsvDecoder *decoder, const Cells *cells, Row *row)
{
    size_t width = decoder->full.width;
    if (cells->is_malformed && decoder->layout.dialect.quoting == QUOTING_STRICT) {
        row_fail(row, NULL,
                 "a quote opens a cell and does not close it within 1 MB; if quotes are plain "
                 "text here, set data.quotes = false, and if backslashes escape them, data.escape "
                 "= backslash");
        return NULL;
    }
    if (cells->count == decoder->unlabelled.width)
        return &decoder->unlabelled;
    if (cells->count == width || (cells->count > width && cells_used(cells) <= width) || !width)
        return &decoder->full;
    row_fail(row, NULL, "expected %zu cells, and found %zu", width, cells->count);
    return NULL;
}

static void put_numbers(const Binding *run, const Cells *cells, Row *row)
{
    const Slice *texts = cells->items + run->column;
    float *numbers = &row->numbers[run->field->number];
    size_t count = run->run_length;
    size_t i = 0;
    if (cells->bulk && count >= FEWEST_IN_BULK)
        i = cells->bulk->numbers(texts, count, numbers);
    for (; i < count; i++)
        if (!number_parse_short(texts[i], numbers + i))
            row_put_cell(row, run[i].field, texts[i]);
}

static void put_categories(const Binding *run, const uint64_t *seeds, const Cells *cells, Row *row)
{
    const Slice *texts = cells->items + run->column;
    size_t count = run->run_length;
    size_t i = 0;
    if (cells->bulk && count >= FEWEST_IN_BULK)
        i = cells->bulk->ids(texts, count, seeds, run->field->category, row);
    IdWriter writer = row_id_writer(row);
    for (; i < count; i++)
        row_write_id(row, &writer, run[i].field, texts[i], 1);
    row->ids = writer.at;
}

/* Hugging Face's datasets write the answers of a flattened table as ['Lima'], and offsets as [12].
 */
static bool is_list_of_answers(const Field *field, Slice cell)
{
    if (!(field->roles & (ROLE_ANSWER | ROLE_OFFSET | ROLE_END)) || cell.size < 2 ||
        *cell.text != '[')
        return false;
    return slice_end(cell)[-1] == ']' && (field->roles == ROLE_OFFSET || field->roles == ROLE_END ||
                                          strchr("'\"]", cell.text[1]));
}

/* A column that only data.where reads has no role to say that it holds lists. [INFO] is no list. */
static bool is_tested_list(const Field *field, Slice cell)
{
    if (field->roles || cell.size < 2 || *cell.text != '[' || slice_end(cell)[-1] != ']')
        return false;
    return strchr("'\"]", cell.text[1]) || is_digit(cell.text[1]) ||
           memchr(cell.text, ',', cell.size);
}

static void put_other(Row *row, const Field *field, Slice cell)
{
    if (is_list_of_answers(field, cell) || is_tested_list(field, cell))
        row_put_list(row, field, cell);
    else
        row_put_cell(row, field, cell);
}

static void put_nested(const Names *names, const ColumnPlan *plan, const Cells *cells, Row *row)
{
    for (const NestedColumn *at = plan->nested; at < plan->nested + plan->nested_count; at++) {
        if (at->column >= cells->count)
            continue;
        Slice cell = cells->items[at->column];
        if (nested_cell_is(cell))
            nested_cell_put(names, row, at->name, cell);
        else if (at->field && field_is_read(at->field))
            put_other(row, at->field, cell);
        else if (!at->field && row->schema->count && row_canonical(row, NULL, cell).size &&
                 !slice_is(cell, "{}") && !slice_is(cell, "[]"))
            row_fail(row, NULL, "the column %.80s is not an object, and [fields] lists its keys",
                     at->name);
    }
    row->failed &= row->schema->count > 0; /* without fields, only the names were wanted */
}

/* Adjacent fields of one role are parsed by one loop, which keeps its state in registers. */
static void put_cells(const ColumnPlan *plan, const Cells *cells, Row *row)
{
    for (const Binding *at = plan->bindings; at < plan->bindings + plan->count;
         at += at->run_length)
        if (at->simple_role == ROLE_CATEGORY)
            put_categories(at, plan->seeds + (at - plan->bindings), cells, row);
        else if (at->simple_role == ROLE_NUMBER)
            put_numbers(at, cells, row);
        else if (at->simple_role == ROLE_LABEL)
            row_put_label(row, at->field, cells->items[at->column]);
        else
            put_other(row, at->field, cells->items[at->column]);
}

/* A blank record is skipped, unless it is a row to be scored. Such a row has separators or quotes,
 * or is one of plain lines. */
static bool is_skipped_as_blank(const CsvDecoder *decoder, const Cells *cells)
{
    if (LIKELY(cells->items[0].size && !is_blank(*cells->items[0].text)) ||
        separator_is(decoder->layout.dialect.separator, '\n'))
        return false;
    bool fits = cells->count == decoder->unlabelled.width || cells->count == decoder->full.width;
    if (decoder->lines.base.decoding->labels_optional && fits &&
        (cells->count > 1 || cells->has_quoted_cell))
        return false;
    return !cells_used(cells);
}

static void decode_csv(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const CsvDecoder *decoder = (const CsvDecoder *)base;
    Cells cells = {.list = &block->scratch[SCRATCH_CELLS],
                   .unescaped = &block->scratch[SCRATCH_TEXT],
                   .bulk = decoder->bulk,
                   .width = decoder->fixed_width};
    Row row;
    row_init(&row, base->decoding, block);
    row.decimal = decoder->layout.decimal;
    row.in_order = !decoder->full.nested_count && !row.schema->has_key_fields;
    for (const char *at = bytes, *end = bytes + size; at < end;) {
        Place start = place_at(block, at);
        const char *next = cells_split(&cells, decoder->layout.dialect, at, end);
        block->lines += cells.lines;
        row_begin(&row, (size_t)(next - at) + BULK_SPARE);
        at = next;
        /* Concatenated files repeat their header. A single cell could be a value. */
        if (is_skipped_as_blank(decoder, &cells) ||
            (cells.count > 1 && is_header(decoder, &cells, &block->scratch[SCRATCH_CANONICAL])))
            continue;
        const ColumnPlan *plan = choose_plan(decoder, &cells, &row);
        if (plan)
            put_cells(plan, &cells, &row);
        if (plan && plan->nested_count)
            put_nested(&decoder->lines.names, plan, &cells, &row);
        row_finish(&row, start, place_at(block, at));
    }
}

/* Only a record with a quote or an escape in it can span lines. */
static size_t csv_boundary(const Decoder *base, const char *bytes, size_t size)
{
    const CsvDecoder *decoder = (const CsvDecoder *)base;
    Dialect dialect = decoder->layout.dialect;
    Bytes list = {0}, unescaped = {0};
    Cells cells = {
        .list = &list, .unescaped = &unescaped, .width = decoder->fixed_width, .complete = true};
    const char *at = bytes, *end = bytes + size;
    while (cells.complete) {
        const char *special = NULL;
        if (dialect.escape == ESCAPE_EVERYWHERE)
            special = scan_for(at, end, '\\', dialect.quoting ? '"' : '\\');
        else if (dialect.quoting)
            special = memchr(at, '"', (size_t)(end - at));
        at += lines_boundary(base, at, (size_t)((special ? special : end) - at));
        if (!special || special == end)
            break;
        const char *next = cells_split(&cells, dialect, at, end);
        at = cells.complete ? next : at;
    }
    bytes_free(&list);
    bytes_free(&unescaped);
    return (size_t)(at - bytes);
}

static void close_csv(Decoder *base)
{
    CsvDecoder *decoder = (CsvDecoder *)base;
    column_plan_free(&decoder->full);
    column_plan_free(&decoder->unlabelled);
    layout_free(&decoder->layout);
    lines_close(base);
}

static void report_columns(const CsvDecoder *decoder, const Layout *layout)
{
    if (!layout->header.count)
        names_report_numbered(&decoder->lines.names, "column", layout->width);
    Bytes padded = {0};
    for (size_t i = 0; i < layout->header.count; i++) {
        padded.size = 0;
        bytes_print(&padded, "%s", layout->header.items[i]);
        names_report_unlisted(&decoder->lines.names, (Slice){padded.data, padded.size});
    }
    bytes_free(&padded);
}

/* `names` are those of the columns, or NULL. */
static void describe_layout(CsvDecoder *decoder, const Sample *sample, const Strings *names)
{
    const Layout *layout = &decoder->layout;
    const Decoding *decoding = decoder->lines.base.decoding;
    InputLayout *described = &decoder->lines.base.layout;
    dialect_describe(decoding, layout->dialect, sample, described);
    described->header = layout->header.count ? TRISTATE_TRUE : TRISTATE_FALSE;
    described->rival = layout->rival.separator;
    described->has_titles = layout->titles;
    if (layout->decimal == DECIMAL_POINT || layout->decimal == DECIMAL_COMMA)
        described->decimal =
            layout->decimal == DECIMAL_POINT ? DECIMAL_MARK_POINT : DECIMAL_MARK_COMMA;
    for (size_t i = 0; i < layout->header.count; i++)
        strings_add(&described->columns, layout->header.items[i]);
    for (size_t i = 0; decoding->codec && names && i < names->count; i++) {
        const Field *field =
            schema_find(decoding->schema, names->items[i], strlen(names->items[i]));
        if (field && (field->roles & ROLE_TEXT))
            strings_add(&described->texts, field->name);
    }
}

static void log_layout(const CsvDecoder *decoder, const Sample *sample)
{
    const Layout *layout = &decoder->layout;
    const InputLayout *own = &decoder->lines.base.layout,
                      *trained = decoder->lines.base.decoding->trained;
    const char *name = sample->name;
    if (layout->titles)
        log_once("%s: passing over %zu line%s above the table", name, layout->titles,
                 layout->titles == 1 ? "" : "s");
    if (layout->lacks_header)
        log_once("%s starts with a labelled record, so data.header does not apply to it", name);
    if (layout->may_lack_header)
        log_once("warning: %s: its first row looks like a record, and is passed over because "
                 "data.header is true",
                 name);
    const char *stated = decoder->lines.base.decoding->config->data.separator;
    if (stated && *separator_parse(stated).text != *own->separator.text && layout->width > 1)
        log_once("%s has the separator %s, so data.separator does not apply to it", name,
                 separator_name(own->separator).text);
    if (*layout->rival.separator.text) {
        Slice rows = slice_between(sample->bytes + layout->preamble, sample->bytes + sample->size);
        Bytes one = {0}, other = {0};
        dialect_show_split(&one, layout->dialect, rows);
        dialect_show_split(&other, layout->rival, rows);
        log_once("warning: %s is read as %s; data.separator = %s would give %s", name, one.data,
                 separator_name(layout->rival.separator).text, other.data);
        bytes_free(&one);
        bytes_free(&other);
    }
    if (!trained || !*trained->separator.text || layout->width < 2)
        return;
    if (!layout->listed && strcmp(own->separator.text, trained->separator.text) != 0)
        log_once("%s has the separator %s, and the training data had %s", name,
                 separator_name(own->separator).text, separator_name(trained->separator).text);
    if (own->decimal && trained->decimal && own->decimal != trained->decimal)
        log_once("%s has a decimal %s, and the training data had a decimal %s", name,
                 CHOICE_NAME(DECIMAL_MARK_CHOICES, own->decimal),
                 CHOICE_NAME(DECIMAL_MARK_CHOICES, trained->decimal));
}

static const Format *format_of(Separator separator)
{
    if (separator_is(separator, '\n'))
        return &format_lines;
    return separator_is(separator, '\t') ? &format_tsv : &format_csv;
}

static Decoder *open_delimited(const Decoding *decoding, const Sample *sample, Separator stated,
                               Error *error)
{
    Layout found = {0};
    bool is_valid = true;
    if (decoding->codec)
        is_valid = text_layout_detect(decoding, sample, stated, &found, error);
    else
        found = layout_detect(decoding, sample, stated);
    layout_add_row_names(&found, sample);
    if (!is_valid || !column_plan_check(decoding, &found, sample, error)) {
        layout_free(&found);
        return NULL;
    }

    CsvDecoder *decoder =
        lines_open(sizeof *decoder, format_of(found.dialect.separator), decoding, NULL);
    decoder->layout = found;
    const Layout *layout = &decoder->layout;
    const Strings *names = decoding->columns;
    if (layout->guessed.count)
        names = &layout->guessed;
    else if (layout->listed || !decoding->schema->count)
        names = &layout->header;
    decoder->lines.base.preamble = layout->preamble;
    decoder->bulk = decoding->observer ? NULL : bulk_find();
    decoder->first_name_size = layout->written.count ? strlen(layout->written.items[0]) : 0;
    decoder->full = column_plan_make(decoding, names, false);
    if (decoding->labels_optional)
        decoder->unlabelled = column_plan_make(decoding, names, true);
    if (!decoding->labels_optional || decoder->unlabelled.width == decoder->full.width)
        decoder->fixed_width = decoder->full.width;
    describe_layout(decoder, sample, names);
    if (!decoding->schema->count) {
        decoder->full.width = 0;
        report_columns(decoder, layout);
    } else if (!decoding->is_quiet) {
        log_layout(decoder, sample);
    }
    return &decoder->lines.base;
}

static Decoder *open_csv(const Decoding *decoding, const Sample *sample, Error *error)
{
    const char *setting = decoding->config->data.separator;
    Separator stated = separator_parse(setting);
    if (!setting || *stated.text)
        return open_delimited(decoding, sample, stated, error);
    error_usage(error, "data.separator may have up to %d bytes, and no line break",
                LONGEST_SEPARATOR);
    return NULL;
}

static Decoder *open_tsv(const Decoding *decoding, const Sample *sample, Error *error)
{
    return open_delimited(decoding, sample, (Separator){"\t"}, error);
}

static Decoder *open_lines(const Decoding *decoding, const Sample *sample, Error *error)
{
    return open_delimited(decoding, sample, WHOLE_LINES, error);
}

/* The csv format detects any separator, including the tab. */
static Fit fit_csv(const Decoding *decoding, const Sample *sample)
{
    Layout layout =
        layout_detect(decoding, sample, separator_parse(decoding->config->data.separator));
    bool has_fields = layout.listed, by_spaces = separator_is(layout.dialect.separator, ' ');
    layout_free(&layout);
    if (has_fields)
        return FIT_CERTAIN;
    bool is_strong_separator = !by_spaces && !separator_is(layout.dialect.separator, '|');
    if (is_strong_separator && layout.width > 1 && layout_fits_by_order(decoding, layout.width))
        return FIT_LIKELY;
    bool is_table = layout.width == 1 || !by_spaces || !decoding->schema->count;
    return is_table || layout_fits_by_order(decoding, layout.width) ? FIT_POSSIBLE : FIT_NO;
}

/* If the decoder has a header, the sample must start with the same one. If it has none, the
 * sample's first row must not name a field. */
static bool suits_csv(const Decoder *base, const Sample *sample)
{
    const CsvDecoder *decoder = (const CsvDecoder *)base;
    const Layout *layout = &decoder->layout;
    if (base->decoding->codec || layout->dialect.escape >= ESCAPE_BACKSLASH ||
        layout->header.count != layout->written.count || memchr(sample->bytes, '\\', sample->size))
        return false;
    Bytes list = {0}, unescaped = {0}, converted = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    const char *next =
        cells_split(&cells, layout->dialect, sample->bytes, sample->bytes + sample->size);
    bool suits = !base->preamble || ((size_t)(next - sample->bytes) == base->preamble &&
                                     is_header(decoder, &cells, &converted));
    for (size_t i = 0; suits && !base->preamble && i < cells.count; i++)
        suits = !names_find(&decoder->lines.names, slice_trim(cells.items[i]));
    bytes_free(&list);
    bytes_free(&unescaped);
    bytes_free(&converted);
    return suits && layout->decimal != DECIMAL_COMMA;
}

const Format format_csv = {"csv",      fit_csv,   open_csv, csv_boundary,
                           decode_csv, close_csv, suits_csv};
const Format format_tsv = {"tsv", NULL, open_tsv, csv_boundary, decode_csv, close_csv, suits_csv};
const Format format_lines = {"lines", NULL, open_lines, csv_boundary, decode_csv, close_csv, NULL};
