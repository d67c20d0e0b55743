#include "readers/text/codec.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <math.h>
#include <stdlib.h>

/* An answer that is not at its offset is sought within so many bytes of it. */
enum { REPAIR_REACH = 100 };

Slice label_tidy(Slice text)
{
    text = slice_trim(text);
    size_t end = text.size, start = end && *text.text == '-';
    while (end && text.text[end - 1] == '0')
        end--;
    while (start < text.size && is_digit(text.text[start]))
        start++;
    return start && start + 1 == end && text.text[start] == '.' ? (Slice){text.text, start} : text;
}

static int64_t whole_number(Slice text)
{
    int64_t number = 0;
    for (size_t i = 0; i < text.size; i++)
        number =
            is_digit(text.text[i]) && i < 12 && number >= 0 ? 10 * number + text.text[i] - '0' : -1;
    return text.size ? number : -1;
}

int64_t label_find(const Strings *labels, Slice text)
{
    int64_t alike = -1, number = whole_number(text = label_tidy(text));
    for (size_t i = 0; i < labels->count; i++) {
        const char *name = labels->items[i];
        if (strlen(name) == text.size && !memcmp(name, text.text, text.size))
            return (int64_t)i;
        alike = slice_is(text, name) ? (int64_t)i : alike;
        number = is_digit(*name) ? -1 : number;
    }
    return alike >= 0 ? alike : number < (int64_t)labels->count ? number : -1;
}

size_t cells_texts(const Encoding *encoding, Slice texts[2])
{
    const Cell *first = NULL, *second = NULL;
    size_t count = 0;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        if (!(cell->field->roles & ROLE_TEXT))
            continue;
        count++;
        if (!first || cell->field < first->field)
            second = first, first = cell;
        else if (!second || cell->field < second->field)
            second = cell;
    }
    texts[0] = first ? (Slice){first->text, first->size} : (Slice){"", 0};
    texts[1] = second ? (Slice){second->text, second->size} : (Slice){"", 0};
    return count;
}

const Cell *cells_find(const Encoding *encoding, Role role)
{
    const Cell *found = NULL;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++)
        if ((cell->field->roles & role) && (!found || cell->field < found->field))
            found = cell;
    return found;
}

bool note_take(Slice *note, Slice *text)
{
    if (!note->size)
        return false;
    *text = (Slice){note->text, strlen(note->text)};
    *note = (Slice){note->text + text->size + 1, note->size - text->size - 1};
    return true;
}

/* A NUL within the text becomes a space, so that its offsets hold. */
static void add_to_note(const Encoding *encoding, Slice text)
{
    char *copy = examples_extend_note(&encoding->block->examples, text.size + 1);
    for (size_t i = 0; i < text.size; i++)
        copy[i] = (char)(text.text[i] ? text.text[i] : ' ');
    copy[text.size] = '\0';
}

static void free_tokens(void *tokens)
{
    tokens_free(tokens);
    free(tokens);
}

/* Appends to the record those of the text from byte `start`, and returns how many they are. */
static size_t add_tokens(const TextCodec *codec, const Encoding *encoding, uint16_t side,
                         Slice text, size_t start)
{
    Block *block = encoding->block;
    if (!block->workspace) {
        block->workspace = memory_allocate(1, sizeof(Tokens));
        block->free_workspace = free_tokens;
    }
    Tokens *tokens = block->workspace;
    Examples *examples = &block->examples;
    tokens->count = 0;
    tokenizer_encode(codec->tokenizers[side], text, start, tokens);
    size_t at = examples->offsets[examples->count + 1];
    examples_reserve(examples, 1, at - examples->offsets[examples->count] + tokens->count);
    for (size_t i = 0; i < tokens->count; i++, at++) {
        examples->keys[at] = tokens->items[i];
        examples->fields[at] = side;
        examples->values[at] = MARK_OTHER;
    }
    examples->offsets[examples->count + 1] = (uint32_t)at;
    return tokens->count;
}

static bool read_label(const TextCodec *codec, const Encoding *encoding, float *numbers,
                       Error *error)
{
    const Cell *cell = cells_find(encoding, ROLE_LABEL);
    Slice text = cell ? label_tidy((Slice){cell->text, cell->size}) : (Slice){"", 0};
    int64_t label = label_find(&codec->labels, text);
    numbers[NUMBER_LABEL] = label < 0 ? NAN : (float)label;
    if (label >= 0 || encoding->decoding->labels_optional)
        return true;
    if (!text.size)
        return error_set(error, "the label is missing");
    Bytes known = {0};
    for (size_t i = 0; i < codec->labels.count && known.size < 120; i++)
        bytes_print(&known, "%s%s", i ? ", " : "", codec->labels.items[i]);
    error_set(error, "field %.80s: \"%.*s\" is not among the labels: %s", cell->field->name,
              (int)MINIMUM(text.size, 40), text.text, known.data);
    bytes_free(&known);
    return false;
}

/* The byte at which the answer is in the context, or -1. Its offset counts characters. */
static ptrdiff_t locate(const TextCodec *codec, Slice context, Slice answer, const Cell *offset,
                        float *fate)
{
    if (!offset) {
        const char *found = memmem(context.text, context.size, answer.text, answer.size);
        *fate = found ? FATE_WHOLE : FATE_DROPPED;
        return found ? found - context.text : -1;
    }
    int64_t characters = whole_number(label_tidy((Slice){offset->text, offset->size}));
    size_t stated = 0;
    for (int64_t i = 0; i < characters && stated < context.size; i++)
        unicode_take(context, &stated);
    ptrdiff_t reach = codec->is_original ? 0 : REPAIR_REACH;
    for (ptrdiff_t away = 0; characters >= 0 && away <= reach && answer.size;
         away = away > 0 ? -away : 1 - away) {
        size_t at = stated + (size_t)away;
        if (at < context.size && answer.size <= context.size - at &&
            !memcmp(context.text + at, answer.text, answer.size))
            return *fate = away ? FATE_REPAIRED : FATE_WHOLE, (ptrdiff_t)at;
    }
    return *fate = FATE_DROPPED, -1;
}

/* The original tokenizes what is before, in and after the answer apart. */
static void add_context(const TextCodec *codec, const Encoding *encoding, Slice context,
                        size_t start, size_t end, float *numbers)
{
    const Examples *examples = &encoding->block->examples;
    size_t first = examples->offsets[examples->count + 1];
    bool is_apart = codec->is_original && end && !encoding->decoding->is_scored;
    if (is_apart) {
        add_tokens(codec, encoding, 1, (Slice){context.text, start}, 0);
        add_tokens(codec, encoding, 1, (Slice){context.text, end}, start);
    }
    add_tokens(codec, encoding, 1, context, is_apart ? end : 0);
    numbers[NUMBER_LABEL] = numbers[NUMBER_LABEL_END] = -1;
    for (size_t at = first; at < examples->offsets[examples->count + 1]; at++)
        if (token_end(examples->keys[at]) > start && token_start(examples->keys[at]) < end) {
            numbers[NUMBER_LABEL_END] = (float)(at - first);
            numbers[NUMBER_LABEL] =
                numbers[NUMBER_LABEL] < 0 ? numbers[NUMBER_LABEL_END] : numbers[NUMBER_LABEL];
        }
}

static void add_question(const TextCodec *codec, const Encoding *encoding, const Slice texts[2],
                         float *numbers)
{
    const Cell *id = cells_find(encoding, ROLE_ID), *answer = cells_find(encoding, ROLE_ANSWER);
    Slice name = id ? (Slice){id->text, id->size} : (Slice){"", 0};
    bool is_scored = encoding->decoding->is_scored, has_answer = answer && answer->size;
    ptrdiff_t start = has_answer ? locate(codec, texts[1], (Slice){answer->text, answer->size},
                                          cells_find(encoding, ROLE_OFFSET), &numbers[NUMBER_FATE])
                                 : -1;
    add_tokens(codec, encoding, 0, texts[0], 0);
    add_context(codec, encoding, texts[1], (size_t)MAXIMUM(start, 0),
                start < 0 ? 0 : (size_t)start + answer->size, numbers);
    if (has_answer && numbers[NUMBER_LABEL] < 0)
        numbers[NUMBER_FATE] = FATE_DROPPED;
    if (is_scored)
        numbers[NUMBER_FATE] = FATE_WHOLE;
    name = name.size || is_scored ? name : texts[0];
    if (numbers[NUMBER_FATE] != FATE_WHOLE)
        log_once("warning: question %.*s: its answer is not at its offset, %s",
                 (int)MINIMUM(name.size, 200), name.text,
                 numbers[NUMBER_FATE] == FATE_DROPPED ? "so it is not trained"
                                                      : "but was found close by");
    if (!is_scored)
        return;
    add_to_note(encoding, name);
    add_to_note(encoding, texts[1]);
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++)
        if (cell->field->roles & ROLE_ANSWER)
            add_to_note(encoding, (Slice){cell->text, cell->size});
}

/* With no [fields], a record may have more cells with usual names than the user had in mind. */
static bool check_choice(const Encoding *encoding, Error *error)
{
    const Cell *label = cells_find(encoding, ROLE_LABEL), *text = cells_find(encoding, ROLE_TEXT);
    bool is_usual = encoding->decoding->schema->is_usual;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        const Cell *first = cell->field->roles & ROLE_LABEL  ? label
                            : cell->field->roles & ROLE_TEXT ? text
                                                             : cell;
        if (cell == first || (first == label && encoding->decoding->labels_optional))
            continue;
        if (cell->field == first->field)
            return error_set(error, "field %.80s: it has more than one value", cell->field->name);
        if (is_usual && first == label)
            log_once("warning: the label is %s, and not %s; [fields] can say otherwise",
                     first->field->name, cell->field->name);
        else if (is_usual)
            log_once("the texts are pairs of %s and %s", first->field->name, cell->field->name);
    }
    return true;
}

static bool check_texts(const TextCodec *codec, const Encoding *encoding, const Slice texts[2],
                        size_t count, Error *error)
{
    const Schema *schema = encoding->decoding->schema;
    size_t wanted = codec->kind == TEXT_MRC ? 2 : schema->is_usual ? 1 : schema->texts;
    if (texts[0].size >= LONGEST_TEXT || texts[1].size >= LONGEST_TEXT)
        return error_set(error, "it has a text of more than %d bytes", LONGEST_TEXT - 1);
    if (codec->kind == TEXT_TRANSLATE)
        return count > 1 || !encoding->decoding->is_scored || encoding->decoding->labels_optional ||
               error_set(error, "it has no translation to compare with");
    return (count >= wanted && count <= 2) ||
           error_set(error, "it has %zu text%s, and should have %s", count, count == 1 ? "" : "s",
                     codec->kind == TEXT_MRC ? "a question and a context"
                     : wanted == 2           ? "two"
                                             : "one or two");
}

static bool encode(const Codec *base, const Encoding *encoding, Error *error)
{
    const TextCodec *codec = (const TextCodec *)base;
    Examples *examples = &encoding->block->examples;
    float numbers[TEXT_NUMBERS] = {0};
    Slice texts[2];
    size_t count = cells_texts(encoding, texts);
    if (!check_texts(codec, encoding, texts, count, error) ||
        (codec->kind == TEXT_CLASSIFY &&
         (!check_choice(encoding, error) || !read_label(codec, encoding, numbers, error))))
        return false;
    if (codec->kind == TEXT_MRC) {
        add_question(codec, encoding, texts, numbers);
    } else {
        add_tokens(codec, encoding, 0, texts[0], 0);
        add_tokens(codec, encoding, 1, texts[1], 0);
    }
    if (codec->kind == TEXT_TRANSLATE && count > 2 && !encoding->decoding->is_scored)
        log_once(
            "warning: pairs that have a third field are dropped; data.pipe_command = cut -f1,2 "
            "would keep them");
    if (codec->kind == TEXT_TRANSLATE && count != 2)
        numbers[NUMBER_FATE] = FATE_DROPPED;
    if (codec->kind == TEXT_TRANSLATE && count > 1 && encoding->decoding->is_scored)
        add_to_note(encoding, texts[1]);
    memcpy(examples->numbers + examples->count * TEXT_NUMBERS, numbers, sizeof numbers);
    return true;
}

void text_codec_finish(TextCodec *codec)
{
    const uint64_t shaping[] = {codec->longest,
                                codec->stride,
                                codec->longest_question,
                                codec->lanes,
                                codec->repeats,
                                codec->groups_by_length,
                                (uint64_t)(codec->answerless_share * 1e9)};
    codec->codec = (Codec){encode,
                           windows_arrange,
                           windows_emit,
                           XXH3_64bits(shaping, sizeof shaping),
                           &codec->labels,
                           {(uint32_t)codec->tokenizers[0]->spellings.count,
                            (uint32_t)codec->tokenizers[1]->spellings.count}};
}
