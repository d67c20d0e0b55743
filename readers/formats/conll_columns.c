#include "readers/formats/conll_columns.h"

#include "pipeline/base/memory.h"
#include "readers/formats/iob.h"
#include "readers/formats/lines.h"
#include "readers/tokenizers/unicode.h"

enum { MOST_SURVEYED_COLUMNS = 64, MOST_SURVEYED_LINES = 4000 };

/* CoNLL-U has ten columns, and CoNLL-X at least eight. Both have the part of speech fourth. */
enum { FEWEST_TREEBANK_COLUMNS = 8, TREEBANK_POS_COLUMN = 3 };

/* Lines without spaces that are longer than this on average are sentences, as in Chinese. */
enum { LONGEST_MEAN_WORD = 12 };

Slice conll_take_line(Slice *rest)
{
    Slice line = slice_take(rest, '\n');
    return slice_trim(slice_between(line.text + bom_size(line.text, line.size), slice_end(line)));
}

bool conll_is_blank(Slice line, char separator)
{
    for (size_t at = 0; at < line.size;) {
        int32_t code = unicode_take(line, &at);
        if (code != separator && !unicode_is_space(code))
            return false;
    }
    return true;
}

bool conll_starts_document(Slice line)
{
    static const char MARK[] = "-DOCSTART-";
    size_t quote = line.size && *line.text == '"';
    return line.size >= quote + strlen(MARK) && !memcmp(line.text + quote, MARK, strlen(MARK));
}

static bool is_surveyed(Slice line, char separator)
{
    return !conll_is_blank(line, separator) && *line.text != '#' && !conll_starts_document(line);
}

char conll_separator(Slice lines)
{
    for (const char *separator = "\t ;,"; *separator; separator++) {
        size_t count = 0, having = 0;
        for (Slice rest = lines; rest.size && count < MOST_SURVEYED_LINES;) {
            Slice line = conll_take_line(&rest);
            if (!is_surveyed(line, *separator))
                continue;
            count++;
            having += memchr(line.text, *separator, line.size) != NULL;
        }
        if (2 * having > count)
            return *separator;
    }
    return ' ';
}

void conll_split(Cells *cells, Dialect dialect, Slice line)
{
    char separator = *dialect.separator.text;
    if (separator == ' ' || !memchr(line.text, separator, line.size)) {
        cells->list->size = 0;
        for (Slice cell; (cell = slice_next_token(&line)).size;)
            bytes_append(cells->list, &cell, sizeof cell);
        cells->items = (Slice *)cells->list->data;
        cells->count = cells->list->size / sizeof(Slice);
        return;
    }
    cells_split(cells, dialect, line.text, slice_end(line));
    size_t kept = 0;
    for (size_t i = 0; i < cells->count; i++) {
        cells->items[kept] = slice_trim(cells->items[i]);
        kept += cells->items[kept].size > 0;
    }
    cells->count = kept;
}

/* A type may have spaces, but a list of tags is no tag. */
bool conll_is_iob(Slice cell)
{
    if (!iob_is_typed(cell))
        return iob_is_outside(cell);
    slice_next_token(&cell);
    for (Slice more; (more = slice_next_token(&cell)).size;)
        if (iob_is_outside(more) || iob_is_typed(more))
            return false;
    return true;
}

/* A quote is usually a word. Only a spreadsheet or a CSV writer encloses cells in quotes. */
static Dialect find_dialect(Slice lines, bool has_ids)
{
    char separator = conll_separator(lines);
    Slice first = conll_take_line(&(Slice){lines.text, lines.size});
    char before_word = (char)(has_ids ? separator : '\n');
    char closing[] = {'"', separator}, doubled[] = {before_word, '"', '"', '"', '"', separator};
    bool quotes = separator == ',' || separator == ';' ||
                  memmem(lines.text, lines.size, doubled, sizeof doubled) ||
                  (first.size > 2 && *first.text == '"' &&
                   memmem(first.text + 2, first.size - 2, closing, sizeof closing));
    return (Dialect){{{separator}}, quotes ? QUOTING_LENIENT : QUOTING_NONE, ESCAPE_DOUBLE};
}

/* How many cells of a column are of each kind. `known` are the model's tags, other than O. */
typedef struct ColumnCounts {
    size_t iob, outside, known, numbers, lists;
} ColumnCounts;

typedef struct Survey {
    size_t lines, sentences, bytes;
    size_t widths[MOST_SURVEYED_COLUMNS + 1]; /* how many lines have each */
    ColumnCounts columns[MOST_SURVEYED_COLUMNS];
} Survey;

static bool is_among(Slice cell, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (slice_is(cell, names[i]))
            return true;
    return false;
}

Slice conll_take_id(Slice *rest, char separator)
{
    Slice line = slice_take(&(Slice){rest->text, rest->size}, '\n');
    if (!memchr(line.text, separator, line.size))
        return (Slice){rest->text, 0};
    Slice id = slice_take(rest, separator);
    id = conll_take_line(&id);
    bool is_quoted = id.size > 1 && *id.text == '"' && slice_end(id)[-1] == '"';
    return is_quoted ? (Slice){id.text + 1, id.size - 2} : id;
}

bool conll_is_new_id(Slice id, Slice of_line_before)
{
    return id.size &&
           (id.size != of_line_before.size || memcmp(id.text, of_line_before.text, id.size) != 0);
}

bool conll_has_sentence_ids(Slice lines)
{
    static const char *const NAMES[] = {"sentence_id", "sentence_idx", "sentence_number",
                                        "sentence id", "sentence #",   "sent_id"};
    char separator = conll_separator(lines);
    return is_among(conll_take_id(&lines, separator), NAMES, COUNT_OF(NAMES));
}

static bool is_header(const Cells *cells)
{
    static const char *const WORDS[] = {"word", "words", "token", "tokens", "form", "text"};
    static const char *const TAGS[] = {"tags",    "label",    "labels", "ner", "ne",
                                       "ner_tag", "ner_tags", "bio",    "iob", "entity"};
    bool names_word = false, names_tag = false;
    for (const Slice *cell = cells->items; cell < cells->items + cells->count; cell++) {
        bool is_singular = cell->size == 3 && !strncasecmp(cell->text, TAGS[0], cell->size);
        names_tag |= is_singular || is_among(*cell, TAGS, COUNT_OF(TAGS));
        names_word |= is_among(*cell, WORDS, COUNT_OF(WORDS));
    }
    return names_word && names_tag;
}

static void count_cell(ColumnCounts *counts, Slice cell, const Strings *known)
{
    counts->iob += conll_is_iob(cell);
    counts->outside += iob_is_outside(cell);
    counts->numbers += is_digit(*cell.text) && is_digit(slice_end(cell)[-1]);
    counts->lists += memchr(cell.text, ' ', cell.size) || (*cell.text == '[' && cell.size > 1);
    if (known && !iob_is_outside(cell))
        counts->known += is_among(cell, (const char *const *)known->items, known->count);
}

static void survey_lines(Survey *survey, const Decoding *decoding, Slice lines,
                         ConllColumns *columns)
{
    Bytes list = {0}, unescaped = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    const Strings *known = decoding->codec ? decoding->codec->labels : NULL;
    char separator = *columns->dialect.separator.text;
    bool is_in_sentence = false;
    Slice rest = lines, id = {0};
    if (columns->has_ids) {
        conll_take_line(&rest);
        columns->preamble = (size_t)(rest.text - lines.text);
    }
    while (rest.size && survey->lines < MOST_SURVEYED_LINES) {
        Slice id_before = id;
        if (columns->has_ids)
            id = conll_take_id(&rest, separator);
        Slice line = conll_take_line(&rest);
        is_in_sentence &= !conll_is_new_id(id, id_before);
        is_in_sentence &= !conll_is_blank(line, separator);
        if (!is_surveyed(line, separator))
            continue;
        conll_split(&cells, columns->dialect, line);
        if (!survey->lines && !columns->preamble && is_header(&cells)) {
            columns->preamble = (size_t)(rest.text - lines.text);
            continue;
        }
        size_t width = MINIMUM(cells.count, MOST_SURVEYED_COLUMNS);
        for (size_t i = 0; i < width; i++)
            count_cell(&survey->columns[i], cells.items[i], known);
        survey->widths[width]++;
        survey->lines++;
        survey->bytes += line.size;
        survey->sentences += !is_in_sentence;
        is_in_sentence = true;
    }
    bytes_free(&list);
    bytes_free(&unescaped);
}

static bool is_nearly_all(size_t count, size_t all)
{
    return all && 10 * count >= 9 * all;
}

/* CoNLL-2003 has chunks before its entities, so the last column of such tags is taken. Files that
 * number their words, such as GermEval's, have nested entities after the outer ones. */
static size_t find_tag_column(const Survey *survey, const ConllColumns *columns)
{
    for (size_t i = 0; i < columns->width; i++) {
        size_t at = columns->is_numbered ? i : columns->width - 1 - i;
        if (at != columns->word && is_nearly_all(survey->columns[at].iob, survey->lines))
            return at;
    }
    if (columns->is_numbered && columns->width >= FEWEST_TREEBANK_COLUMNS)
        return TREEBANK_POS_COLUMN;
    return columns->width > columns->word + 1 ? columns->width - 1 : NO_COLUMN;
}

static size_t count_tagged(const Survey *survey, size_t column)
{
    return survey->lines - survey->columns[column].outside;
}

/* A model of chunks or of parts of speech finds its own column. */
static size_t prefer_known_column(const Survey *survey, const ConllColumns *columns, size_t usual)
{
    if (usual == NO_COLUMN || 2 * survey->columns[usual].known >= count_tagged(survey, usual))
        return usual;
    for (size_t at = columns->word + 1; at < columns->width; at++)
        if (is_nearly_all(survey->columns[at].known, count_tagged(survey, at)))
            return at;
    return usual;
}

static void choose_columns(const Survey *survey, const Config *config, ConllColumns *columns)
{
    const ColumnCounts *counts = survey->columns;
    columns->width = 2;
    for (size_t width = 1; width <= MOST_SURVEYED_COLUMNS; width++)
        if (survey->widths[width] > survey->widths[columns->width])
            columns->width = width;
    columns->is_numbered = columns->width > 2 && is_nearly_all(counts[0].numbers, survey->lines);
    bool starts_with_tag = columns->width == 2 && is_nearly_all(counts[0].iob, survey->lines) &&
                           counts[0].iob > counts[1].iob;
    columns->word = columns->is_numbered || starts_with_tag;
    if (config->data.word_column && columns->width > 1)
        columns->word = config->data.word_column - 1 - columns->has_ids;

    if (config->data.tag_column)
        columns->tag = config->data.tag_column - 1 - columns->has_ids;
    else if (survey->lines)
        columns->tag = prefer_known_column(survey, columns, find_tag_column(survey, columns));
    else
        columns->tag = columns->width - 1;
    columns->has_iob =
        columns->tag < columns->width && is_nearly_all(counts[columns->tag].iob, survey->lines);
}

/* An input to be scored may be plain lines of text, so it needs more evidence. */
static bool is_likely_when_scored(const Survey *survey, const ConllColumns *columns)
{
    if (columns->tag >= columns->width)
        return survey->widths[1] == survey->lines && survey->sentences > 1 &&
               survey->lines > survey->sentences &&
               survey->bytes <= LONGEST_MEAN_WORD * survey->lines;
    ColumnCounts tags = survey->columns[columns->tag];
    if (survey->lines == 1)
        return separator_is(columns->dialect.separator, '\t') && tags.known + tags.outside;
    if (columns->has_iob && survey->lines > 2)
        return true;
    return is_nearly_all(survey->widths[columns->width], survey->lines) &&
           is_nearly_all(tags.known + tags.outside, survey->lines);
}

static bool is_likely(const Survey *survey, const Decoding *decoding, const Sample *sample,
                      const ConllColumns *columns)
{
    if (columns->has_ids && survey->sentences == survey->lines)
        return false;
    if (columns->is_numbered && columns->width >= FEWEST_TREEBANK_COLUMNS &&
        separator_is(columns->dialect.separator, '\t'))
        return true;
    if (decoding->labels_optional)
        return is_likely_when_scored(survey, columns);
    if (columns->has_iob)
        return true;
    bool has_lists =
        columns->tag < columns->width && 10 * survey->columns[columns->tag].lists > survey->lines;
    return !has_lists && is_nearly_all(survey->widths[columns->width], survey->lines) &&
           (survey->sentences > 1 || sample->framed);
}

ConllColumns conll_columns_detect(const Decoding *decoding, const Sample *sample)
{
    Slice lines = lines_of(sample);
    bool has_ids = conll_has_sentence_ids(lines);
    ConllColumns columns = {.dialect = find_dialect(lines, has_ids), .has_ids = has_ids};
    Survey survey = {0};
    survey_lines(&survey, decoding, lines, &columns);
    choose_columns(&survey, decoding->config, &columns);
    columns.is_likely = is_likely(&survey, decoding, sample, &columns);
    return columns;
}
