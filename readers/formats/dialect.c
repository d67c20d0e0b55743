#include "readers/formats/dialect.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/lines.h"

enum { MOST_RECORDS = 1000, MOST_CELLS_SHOWN = 6, LONGEST_SHOWN = 24 };

/* The result of reading a sample in one dialect. */
typedef struct Trial {
    size_t faults; /* malformed quotes, and changes in the count of cells */
    bool has_quoted_cell, has_inner_quote;
    bool has_bare_backslash; /* in a cell that is not quoted, and is not \N */
} Trial;

static Trial try_dialect(Dialect dialect, Slice text)
{
    Bytes list = {0}, unescaped = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    Trial trial = {0};
    const char *at = text.text, *end = slice_end(text);
    for (size_t count = 0, width = 0; at < end && count < MOST_RECORDS; count++) {
        at = cells_split(&cells, dialect, at, end);
        if (!cells_used(&cells))
            continue;
        trial.faults += cells.is_malformed || (width && cells.count != width);
        trial.has_quoted_cell |= cells.has_quoted_cell;
        trial.has_inner_quote |= cells.has_inner_quote;
        for (const Slice *cell = cells.items; cell < cells.items + cells.count; cell++) {
            bool is_bare = cell->text == text.text ||
                           (cell->text > text.text && cell->text < end && cell->text[-1] != '"');
            trial.has_bare_backslash |=
                is_bare && memchr(cell->text, '\\', cell->size) && !slice_is(*cell, "\\N");
        }
        width = cells.count;
    }
    bytes_free(&list);
    bytes_free(&unescaped);
    return trial;
}

/* How the sample uses backslashes and quotes. */
typedef struct Escapes {
    size_t nulls, quotes, others; /* \N, \" and the other escapes that a writer could have made */
    size_t doubled, single;       /* between quotes: \\, and any other backslash but \" */
    size_t invalid;               /* backslashes before anything else */
    size_t inner_quotes;          /* unescaped quotes that are at neither end of a cell */
} Escapes;

static Escapes count_escapes(Slice text, Separator separator)
{
    Escapes found = {0};
    const char *end = slice_end(text);
    bool is_quoted = false;
    for (const char *at = text.text; (at = scan_for(at, end, '\\', '"')) + 1 < end; at++) {
        if (*at == '"') {
            bool is_first = at == text.text || at[-1] == '\n' || strchr(separator.text, at[-1]);
            found.inner_quotes += !is_first && !strchr("\r\n", at[1]) && at[1] != *separator.text;
            is_quoted = !is_quoted;
            continue;
        }
        char next = *++at;
        found.nulls += next == 'N';
        found.quotes += next == '"';
        bool is_other = next == *separator.text || strchr("\\tnr\n\r", next);
        found.others += is_other;
        found.doubled += is_quoted && next == '\\';
        found.single += is_quoted && next != '\\' && next != '"';
        found.invalid += !is_other && next != 'N' && next != '"';
    }
    return found;
}

/* A reading with escapes must have far fewer faults than the plain one. Without faults, only
 * Postgres's \N or an escaped quote outside quotes shows that backslashes escape. */
static Dialect detect_escapes(Dialect dialect, Slice text)
{
    Escapes escapes = count_escapes(text, dialect.separator);
    Dialect quoted = dialect, everywhere = dialect;
    quoted.escape = ESCAPE_BACKSLASH;
    quoted.quoting = MAXIMUM(dialect.quoting, QUOTING_LENIENT);
    everywhere.escape = ESCAPE_EVERYWHERE;
    if (escapes.quotes)
        everywhere.quoting = quoted.quoting;
    else if (separator_is(dialect.separator, '\t') && escapes.inner_quotes)
        everywhere.quoting = QUOTING_NONE;

    size_t plain_faults =
        try_dialect((Dialect){dialect.separator, dialect.quoting, ESCAPE_DOUBLE}, text).faults;
    size_t quoted_faults =
        try_dialect((Dialect){dialect.separator, quoted.quoting, ESCAPE_DOUBLE}, text).faults;
    Trial backslash = try_dialect(quoted, text);
    size_t everywhere_faults =
        escapes.invalid ? SIZE_MAX / 8 : try_dialect(everywhere, text).faults;
    bool is_backslash = escapes.quotes && 4 * backslash.faults < quoted_faults;
    if (4 * everywhere_faults < (is_backslash ? backslash.faults : plain_faults) && escapes.others)
        return everywhere;
    if (is_backslash)
        return quoted;
    bool has_postgres_nulls =
        escapes.nulls && escapes.others && separator_is(dialect.separator, '\t');
    bool escapes_unquoted = escapes.quotes && !escapes.inner_quotes && !backslash.has_inner_quote;
    if (everywhere_faults <= plain_faults && (has_postgres_nulls || escapes_unquoted))
        return everywhere;
    return dialect;
}

static void follow_training(const InputLayout *trained, Dialect *dialect, Slice text)
{
    if (trained->quotes == TRISTATE_TRUE && !dialect->quoting) {
        Dialect quoted = {dialect->separator, QUOTING_LENIENT, trained->escape};
        if (!try_dialect(quoted, text).faults)
            dialect->quoting = QUOTING_LENIENT;
    }
    Dialect same = {dialect->separator, dialect->quoting, trained->escape};
    if (trained->escape == ESCAPE_EVERYWHERE && trained->quotes == TRISTATE_FALSE)
        same.quoting = QUOTING_NONE;
    if (trained->escape && try_dialect(same, text).faults <= try_dialect(*dialect, text).faults)
        *dialect = same;
}

Dialect dialect_complete(const Decoding *decoding, Dialect dialect, Slice text)
{
    const __typeof__(decoding->config->data) *stated = &decoding->config->data;
    const InputLayout *trained = decoding->trained;
    bool has_backslash = memchr(text.text, '\\', text.size);
    if (stated->escape == ESCAPE_BACKSLASH)
        dialect.quoting = MAXIMUM(dialect.quoting, QUOTING_LENIENT);

    /* Version 1 took a malformed quote between tabs as text, and its models have hashed that. */
    if (!stated->escape && decoding->schema->has_version_1_values &&
        dialect.quoting != QUOTING_STRICT)
        dialect.escape = ESCAPE_DOUBLE;
    else if (!stated->escape && has_backslash)
        dialect = detect_escapes(dialect, text);
    if (trained && decoding->is_scored &&
        !strcmp(trained->separator.text, dialect.separator.text) &&
        (has_backslash || memchr(text.text, '"', text.size)))
        follow_training(trained, &dialect, text);

    if (stated->escape)
        dialect.escape = stated->escape;
    if (stated->quotes)
        dialect.quoting = stated->quotes == TRISTATE_TRUE ? QUOTING_STRICT : QUOTING_NONE;
    return dialect;
}

void dialect_describe(const Decoding *decoding, Dialect dialect, const Sample *sample,
                      InputLayout *layout)
{
    Slice text = lines_of(sample);
    bool has_quote = memchr(text.text, '"', text.size);
    Trial trial = has_quote && dialect.quoting ? try_dialect(dialect, text) : (Trial){0};
    layout->separator = dialect.separator;
    layout->escape = !dialect.escape && trial.has_inner_quote ? ESCAPE_DOUBLE : dialect.escape;
    layout->quotes = decoding->config->data.quotes;
    if (!layout->quotes && has_quote && !dialect.quoting)
        layout->quotes = TRISTATE_FALSE;
    else if (!layout->quotes && trial.has_quoted_cell &&
             (!trial.faults || dialect.quoting == QUOTING_STRICT))
        layout->quotes = TRISTATE_TRUE;

    if (decoding->is_quiet || decoding->config->data.escape ||
        separator_is(dialect.separator, '\n') || dialect.escape == ESCAPE_EVERYWHERE ||
        !memchr(text.text, '\\', text.size))
        return;
    Escapes escapes = count_escapes(text, dialect.separator);
    if (!escapes.invalid && (escapes.others || escapes.quotes) &&
        try_dialect(dialect, text).has_bare_backslash)
        log_once(
            "%s: \\t, \\n, \\\" and \\\\ are read as two characters each; if they are escapes, as "
            "Postgres writes them, set data.escape = everywhere",
            sample->name);
    else if (dialect.escape != ESCAPE_BACKSLASH && dialect.quoting && escapes.doubled &&
             !escapes.single)
        log_once("%s: \\\\ is read as two backslashes; if it is one, as Spark writes it, set "
                 "data.escape = backslash",
                 sample->name);
}

void dialect_show_split(Bytes *out, Dialect dialect, Slice text)
{
    Bytes list = {0}, unescaped = {0};
    Cells cells = {.list = &list, .unescaped = &unescaped};
    cells_split(&cells, dialect, text.text, slice_end(text));
    for (size_t i = 0; i < MINIMUM(cells.count, MOST_CELLS_SHOWN); i++) {
        Slice cell = cells.items[i];
        size_t size = MINIMUM(cell.size, LONGEST_SHOWN);
        while (size < cell.size && size && (cell.text[size] & 0xc0) == 0x80)
            size--;
        bytes_print(out, "%s[%.*s%s]", i ? " " : "", (int)size, cell.text,
                    size < cell.size ? "..." : "");
    }
    bytes_print(out, "%s", cells.count > MOST_CELLS_SHOWN ? " ..." : "");
    bytes_free(&list);
    bytes_free(&unescaped);
}
