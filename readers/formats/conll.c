#include "readers/formats/conll.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/conll_columns.h"
#include "readers/formats/iob.h"
#include "readers/formats/lines.h"

enum { LONGEST_SHOWN_LINE = 60 };

typedef struct ConllDecoder {
    LineDecoder lines;
    ConllColumns columns;
    const Field *words, *id;
} ConllDecoder;

typedef struct Sentence {
    Row row;
    Cells cells;
    Place start;
    bool has_begun; /* it has a line, if only a comment */
    size_t words;
} Sentence;

typedef struct TaggedWord {
    Slice word, tag;
} TaggedWord;

static char separator_of(const ConllDecoder *decoder)
{
    return *decoder->columns.dialect.separator.text;
}

static bool lacks_separator(const ConllDecoder *decoder, Slice line)
{
    return separator_of(decoder) != ' ' && !memchr(line.text, separator_of(decoder), line.size);
}

static bool is_split_at_spaces(const ConllDecoder *decoder, Slice line)
{
    return separator_of(decoder) == ' ' || lacks_separator(decoder, line);
}

/* A line with more or fewer cells than the others can be read if its tag is evident. Its word or
 * its type then has a space, or a column between them is missing, or its word is white space. */
static bool read_uneven_line(const ConllDecoder *decoder, const Cells *cells, Slice line,
                             TaggedWord *found)
{
    const ConllColumns *columns = &decoder->columns;
    if (!columns->has_iob || columns->word || columns->tag + 1 != columns->width || !cells->count)
        return false;
    const Slice *items = cells->items, *last = items + cells->count - 1;
    bool has_spare_cells = cells->count > columns->width && is_split_at_spaces(decoder, line);
    *found = (TaggedWord){{line.text, 0}, *last};
    if (cells->count > 1)
        found->word = items[0];
    if (conll_is_iob(*last)) {
        if (has_spare_cells && columns->width == 2)
            found->word = slice_between(items[0].text, slice_end(last[-1]));
        return cells->count < columns->width || has_spare_cells;
    }
    if (!has_spare_cells || !iob_is_typed(items[columns->tag]))
        return false;
    found->tag = slice_between(items[columns->tag].text, slice_end(*last));
    return true;
}

static bool read_line(const ConllDecoder *decoder, const Cells *cells, Slice line,
                      TaggedWord *found)
{
    const ConllColumns *columns = &decoder->columns;
    if (columns->width == 1) {
        *found = (TaggedWord){line, {0}};
        return true;
    }
    if (cells->count != columns->width && read_uneven_line(decoder, cells, line, found))
        return true;
    bool has_tag = columns->tag < cells->count;
    bool is_suspect = columns->has_iob && lacks_separator(decoder, line);
    bool is_aligned = (cells->count == columns->width && !is_suspect) ||
                      (has_tag && columns->has_iob && conll_is_iob(cells->items[columns->tag]));
    if (!is_aligned || columns->word >= cells->count)
        return false;
    *found = (TaggedWord){cells->items[columns->word], {0}};
    if (has_tag)
        found->tag = cells->items[columns->tag];
    return true;
}

/* A sentence's first word may be # or a hashtag. */
static bool is_comment(const ConllDecoder *decoder, const Sentence *sentence, Slice line)
{
    const ConllColumns *columns = &decoder->columns;
    const Cells *cells = &sentence->cells;
    if (*line.text != '#' || columns->is_numbered)
        return *line.text == '#';
    if (sentence->words)
        return false;
    if (columns->width == 1)
        return line.size > 1 && is_blank(line.text[1]);
    if (cells->count != columns->width)
        return true;
    if (columns->has_iob)
        return !conll_is_iob(cells->items[columns->tag]);
    if (separator_of(decoder) != ' ')
        return is_split_at_spaces(decoder, line) || (line.size > 1 && line.text[1] == ' ');
    return memmem(line.text, line.size, " = ", 3) || slice_is(line, "# newdoc") ||
           slice_is(line, "# newpar");
}

/* Reads "# sent_id = 17" or "# id 17". */
static void read_comment(const ConllDecoder *decoder, Row *row, Slice line)
{
    Slice rest = {line.text + 1, line.size - 1}, key = slice_next_token(&rest);
    if (!decoder->id || !(slice_is(key, "sent_id") || slice_is(key, "id")))
        return;
    Slice value = slice_next_token(&rest);
    row_put_any(row, decoder->id, slice_is(value, "=") ? slice_trim(rest) : value);
}

/* CoNLL-U numbers a contraction 3-4, before its two words, and an omitted word 5.1. */
static bool is_extra_node(const ConllColumns *columns, const Cells *cells)
{
    if (!columns->is_numbered || !cells->count || columns->has_iob)
        return false;
    Slice number = cells->items[0];
    return memchr(number.text, '-', number.size) || memchr(number.text, '.', number.size);
}

static void refuse_line(const ConllDecoder *decoder, Sentence *sentence, Slice line)
{
    size_t count = lacks_separator(decoder, line) ? 1 : sentence->cells.count;
    row_fail(&sentence->row, NULL,
             "line %u of the sentence, \"%.*s\", has %zu column%s, and most have %zu",
             sentence->row.block->lines - sentence->start.lines,
             (int)MINIMUM(line.size, LONGEST_SHOWN_LINE), line.text, count, count == 1 ? "" : "s",
             decoder->columns.width);
}

static void add_line(const ConllDecoder *decoder, Sentence *sentence, Slice line)
{
    Row *row = &sentence->row;
    const Cells *cells = &sentence->cells;
    conll_split(&sentence->cells, decoder->columns.dialect, line);
    if (is_comment(decoder, sentence, line)) {
        read_comment(decoder, row, line);
        return;
    }
    if (is_extra_node(&decoder->columns, cells))
        return;
    sentence->words++;
    TaggedWord found;
    if (!read_line(decoder, cells, line, &found)) {
        refuse_line(decoder, sentence, line);
        return;
    }
    row_put_any(row, decoder->words, found.word);
    if (found.tag.text && decoder->lines.label)
        row_put_any(row, decoder->lines.label, found.tag);
}

static void end_sentence(Sentence *sentence, Place end)
{
    if (sentence->words)
        row_finish(&sentence->row, sentence->start, end);
    sentence->has_begun = false;
    sentence->words = 0;
}

static void decode_conll(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const ConllDecoder *decoder = (const ConllDecoder *)base;
    Sentence sentence = {.cells = {.list = &block->scratch[SCRATCH_CELLS],
                                   .unescaped = &block->scratch[SCRATCH_TEXT]}};
    row_init(&sentence.row, base->decoding, block);
    for (Slice rest = {bytes, size}, id = {0}; rest.size;) {
        Place start = place_at(block, rest.text);
        Slice id_before = id;
        if (decoder->columns.has_ids)
            id = conll_take_id(&rest, separator_of(decoder));
        if (conll_is_new_id(id, id_before))
            end_sentence(&sentence, start);
        Slice line = conll_take_line(&rest);
        block->lines++;
        if (conll_is_blank(line, separator_of(decoder)) || conll_starts_document(line)) {
            end_sentence(&sentence, place_at(block, rest.text));
            continue;
        }
        if (!sentence.has_begun) {
            row_begin(&sentence.row, 0);
            sentence.start = start;
            sentence.has_begun = true;
            if (id.size && decoder->id)
                row_put_any(&sentence.row, decoder->id, id);
        }
        add_line(decoder, &sentence, line);
    }
    end_sentence(&sentence, place_at(block, bytes + size));
}

static size_t conll_boundary(const Decoder *base, const char *bytes, size_t size)
{
    const ConllDecoder *decoder = (const ConllDecoder *)base;
    char separator = separator_of(decoder);
    for (size_t end = lines_boundary(base, bytes, size), start; end; end = start) {
        start = lines_boundary(base, bytes, end - 1);
        if (conll_is_blank(conll_take_line(&(Slice){bytes + start, end - start}), separator))
            return end;
        if (decoder->columns.has_ids &&
            conll_is_new_id(conll_take_id(&(Slice){bytes + end, size - end}, separator),
                            conll_take_id(&(Slice){bytes + start, end - start}, separator)))
            return end;
    }
    return 0;
}

static Fit fit_conll(const Decoding *decoding, const Sample *sample)
{
    return conll_columns_detect(decoding, sample).is_likely ? FIT_LIKELY : FIT_NO;
}

static const Field *find_words_field(const Schema *schema)
{
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if ((field->roles & ROLE_TEXT) && field->is_per_word)
            return field;
    return field_with_role(schema, ROLE_TEXT);
}

static bool check_columns(const ConllColumns *columns, const Decoding *decoding, const char *input,
                          Error *error)
{
    const Config *config = decoding->config;
    size_t first = 1 + columns->has_ids, width = columns->width + columns->has_ids;
    if (columns->has_ids && (config->data.word_column == 1 || config->data.tag_column == 1))
        return error_usage(error, "%s: column 1 holds the ids of its sentences", input);
    if (columns->word >= columns->width)
        return error_usage(error, "%s has %zu columns, and data.word_column is %zu", input, width,
                           columns->word + first);
    if (decoding->labels_optional)
        return true;
    if (columns->tag == NO_COLUMN)
        return error_set(error, "%s has no column of tags after its words", input);
    if (columns->tag >= columns->width)
        return error_usage(error, "%s has %zu columns, and data.tag_column is %zu", input, width,
                           columns->tag + first);
    if (columns->tag == columns->word)
        return error_usage(error, "%s: column %zu holds its words, so it cannot be data.tag_column",
                           input, columns->tag + first);
    if (columns->width > 2 && !decoding->is_quiet && !config->data.tag_column)
        log_once("%s: the words are in column %zu and the tags in column %zu of %zu; "
                 "data.word_column and data.tag_column choose others",
                 input, columns->word + first, columns->tag + first, width);
    return true;
}

static Decoder *open_conll(const Decoding *decoding, const Sample *sample, Error *error)
{
    ConllColumns columns = conll_columns_detect(decoding, sample);
    if (!check_columns(&columns, decoding, sample->name, error))
        return NULL;
    ConllDecoder *decoder = lines_open(sizeof *decoder, &format_conll, decoding, NULL);
    decoder->columns = columns;
    decoder->words = find_words_field(decoding->schema);
    decoder->id = field_with_role(decoding->schema, ROLE_ID);
    decoder->lines.base.preamble = columns.preamble;
    return &decoder->lines.base;
}

const Format format_conll = {"conll",      fit_conll,   open_conll, conll_boundary,
                             decode_conll, lines_close, NULL};
