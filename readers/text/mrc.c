#include "readers/text/mrc.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/text/formats.h"
#include "readers/text/windows.h"
#include "readers/tokenizers/unicode.h"

#include <string.h>

/* An answer that is not at its offset is looked for within so many bytes of it. */
enum { REPAIR_DISTANCE = 100 };

static const TextFields FIELDS = {
    .usual = {{"id", "id"},
              {"text", "question,context"},
              {"answer", "answers,answer,answers.text,answer.text,answer_text"},
              {"offset", "answers.answer_start,answer.answer_start,answer_start"}},
    .roles = ROLE_ANSWER | ROLE_OFFSET,
    .fewest_texts = 2,
    .needed = "two texts"};

bool mrc_build_schema(Schema *schema, const Config *config, Error *error)
{
    return text_schema_build(schema, config, &FIELDS, error);
}

static bool write_questions(Slice text, Bytes *lines, size_t *count, Error *error)
{
    json_error_t problem;
    json_t *paragraph = json_loadb(text.text, text.size, JSON_ALLOW_NUL, &problem);
    json_t *context = json_object_get(paragraph, "context"),
           *questions = json_object_get(paragraph, "qas");
    bool is_valid = json_is_string(context) && json_is_array(questions);
    Bytes ending = {0};
    bytes_print(&ending, "\"context\": ");
    bytes_append_json(&ending, json_string_value(context), json_string_length(context));
    bytes_print(&ending, "}\n");
    for (size_t i = 0; is_valid && i < json_array_size(questions); i++) {
        static const char *const KEYS[] = {"id", "question", "answers"};
        bytes_append(lines, "{", 1);
        for (size_t key = 0; key < COUNT_OF(KEYS); key++) {
            const json_t *value = json_object_get(json_array_get(questions, i), KEYS[key]);
            if (!value)
                continue;
            bytes_print(lines, "\"%s\": ", KEYS[key]);
            json_append(lines, value, false);
            lines->data[lines->size - 1] = ',';
        }
        bytes_append(lines, ending.data, ending.size);
        ++*count;
    }
    if (!is_valid)
        error_set(error, "%s", paragraph ? "it needs a context and a list of qas" : problem.text);
    bytes_free(&ending);
    json_decref(paragraph);
    return is_valid;
}

const NestedRecords SQUAD_PARAGRAPHS = {"paragraphs", "qas", "paragraph", write_questions};

/* The byte at which the answer is in the context, or -1. Its offset counts characters. */
static ptrdiff_t locate(const TextCodec *codec, Slice context, Slice answer, const Cell *offset,
                        uint32_t *status)
{
    if (!offset) {
        const char *found = memmem(context.text, context.size, answer.text, answer.size);
        *status = found ? RECORD_WHOLE : RECORD_DROPPED;
        return found ? found - context.text : -1;
    }
    int64_t characters = label_number(label_tidy((Slice){offset->text, offset->size}));
    size_t stated = 0;
    for (int64_t i = 0; i < characters && stated < context.size; i++)
        unicode_take(context, &stated);
    ptrdiff_t max_distance = codec->is_original ? 0 : REPAIR_DISTANCE;
    for (ptrdiff_t away = 0; characters >= 0 && away <= max_distance && answer.size;
         away = away > 0 ? -away : 1 - away) {
        size_t at = stated + (size_t)away;
        if (at < context.size && answer.size <= context.size - at &&
            !memcmp(context.text + at, answer.text, answer.size)) {
            *status = away ? RECORD_REPAIRED : RECORD_WHOLE;
            return (ptrdiff_t)at;
        }
    }
    *status = RECORD_DROPPED;
    return -1;
}

/* Adds the context's tokens, and labels those that overlap the bytes from `start` to `end`.
 * ERNIE-Doc's own reader tokenizes the text before, in and after the answer separately. */
static void add_context(const TextCodec *codec, const Encoding *encoding, Slice context,
                        size_t start, size_t end)
{
    const Examples *examples = &encoding->block->examples;
    const TextColumns *text = &examples->text;
    size_t first = text->offsets[examples->count + 1];
    bool is_split = codec->is_original && end && !encoding->decoding->is_scored;
    if (is_split) {
        encoding_add_text(codec, encoding, 1, (Slice){context.text, start}, 0);
        encoding_add_text(codec, encoding, 1, (Slice){context.text, end}, start);
    }
    encoding_add_text(codec, encoding, 1, context, is_split ? end : 0);

    TextExample *example = encoding_example(encoding);
    example->label = example->label_end = -1;
    for (size_t at = first; at < text->offsets[examples->count + 1]; at++) {
        if (token_end(text->tokens[at]) <= start || token_start(text->tokens[at]) >= end)
            continue;
        example->label_end = (int32_t)(at - first);
        if (example->label < 0)
            example->label = example->label_end;
    }
}

static void add_note(const Encoding *encoding, Slice id, Slice context)
{
    note_add(encoding, id);
    note_add(encoding, context);
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++)
        if (cell->field->roles & ROLE_ANSWER)
            note_add(encoding, (Slice){cell->text, cell->size});
}

static bool encode(const TextCodec *codec, const Encoding *encoding, const Slice texts[2],
                   size_t count, Error *error)
{
    if (count != 2)
        return encoding_refuse_texts(count, "a question and a context", error);
    TextExample *example = encoding_example(encoding);
    const Cell *id = cells_find(encoding, ROLE_ID), *answer = cells_find(encoding, ROLE_ANSWER);
    bool is_answered = answer && answer->size;
    ptrdiff_t start = -1;
    if (is_answered)
        start = locate(codec, texts[1], (Slice){answer->text, answer->size},
                       cells_find(encoding, ROLE_OFFSET), &example->status);
    encoding_add_text(codec, encoding, 0, texts[0], 0);
    add_context(codec, encoding, texts[1], (size_t)MAXIMUM(start, 0),
                start < 0 ? 0 : (size_t)start + answer->size);

    Slice name = id ? (Slice){id->text, id->size} : (Slice){"", 0};
    if (encoding->decoding->is_scored) {
        example->status = RECORD_WHOLE;
        add_note(encoding, name, texts[1]);
        return true;
    }
    if (is_answered && example->label < 0)
        example->status = RECORD_DROPPED;
    if (!name.size)
        name = texts[0];
    if (example->status != RECORD_WHOLE)
        log_once("warning: question %.*s: its answer is not at its offset, %s",
                 (int)MINIMUM(name.size, 200), name.text,
                 example->status == RECORD_DROPPED ? "so it is not trained"
                                                   : "but was found close by");
    return true;
}

static void cut_record(const TextCodec *codec, Cut *cut)
{
    cut->specials = windows_specials(codec, true);
    cut_sliding(codec, cut, 1);
}

static bool has_answer(const Cut *cut, size_t window)
{
    int64_t first = (int64_t)(window * cut->step);
    return cut->example.label >= first &&
           cut->example.label_end < first + (int64_t)cut_span(cut, window);
}

/* ERNIE-Doc's own reader pads every window to the full length. */
static void emit(const TextCodec *codec, const Cut *cut, size_t window, Examples *batch)
{
    const Tokenizer *tokenizer = codec->tokenizers[0];
    TextColumns *text = &batch->text;
    TextExample *example = &text->examples[batch->count];
    window_add_special(batch, tokenizer->opening, 0);
    size_t context = window_add_texts(codec, cut, window, batch), skipped = window * cut->step;
    for (size_t i = 0; i < cut_span(cut, window); i++)
        text->marks[context + i] = cut_owner(cut, skipped + i) == window ? MARK_OWN : MARK_CONTEXT;

    int32_t shift = (int32_t)(context - text->offsets[batch->count]) - (int32_t)skipped;
    example->label = has_answer(cut, window) ? cut->example.label + shift : 0;
    example->label_end = has_answer(cut, window) ? cut->example.label_end + shift : 0;

    size_t size = text->offsets[batch->count + 1] - text->offsets[batch->count];
    example->padding = codec->is_original ? (uint32_t)(codec->longest - size) : 0;
    for (size_t i = 0; i < example->padding; i++)
        window_add_special(batch, tokenizer->padding, 0);
}

const TextRecords MRC_RECORDS = {encode, cut_record, emit, .has_answer = has_answer};
