#include "readers/text/fasttext.h"

#include "readers/formats/lines.h"

static const char PREFIX[] = "__label__";
enum { PREFIX_SIZE = sizeof PREFIX - 1 };

static bool is_label(Slice word)
{
    return word.size > PREFIX_SIZE && !memcmp(word.text, PREFIX, PREFIX_SIZE);
}

static void put_line(const LineDecoder *decoder, Slice line, Row *row)
{
    Bytes *text = &row->block->scratch[SCRATCH_TEXT];
    text->size = 0;
    bytes_append(text, "", 0);
    for (Slice word; (word = slice_next_token(&line)).size;) {
        if (!is_label(word)) {
            bytes_append(text, " ", text->size > 0);
            bytes_append(text, word.text, word.size);
        } else if (decoder->label) {
            row_put_any(row, decoder->label,
                        slice_between(word.text + PREFIX_SIZE, slice_end(word)));
        }
    }
    row_put_any(row, field_with_role(row->schema, ROLE_TEXT), (Slice){text->data, text->size});
}

static Decoder *open_fasttext(const Decoding *decoding, const Sample *sample, Error *error)
{
    (void)sample, (void)error;
    LineDecoder *decoder = lines_open(sizeof *decoder, &format_fasttext, decoding, NULL);
    decoder->put_text = put_line;
    strings_add(&decoder->base.layout.texts, field_with_role(decoding->schema, ROLE_TEXT)->name);
    return &decoder->base;
}

/* A label that a tab or a comma sets apart is a cell of a table. */
static bool is_labelled(Slice line)
{
    const char *space = memrchr(line.text, ' ', line.size);
    if (!space || memchr(line.text, '\t', line.size))
        return false;
    Slice last = slice_between(space + 1, slice_end(line)), first = slice_next_token(&line);
    return (is_label(first) && !memchr(first.text, ',', first.size)) ||
           (is_label(last) && space[-1] != ',');
}

Fit fasttext_fit(const Decoding *decoding, const Sample *sample)
{
    return decoding->schema->labels && lines_mostly(sample, is_labelled) ? FIT_LIKELY : FIT_NO;
}

const Format format_fasttext = {"fasttext",         fasttext_fit, open_fasttext, lines_boundary,
                                lines_decode_texts, lines_close,  NULL};
