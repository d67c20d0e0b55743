/* Delimited text, as in the csv and tsv formats. Columns are matched to fields by the header if
 * there is one, and otherwise by order. */
#include "readers/formats/formats.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/bulk.h"
#include "readers/formats/layout.h"
#include "readers/formats/lines.h"
#include "readers/formats/text_layout.h"

#include <stdlib.h>

enum { FEWEST_IN_BULK = 3 };

typedef struct Binding {
    const Field *field;
    uint32_t column;
    unsigned simple_role; /* its only role, if that is label, number or category with one value */
    uint32_t run_length;  /* the count of adjacent columns with that role, from this one on */
} Binding;

/* The column of each field, in a record of `width` cells. The bindings are in the schema's order.
 */
typedef struct ColumnPlan {
    Binding *bindings;
    uint64_t *seeds; /* of each binding's field */
    size_t count, width;
} ColumnPlan;

typedef struct CsvDecoder {
    LineDecoder lines;
    Dialect dialect;
    Decimal decimal;
    const Bulk *bulk;
    ColumnPlan full, unlabelled; /* the second has no width unless labels may be left out */
    size_t first_name_size;
    bool is_lines;
} CsvDecoder;

/* Concatenated files repeat their header. */
static inline bool is_header_again(const CsvDecoder *decoder, const Cells *cells, Bytes *scratch)
{
    const Strings *header = &decoder->lines.base.columns;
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
    if (cells->bad_quote) {
        row_fail(row, NULL,
                 "a quote opens a cell and does not close it within 1 MB; if quotes are plain "
                 "text here, set data.quotes = false");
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
            row_put_cell(row, at->field, cells->items[at->column]);
}

/* A blank record is skipped, unless it is a row to be scored. */
static bool is_skipped_as_blank(const CsvDecoder *decoder, const Cells *cells)
{
    if (LIKELY(cells->items[0].size && !is_blank(*cells->items[0].text)) || decoder->is_lines)
        return false;
    bool is_unlabelled = cells->count == decoder->unlabelled.width && cells->count > 1;
    return !is_unlabelled && !cells_used(cells);
}

static void decode_csv(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const CsvDecoder *decoder = (const CsvDecoder *)base;
    Cells cells = {.list = &block->scratch[SCRATCH_CELLS],
                   .unescaped = &block->scratch[SCRATCH_TEXT],
                   .bulk = decoder->bulk};
    Row row;
    row_init(&row, base->decoding, block);
    row.decimal = decoder->decimal;
    row.in_order = true;
    for (const char *at = bytes, *end = bytes + size; at < end;) {
        Place start = place_at(block, at);
        const char *next = cells_split(&cells, decoder->dialect, at, end);
        block->lines += cells.lines;
        row_begin(&row, (size_t)(next - at) + BULK_SPARE);
        at = next;
        if (is_skipped_as_blank(decoder, &cells) ||
            is_header_again(decoder, &cells, &block->scratch[SCRATCH_CANONICAL]))
            continue;
        const ColumnPlan *plan = choose_plan(decoder, &cells, &row);
        if (plan)
            put_cells(plan, &cells, &row);
        row_finish(&row, start, place_at(block, at));
    }
}

/* Only a record with a quote in it can span lines. */
static size_t csv_boundary(const Decoder *base, const char *bytes, size_t size)
{
    Dialect dialect = ((const CsvDecoder *)base)->dialect;
    Bytes list = {0}, unescaped = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped, .complete = true};
    const char *at = bytes, *end = bytes + size;
    while (cells.complete) {
        const char *quote = dialect.quoting ? memchr(at, '"', (size_t)(end - at)) : NULL;
        at += lines_boundary(base, at, (size_t)((quote ? quote : end) - at));
        if (!quote)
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
    free(decoder->full.bindings);
    free(decoder->full.seeds);
    free(decoder->unlabelled.bindings);
    free(decoder->unlabelled.seeds);
    lines_close(base);
}

static unsigned simple_role_of(const Decoding *decoding, const Field *field)
{
    bool is_single = !field->many && field->width <= 1;
    bool is_simple = (field->roles == ROLE_CATEGORY && !field->many) ||
                     (field->roles == ROLE_NUMBER && field->width == 1) ||
                     (field->roles == ROLE_LABEL && is_single && !decoding->codec);
    return is_simple ? field->roles : 0;
}

/* Whether the binding continues the run of numbers or categories that `before` is in. */
static bool continues_run(const Binding *before, const Binding *binding)
{
    return (binding->simple_role & (ROLE_NUMBER | ROLE_CATEGORY)) &&
           before->simple_role == binding->simple_role && before->field + 1 == binding->field &&
           before->column + 1 == binding->column;
}

/* A field that is not among the names gets no binding. */
static ColumnPlan make_plan(const Decoding *decoding, const Strings *names, bool without_labels)
{
    const Schema *schema = decoding->schema;
    ColumnPlan plan = {.bindings = memory_allocate(schema->count, sizeof(Binding)),
                       .seeds = memory_allocate(schema->count, sizeof(uint64_t))};
    for (size_t i = 0; i < (names ? names->count : schema->count); i++) {
        const Field *field = names ? schema_find(schema, names->items[i], strlen(names->items[i]))
                                   : &schema->fields[i];
        if (field && without_labels && (field->roles & ROLE_LABEL))
            continue;
        if (field && field->roles)
            plan.bindings[field - schema->fields] =
                (Binding){field, (uint32_t)plan.width, simple_role_of(decoding, field), 1};
        plan.width++;
    }
    for (size_t i = 0; i < schema->count; i++)
        if (plan.bindings[i].field) {
            plan.seeds[plan.count] = schema->fields[i].seed;
            plan.bindings[plan.count++] = plan.bindings[i];
        }
    for (Binding *at = plan.bindings + plan.count; plan.count && --at > plan.bindings;)
        if (continues_run(at - 1, at))
            at[-1].run_length += at->run_length;
    return plan;
}

static bool check_header(const Decoding *decoding, const Strings *header, const char *input,
                         Error *error)
{
    const Schema *schema = decoding->schema;
    Bytes unlisted = {0};
    size_t *times_named = memory_allocate(schema->count, sizeof *times_named);
    for (size_t i = 0; i < header->count; i++) {
        const Field *field = schema_find(schema, header->items[i], strlen(header->items[i]));
        if (field)
            times_named[field - schema->fields]++;
        else if (*header->items[i] && unlisted.size < 300)
            bytes_print(&unlisted, "%s%s", unlisted.size ? ", " : "", header->items[i]);
    }

    unsigned needed = ~0U; /* the roles whose fields must have a column */
    if (schema->has_default_names)
        needed = 0;
    else if (decoding->labels_optional)
        needed = ROLE_NUMBER | ROLE_CATEGORY | ROLE_TEXT;
    bool valid = true;
    for (const Field *field = schema->fields; valid && field < schema->fields + schema->count;
         field++) {
        size_t count = times_named[field - schema->fields];
        if (count > 1 && field->roles)
            valid = error_set(error, "%s: the header names \"%s\" twice", input, field->name);
        if (!count && (field->roles & needed))
            valid = error_set(error, "%s: the header has no column \"%s\"", input, field->name);
        if (!valid && !count && unlisted.size)
            error_hint(error, "Its columns that [fields] does not list: %s.", unlisted.data);
    }
    if (valid && unlisted.size && schema->count)
        log_once("ignoring the columns that [fields] does not list: %s", unlisted.data);
    bytes_free(&unlisted);
    free(times_named);
    return valid;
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

static bool check_width(const Decoding *decoding, const Layout *layout, const char *input,
                        Error *error)
{
    size_t columns = decoding->columns ? decoding->columns->count : decoding->schema->count;
    bool may_trail_separator = layout->width == columns + 1;
    if (decoding->schema->has_default_names &&
        (!decoding->columns || !layout_fits_by_order(decoding, layout->width))) {
        if (layout->guessed.count)
            return true;
        error_set(error,
                  "%s: its first row names none of the usual columns, such as text and label",
                  input);
        return error_hint(error, "List its columns under [fields].");
    }
    if (layout_fits_by_order(decoding, layout->width) || may_trail_separator ||
        layout->evenness < 0.9)
        return true;
    error_set(error,
              "%s: its rows have %zu cell%s and no header that names the fields, of which "
              "there are %zu",
              input, layout->width, layout->width == 1 ? "" : "s", columns);
    return error_hint(error, "`pipeline init` writes [fields] for a file; data.format and "
                             "data.separator overrule the guess at its layout.");
}

static Decoder *open_delimited(const Decoding *decoding, const Sample *sample, bool tabs,
                               Error *error)
{
    const Schema *schema = decoding->schema;
    Layout layout = (decoding->codec ? text_layout_detect : layout_detect)(decoding, sample, tabs);
    const Format *format = layout.dialect.separator == '\t' ? &format_tsv : &format_csv;
    CsvDecoder *decoder = lines_open(sizeof *decoder, format, decoding, NULL);
    decoder->lines.base.columns = layout.header;
    decoder->lines.base.preamble = layout.preamble;
    decoder->lines.base.separator = layout.dialect.separator;
    decoder->dialect = layout.dialect;
    decoder->decimal = layout.decimal;
    decoder->is_lines = layout.is_lines;
    decoder->bulk = decoding->observer ? NULL : bulk_find();
    decoder->first_name_size = layout.header.count ? strlen(layout.header.items[0]) : 0;
    if (!schema->count) {
        report_columns(decoder, &layout);
        return &decoder->lines.base;
    }
    const Strings *names = decoding->columns;
    if (layout.guessed.count)
        names = &layout.guessed;
    else if (layout.listed)
        names = &layout.header;
    bool is_valid = layout.listed ? check_header(decoding, names, sample->name, error)
                                  : check_width(decoding, &layout, sample->name, error);
    if (!is_valid) {
        close_csv(&decoder->lines.base);
        return NULL;
    }
    if (layout.titles)
        log_once("%s: passing over %zu line%s above the table", sample->name, layout.titles,
                 layout.titles == 1 ? "" : "s");

    decoder->full = make_plan(decoding, names, false);
    if (decoding->labels_optional)
        decoder->unlabelled = make_plan(decoding, names, true);
    strings_free(&layout.guessed);
    return &decoder->lines.base;
}

static Decoder *open_csv(const Decoding *decoding, const Sample *sample, Error *error)
{
    return open_delimited(decoding, sample, false, error);
}

static Decoder *open_tsv(const Decoding *decoding, const Sample *sample, Error *error)
{
    return open_delimited(decoding, sample, true, error);
}

/* The csv format detects any separator, including the tab. */
static Fit fit_csv(const Decoding *decoding, const Sample *sample)
{
    Layout layout = layout_detect(decoding, sample, false);
    strings_free(&layout.header);
    if (layout.listed)
        return FIT_CERTAIN;
    bool is_strong_separator = layout.dialect.separator != ' ' && layout.dialect.separator != '|';
    if (is_strong_separator && layout.width > 1 && layout_fits_by_order(decoding, layout.width))
        return FIT_LIKELY;
    bool is_table =
        layout.width == 1 || layout.dialect.separator != ' ' || !decoding->schema->count;
    return is_table || layout_fits_by_order(decoding, layout.width) ? FIT_POSSIBLE : FIT_NO;
}

/* If the decoder has a header, the sample must start with the same one. If it has none, the
 * sample's first row must not name a field. */
static bool suits_csv(const Decoder *base, const Sample *sample)
{
    const CsvDecoder *decoder = (const CsvDecoder *)base;
    if (base->decoding->codec)
        return false;
    Bytes list = {0}, unescaped = {0}, converted = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    const char *next =
        cells_split(&cells, decoder->dialect, sample->bytes, sample->bytes + sample->size);
    bool suits = !base->preamble || ((size_t)(next - sample->bytes) == base->preamble &&
                                     is_header_again(decoder, &cells, &converted));
    for (size_t i = 0; suits && !base->preamble && i < cells.count; i++)
        suits = !names_find(&decoder->lines.names, slice_trim(cells.items[i]));
    bytes_free(&list);
    bytes_free(&unescaped);
    bytes_free(&converted);
    return suits && decoder->decimal != DECIMAL_COMMA;
}

const Format format_csv = {"csv",      fit_csv,   open_csv, csv_boundary,
                           decode_csv, close_csv, suits_csv};
const Format format_tsv = {"tsv", NULL, open_tsv, csv_boundary, decode_csv, close_csv, suits_csv};
