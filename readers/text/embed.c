#include "readers/text/embed.h"

#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "readers/text/formats.h"
#include "readers/text/windows.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

enum { CAPITAL_I_WITH_DOT = 0x130, DOT_ABOVE = 0x307 };

static const TextFields FIELDS = {
    .usual = {{"text", "text,anchor,query,question,sentence1,text1,text_a,premise,question1,"
                       "#1 String,sentence,positive,pos,passage,document,context,content,answer,"
                       "sentence2,text2,text_b,text_pair,hypothesis,question2,#2 String,"
                       "negative,neg,negatives,negative_1..negative_100"},
              {"label", "score,similarity,similarity_score,relatedness_score,label,is_duplicate,"
                        "Quality"},
              {"id", "id"}},
    .roles = ROLE_LABEL,
    .fewest_texts = 1,
    .needed = "a text, its positive and any negatives; or two texts and a score",
    .takes_target = true,
    .most_texts = MOST_EMBEDDED_TEXTS,
    .may_lack_label = true};

static const FormatOption OPTIONS[] = {TEXT_FORMAT_OPTIONS};
const FormatList EMBED_FORMATS = {OPTIONS,
                                  COUNT_OF(OPTIONS),
                                  text_evident_format,
                                  .scores_first_text = true,
                                  .scores_any_text = true,
                                  .has_optional_score = true};

bool embed_build_schema(Schema *schema, const Config *config, Error *error)
{
    return text_schema_build(schema, config, &FIELDS, error);
}

/* A record's texts, in the order of their fields. */
typedef struct RecordTexts {
    const Cell *cells[MOST_EMBEDDED_TEXTS];
    size_t count;
} RecordTexts;

static bool is_negative(const Schema *schema, const Field *field)
{
    if (schema->has_default_names)
        return !strncmp(field->name, "neg", 3);
    size_t earlier = 0;
    for (const Field *other = schema->fields; other < field && earlier < 2; other++)
        earlier += (other->roles & ROLE_TEXT) != 0;
    return earlier == 2;
}

/* Among the usual names, `text` is first so that it names plain lines. Beside a query it is the
 * document. */
static void put_query_first(RecordTexts *texts)
{
    const Cell *first = texts->cells[0], *second = texts->cells[1];
    const char *name = second->field->name;
    if (strcmp(first->field->name, "text") != 0)
        return;
    if (!strcmp(name, "anchor") || !strcmp(name, "query") || !strcmp(name, "question")) {
        texts->cells[0] = second;
        texts->cells[1] = first;
    }
}

/* An empty negative is left out, since a table has one wherever a row has fewer than others. */
static bool find_texts(const Encoding *encoding, RecordTexts *texts, Error *error)
{
    const Schema *schema = encoding->decoding->schema;
    texts->count = 0;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        if (!(cell->field->roles & ROLE_TEXT) || (!cell->size && is_negative(schema, cell->field)))
            continue;
        if (texts->count == MOST_EMBEDDED_TEXTS)
            return error_set(error, "it has more than %d texts", MOST_EMBEDDED_TEXTS);
        size_t at = texts->count++;
        for (; at && texts->cells[at - 1]->field > cell->field; at--)
            texts->cells[at] = texts->cells[at - 1];
        texts->cells[at] = cell;
    }
    if (!texts->count)
        return error_set(error, "it has no text, such as a field %.80s",
                         field_with_role(schema, ROLE_TEXT)->name);
    if (schema->has_default_names && texts->count > 1)
        put_query_first(texts);
    return true;
}

static bool check_pair(const Schema *schema, const RecordTexts *texts, Error *error)
{
    size_t others = 0;
    for (size_t i = 0; i < texts->count; i++) {
        const Field *field = texts->cells[i]->field;
        if (is_negative(schema, field))
            continue;
        if (i && field == texts->cells[i - 1]->field)
            return error_set(error,
                             "field %.80s: it has more than one value; data.explode would make "
                             "a record of each",
                             field->name);
        if (++others > 2)
            return error_set(error,
                             "field %.80s: it is a third text, and only [fields] can make it a "
                             "negative or leave it out",
                             field->name);
    }
    if (others < 2)
        return error_set(error, "it needs a text and its positive, and has only %.80s%s",
                         texts->cells[0]->field->name, texts->count > 1 ? " and negatives" : "");
    return true;
}

static bool read_score(const Encoding *encoding, size_t texts, Error *error)
{
    const Schema *schema = encoding->decoding->schema;
    const Config *config = encoding->decoding->config;
    const Cell *cell = cells_find(encoding, ROLE_LABEL);
    if (!cell && (schema->has_default_names || !schema->labels))
        return true;
    if (!encoding_read_target(encoding, error))
        return false;
    if (texts != 2)
        return error_set(error, "it has a score and %zu texts, and a score is for two", texts);
    float score = encoding_example(encoding)->target;
    if (config->embed.loss != SENTENCE_LOSS_MSE || fabsf(score) <= (float)config->embed.max_score)
        return true;
    return error_set(error, "its score of %g is beyond embed.max_score, which is %g", score,
                     config->embed.max_score);
}

/* Lowers one character at a time, as Hugging Face's Lowercase does. */
static void append_lowered(Bytes *out, Slice text)
{
    for (size_t at = 0; at < text.size;) {
        int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.text + at,
                                                 (utf8proc_ssize_t)(text.size - at), &code);
        if (size < 1) {
            bytes_append(out, text.text + at++, 1);
            continue;
        }
        bytes_append_code_point(out, (uint32_t)utf8proc_tolower(code));
        if (code == CAPITAL_I_WITH_DOT)
            bytes_append_code_point(out, DOT_ABOVE);
        at += (size_t)size;
    }
}

/* The prompt and the text are tokenized as one. The result may lie in `joined`. */
static Slice prepare_text(const EmbedReading *reading, TextUse use, Slice text, Bytes *joined)
{
    Slice parts[] = {{reading->prompts[use], strlen(reading->prompts[use])}, text};
    if (!parts[0].size && (!reading->lowers || !text.size))
        return text;
    joined->size = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (reading->lowers)
            append_lowered(joined, parts[i]);
        else
            bytes_append(joined, parts[i].text, parts[i].size);
    }
    return (Slice){joined->data, joined->size};
}

size_t embed_prompt_tokens(const TextCodec *codec, TextUse use)
{
    Bytes joined = {0};
    Tokens tokens = {0};
    Slice prompt = prepare_text(codec->settings, use, (Slice){"", 0}, &joined);
    if (prompt.size)
        tokenizer_encode(codec->tokenizers[0], prompt, 0, &tokens);
    size_t count = tokens.count;
    tokens_free(&tokens);
    bytes_free(&joined);
    return count;
}

static bool add_texts(const TextCodec *codec, const Encoding *encoding, const RecordTexts *texts,
                      Error *error)
{
    Bytes joined = {0};
    bool fits = true;
    for (size_t i = 0; fits && i < texts->count; i++) {
        Slice text = prepare_text(codec->settings, embed_text_use(i, texts->count),
                                  (Slice){texts->cells[i]->text, texts->cells[i]->size}, &joined);
        fits = text.size < LONGEST_TEXT;
        if (fits)
            encoding_add_text(codec, encoding, (uint8_t)i, text, 0);
    }
    bytes_free(&joined);
    return fits || error_set(error, "it has a text of more than %d bytes", LONGEST_TEXT - 1);
}

static bool encode(const TextCodec *codec, const Encoding *encoding, const Slice first_texts[2],
                   size_t count, Error *error)
{
    (void)first_texts, (void)count;
    RecordTexts texts;
    encoding_example(encoding)->target = NAN;
    if (!find_texts(encoding, &texts, error))
        return false;
    if (!encoding->decoding->labels_optional &&
        (!check_pair(encoding->decoding->schema, &texts, error) ||
         !read_score(encoding, texts.count, error)))
        return false;
    encoding_example(encoding)->label = (int32_t)texts.count;
    note_add_id(encoding);
    return add_texts(codec, encoding, &texts, error);
}

size_t embed_text_end(const Examples *examples, size_t example, size_t text, size_t start)
{
    const TextColumns *columns = &examples->text;
    while (start < columns->offsets[example + 1] && columns->segments[start] == text)
        start++;
    return start;
}

/* Cut.sizes[1] counts what is kept of all texts after the first. */
static void cut_record(const TextCodec *codec, Cut *cut)
{
    cut->specials = windows_specials(codec, false);
    cut->sizes[0] = cut->sizes[1] = 0;
    size_t room = codec->longest - cut->specials, start = cut->records->text.offsets[cut->record];
    for (size_t text = 0; text < (size_t)cut->example.label; text++) {
        size_t size = embed_text_end(cut->records, cut->record, text, start) - start;
        cut->is_truncated |= size > room;
        cut->sizes[text > 0] += MINIMUM(size, room);
        cut->size += MINIMUM(size, room) + cut->specials;
        start += size;
    }
}

static void emit(const TextCodec *codec, const Cut *cut, size_t window, Examples *batch)
{
    (void)window;
    const Tokenizer *tokenizer = codec->tokenizers[0];
    const TextColumns *record = &cut->records->text;
    size_t start = record->offsets[cut->record];
    for (size_t text = 0; text < (size_t)cut->example.label; text++) {
        size_t end = embed_text_end(cut->records, cut->record, text, start);
        size_t kept = MINIMUM(end - start, codec->longest - cut->specials);
        window_add_special(batch, tokenizer->opening, (uint8_t)text);
        if (kept)
            examples_add_tokens(batch,
                                record->tokens + (tokenizer->truncates_left ? end - kept : start),
                                kept, (uint8_t)text);
        window_add_special(batch, tokenizer->closing, (uint8_t)text);
        start = end;
    }
}

const TextRecords EMBED_RECORDS = {encode, cut_record, emit, .has_answer = NULL};
