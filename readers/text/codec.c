#include "readers/text/codec.h"

#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/formats/names.h"
#include "readers/formats/number.h"

#include <stdlib.h>
#include <string.h>

size_t cells_find_texts(const Encoding *encoding, const Cell *found[2])
{
    size_t count = 0;
    found[0] = found[1] = NULL;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        if (!(cell->field->roles & ROLE_TEXT))
            continue;
        count++;
        if (!found[0] || cell->field < found[0]->field) {
            found[1] = found[0];
            found[0] = cell;
        } else if (!found[1] || cell->field < found[1]->field) {
            found[1] = cell;
        }
    }
    return count;
}

size_t cells_texts(const Encoding *encoding, Slice texts[2])
{
    const Cell *found[2];
    size_t count = cells_find_texts(encoding, found);
    for (size_t i = 0; i < 2; i++)
        texts[i] = found[i] ? (Slice){found[i]->text, found[i]->size} : (Slice){"", 0};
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

TextExample *encoding_example(const Encoding *encoding)
{
    Examples *examples = &encoding->block->examples;
    return &examples->text.examples[examples->count];
}

static void free_tokens(void *tokens)
{
    tokens_free(tokens);
    free(tokens);
}

void encoding_add_text(const TextCodec *codec, const Encoding *encoding, uint8_t segment,
                       Slice text, size_t start)
{
    Block *block = encoding->block;
    if (!block->workspace) {
        block->workspace = memory_allocate(1, sizeof(Tokens));
        block->free_workspace = free_tokens;
    }
    Tokens *tokens = block->workspace;
    tokens->count = 0;
    tokenizer_encode(codec->tokenizers[segment > 0], text, start, tokens);
    examples_add_tokens(&block->examples, tokens->items, tokens->count, segment);
}

bool encoding_read_target(const Encoding *encoding, Error *error)
{
    const Decoding *decoding = encoding->decoding;
    const Cell *cell = cells_find(encoding, ROLE_LABEL);
    Slice text = cell ? slice_trim((Slice){cell->text, cell->size}) : (Slice){"", 0};
    float *target = &encoding_example(encoding)->target;
    Decimal decimal = DECIMAL_COMMA_LIKELY;
    if (decoding->config->data.decimal == DECIMAL_MARK_COMMA)
        decimal = DECIMAL_COMMA;
    else if (decoding->config->data.decimal || memchr(text.text, '.', text.size))
        decimal = DECIMAL_POINT;
    if (text.size && number_parse_local(text, decimal, target))
        return true;
    *target = NAN;
    if (decoding->labels_optional)
        return true;
    encoding->blame->field = cell ? cell->field : field_with_role(decoding->schema, ROLE_LABEL);
    encoding->blame->is_unlabelled = label_is_missing(decoding->config, text);
    if (encoding->blame->is_unlabelled)
        return error_set(error, LABEL_MISSING);
    return error_set(error, "field %.80s: \"%.*s\" is not a number", encoding->blame->field->name,
                     (int)MINIMUM(text.size, 40), text.text);
}

bool encoding_refuse_texts(size_t count, const char *wanted, Error *error)
{
    return error_set(error, "it has %zu text%s, and should have %s", count, count == 1 ? "" : "s",
                     wanted);
}

bool encoding_refuse_label(const TextCodec *codec, const Field *field, Slice label, Error *error)
{
    Bytes known = {0};
    for (size_t i = 0; i < codec->labels.count && known.size < 120; i++)
        bytes_print(&known, "%s%s", i ? ", " : "", codec->labels.items[i]);
    error_set(error, "field %.80s: \"%.*s\" is not among the labels: %s", field->name,
              (int)MINIMUM(label.size, 40), label.text, known.data);
    bytes_free(&known);
    return false;
}

/* A NUL within the text becomes a space, so that its offsets hold. */
void note_add(const Encoding *encoding, Slice text)
{
    char *copy = examples_extend_note(&encoding->block->examples, text.size + 1);
    for (size_t i = 0; i < text.size; i++)
        copy[i] = (char)(text.text[i] ? text.text[i] : ' ');
    copy[text.size] = '\0';
}

bool note_take(Slice *note, Slice *text)
{
    if (!note->size)
        return false;
    *text = (Slice){note->text, strlen(note->text)};
    *note = (Slice){note->text + text->size + 1, note->size - text->size - 1};
    return true;
}

void note_add_id(const Encoding *encoding)
{
    const Cell *id = cells_find(encoding, ROLE_ID);
    if (encoding->decoding->is_scored)
        note_add(encoding, id ? slice_trim((Slice){id->text, id->size}) : (Slice){"", 0});
}

void note_begin_line(const Examples *records, size_t record, Bytes *line)
{
    Slice note, id;
    note.size = examples_note(records, record, &note.text);
    bytes_print(line, "{");
    if (!note_take(&note, &id) || !id.size)
        return;
    bytes_print(line, "\"id\": ");
    bytes_append_json(line, id.text, id.size);
    bytes_print(line, ", ");
}

bool text_codec_encode(const Codec *base, const Encoding *encoding, Error *error)
{
    const TextCodec *codec = (const TextCodec *)base;
    Slice texts[2];
    size_t count = cells_texts(encoding, texts);
    if (texts[0].size >= LONGEST_TEXT || texts[1].size >= LONGEST_TEXT)
        return error_set(error, "it has a text of more than %d bytes", LONGEST_TEXT - 1);
    return codec->records->encode(codec, encoding, texts, count, error);
}
