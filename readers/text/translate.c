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

/* A blank line that is to be translated is a record, so that the output stays in step. */
static void decode_parallel(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const Field *field = field_with_role(base->decoding->schema, ROLE_TEXT);
    Row row;
    row_init(&row, base->decoding, block);
    for (Slice rest = {bytes, size}, line; rest.size;) {
        Place start = place_at(block, rest.text);
        line = slice_take(&rest, '\n');
        size_t mark = bom_size(line.text, line.size);
        line = (Slice){line.text + mark, line.size - mark};
        block->lines++;
        Slice trimmed = slice_trim(line);
        if (!trimmed.size && !base->decoding->labels_optional)
            continue;
        bool has_tab = memchr(line.text, '\t', line.size);
        row_begin(&row, 0);
        row_put_any(&row, field, slice_trim(slice_take(&line, '\t')));
        if (has_tab)
            row_put_any(&row, field, slice_trim(slice_take(&line, '\t')));
        if (slice_trim(line).size)
            row_put_any(&row, field, line);
        row_finish(&row, start, place_at(block, rest.text));
    }
}

static Decoder *open_parallel(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (decoding->labels_optional || sample->framed || memchr(sample->bytes, '\t', sample->size))
        return lines_open(sizeof(LineDecoder), &format_parallel, decoding, NULL);
    error_set(error, "%s has no tab between a text and its translation", sample->name);
    error_hint(error,
               "If the translations are in a file of their own, name it in data.train_target, "
               "data.dev_target or data.test_target.");
    return NULL;
}

static const Format format_parallel = {"parallel",      NULL,        open_parallel, lines_boundary,
                                       decode_parallel, lines_close, NULL};

/* Parallel text has no header and no [fields]. A file with either is a table. */
static Fit fit_parallel(const Decoding *decoding, const Sample *sample)
{
    if (!decoding->schema->has_default_names || text_fit_json(decoding, sample))
        return FIT_NO;
    Layout layout = text_layout_detect(decoding, sample, false);
    strings_free(&layout.header);
    return layout.listed == 2 ? FIT_NO : FIT_LIKELY;
}

static const Format *evident_format(const Decoding *decoding, const Sample *sample)
{
    if (format_tensors.fit(decoding, sample))
        return &format_pair_tensors;
    return text_evident_format(decoding, sample);
}

static const FormatOption OPTIONS[] = {TEXT_FORMAT_OPTIONS,
                                       {"parallel", &format_parallel, fit_parallel}};
const FormatList TRANSLATE_FORMATS = {OPTIONS, COUNT_OF(OPTIONS), evident_format, false};

static bool encode(const TextCodec *codec, const Encoding *encoding, const Slice texts[2],
                   size_t count, Error *error)
{
    const Decoding *decoding = encoding->decoding;
    if (count < 2 && decoding->is_scored && !decoding->labels_optional)
        return error_set(error, "it has no translation to compare with");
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

const TextRecords TRANSLATE_RECORDS = {encode, cut_record, emit, NULL};
