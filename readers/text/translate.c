#include "readers/text/translate.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "readers/formats/text_layout.h"
#include "readers/text/formats.h"
#include "readers/text/translate_tensors.h"
#include "readers/text/windows.h"

#include <string.h>

static const TextFields FIELDS = {
    .usual = {{"text", "source,target"}}, .fewest_texts = 2, .needed = "two texts"};

bool translate_build_schema(Schema *schema, const Config *config, Error *error)
{
    return text_schema_build(schema, config, &FIELDS, error);
}

/* Parallel text: each line is a source, a tab and its target. */
static const Format format_parallel;

static void put_pair(const LineDecoder *decoder, Slice line, Row *row)
{
    const Field *source = field_with_role(decoder->base.decoding->schema, ROLE_TEXT);
    const Field *target = source + 1;
    while (!(target->roles & ROLE_TEXT))
        target++;
    bool has_tab = memchr(line.text, '\t', line.size);
    row_put_any(row, source, slice_trim(slice_take(&line, '\t')));
    if (has_tab)
        row_put_any(row, target, slice_trim(slice_take(&line, '\t')));
    if (slice_trim(line).size)
        row_put_any(row, target, line);
}

static Decoder *open_parallel(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (decoding->labels_optional || sample->framed || memchr(sample->bytes, '\t', sample->size)) {
        LineDecoder *decoder = lines_open(sizeof *decoder, &format_parallel, decoding, NULL);
        decoder->put_text = put_pair;
        return &decoder->base;
    }
    error_set(error, "%s has no tab between a text and its translation", sample->name);
    error_hint(
        error,
        "If the translations are in a file of their own, name it in data.train_target, "
        "data.dev_target or data.test_target. For a table, `pipeline init` writes [fields].");
    return NULL;
}

static const Format format_parallel = {
    "parallel", NULL, open_parallel, lines_boundary, lines_decode_texts, lines_close, NULL};

/* Parallel text has no header and no [fields]. A file with either is a table. */
static Fit fit_parallel(const Decoding *decoding, const Sample *sample)
{
    if (!decoding->schema->has_default_names || text_fit_json(decoding, sample))
        return FIT_NO;
    Layout layout;
    Decoding quiet = *decoding;
    quiet.is_quiet = true;
    text_layout_detect(&quiet, sample, separator_parse(decoding->config->data.separator), &layout,
                       &(Error){0});
    bool is_table =
        layout.listed == 2 || (layout.listed && layout.width > 1 && decoding->labels_optional);
    layout_free(&layout);
    return is_table ? FIT_NO : FIT_LIKELY;
}

static const Format *evident_format(const Decoding *decoding, const Sample *sample)
{
    if (format_tensors.fit(decoding, sample))
        return &format_pair_tensors;
    return text_evident_format(decoding, sample);
}

static const FormatOption OPTIONS[] = {TEXT_FORMAT_OPTIONS,
                                       {"parallel", &format_parallel, fit_parallel}};
const FormatList TRANSLATE_FORMATS = {OPTIONS, COUNT_OF(OPTIONS), evident_format,
                                      .scores_first_text = true};

static bool encode(const TextCodec *codec, const Encoding *encoding, const Slice texts[2],
                   size_t count, Error *error)
{
    const Decoding *decoding = encoding->decoding;
    if (count < 2 && decoding->is_scored && !decoding->labels_optional)
        return error_set(error, "it has no translation to compare with");
    const Cell *first = cells_find(encoding, ROLE_TEXT);
    const Field *source = field_with_role(decoding->schema, ROLE_TEXT);
    if (decoding->is_scored && (!first || first->field != source))
        return error_set(error, "it has no %.80s to translate", source->name);
    encoding_add_text(codec, encoding, 0, texts[0], 0);
    encoding_add_text(codec, encoding, 1, texts[1], 0);
    if (count > 2 && !decoding->is_scored)
        log_once(
            "warning: pairs that have a third field are dropped; data.pipe_command = cut -f1,2 "
            "would keep them");
    if (count != 2)
        encoding_example(encoding)->status = RECORD_DROPPED;
    if (count > 1 && decoding->is_scored)
        note_add(encoding, texts[1]);
    return true;
}

/* The source has an opening and a closing token. The decoder reads only the target's opening one.
 */
static void cut_record(const TextCodec *codec, Cut *cut)
{
    cut->size = MAXIMUM(cut->sizes[0] + 2, cut->sizes[1] + 1);
    cut->is_truncated = cut->size > codec->longest;
    cut->is_dropped |= cut->is_truncated || !cut->sizes[0] || !cut->sizes[1];
}

static void emit(const TextCodec *codec, const Cut *cut, size_t window, Examples *batch)
{
    (void)window;
    for (uint8_t side = 0; side < 2; side++) {
        window_add_special(batch, codec->tokenizers[0]->opening, side);
        examples_add_tokens(batch, cut->tokens[side], cut->sizes[side], side);
        window_add_special(batch, codec->tokenizers[0]->closing, side);
    }
}

const TextRecords TRANSLATE_RECORDS = {encode, cut_record, emit, .has_answer = NULL};
