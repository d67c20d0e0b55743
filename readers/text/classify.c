#include "readers/text/classify.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/formats/names.h"
#include "readers/text/formats.h"
#include "readers/text/windows.h"

/* The order of the texts makes GLUE's pairs come out the right way round. */
static const TextFields FIELDS = {
    .usual = {{"text", "text,text_a,text1,sentence1,premise,question1,#1 String,question,sentence,"
                       "review,content,comment,text_b,text2,text_pair,sentence2,hypothesis,"
                       "question2,#2 String"},
              {"label", "label,labels,gold_label,target,class,sentiment,is_duplicate,category,"
                        "Quality"}},
    .roles = ROLE_LABEL,
    .fewest_texts = 1,
    .needed = "a label, and one text or two"};

bool classify_build_schema(Schema *schema, const Config *config, Error *error)
{
    return text_schema_build(schema, config, &FIELDS, error);
}

static bool read_label(const TextCodec *codec, const Encoding *encoding, Error *error)
{
    const Cell *cell = cells_find(encoding, ROLE_LABEL);
    Slice text = cell ? label_tidy((Slice){cell->text, cell->size}) : (Slice){"", 0};
    int64_t label = label_find(&codec->labels, text);
    encoding_example(encoding)->label = (int32_t)label;
    if (label >= 0 || encoding->decoding->labels_optional)
        return true;
    encoding->blame->field =
        cell ? cell->field : field_with_role(encoding->decoding->schema, ROLE_LABEL);
    encoding->blame->is_unlabelled = label_is_missing(encoding->decoding->config, text);
    if (encoding->blame->is_unlabelled)
        return error_set(error, LABEL_MISSING);
    return encoding_refuse_label(codec, cell->field, text, error);
}

/* With no [fields], a record may have several cells with default names. Logs which ones are
 * used. */
static bool check_choice(const Encoding *encoding, Error *error)
{
    const Cell *label = cells_find(encoding, ROLE_LABEL), *text = cells_find(encoding, ROLE_TEXT);
    bool has_default_names = encoding->decoding->schema->has_default_names;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        const Cell *first = cell->field->roles & ROLE_LABEL  ? label
                            : cell->field->roles & ROLE_TEXT ? text
                                                             : cell;
        if (cell == first || (first == label && encoding->decoding->labels_optional))
            continue;
        if (cell->field == first->field)
            return error_set(error, "field %.80s: it has more than one value", cell->field->name);
        if (has_default_names && first == label)
            log_once("warning: the label is %s, and not %s; [fields] can say otherwise",
                     first->field->name, cell->field->name);
        else if (has_default_names)
            log_once("the texts are pairs of %s and %s", first->field->name, cell->field->name);
    }
    return true;
}

static bool encode(const TextCodec *codec, const Encoding *encoding, const Slice texts[2],
                   size_t count, Error *error)
{
    const Schema *schema = encoding->decoding->schema;
    size_t wanted = schema->has_default_names ? 1 : schema->texts;
    if (count < wanted || count > 2)
        return encoding_refuse_texts(count, wanted == 2 ? "two" : "one or two", error);
    if (!check_choice(encoding, error) || !read_label(codec, encoding, error))
        return false;
    if (texts[1].size && codec->tokenizers[0]->has_no_pairs)
        return error_set(error, "it has two texts, and " NO_PAIRS_MESSAGE);
    encoding_add_text(codec, encoding, 0, texts[0], 0);
    encoding_add_text(codec, encoding, 1, texts[1], 0);
    return true;
}

/* Truncates as Hugging Face's tokenizers do: the shorter text keeps at most half of the room. */
static void truncate_pair(Cut *cut, size_t room)
{
    size_t *shorter = &cut->sizes[cut->sizes[0] > cut->sizes[1]],
           *longer = &cut->sizes[cut->sizes[0] <= cut->sizes[1]];
    if (!(cut->is_truncated = *shorter + *longer > room))
        return;
    *shorter = MINIMUM(*shorter, room / 2);
    *longer = room - *shorter;
}

/* A model with a memory reads all of a long text, window by window. */
static void cut_record(const TextCodec *codec, Cut *cut)
{
    cut->specials = windows_specials(codec, cut->sizes[1] > 0);
    if (codec->memory) {
        cut_sliding(codec, cut, 0);
        return;
    }
    const size_t whole[] = {cut->sizes[0], cut->sizes[1]};
    truncate_pair(cut, codec->longest - cut->specials);
    for (size_t i = 0; cut->is_truncated && codec->tokenizers[0]->truncates_left && i < 2; i++)
        cut->tokens[i] += whole[i] - cut->sizes[i];
    cut->size = cut->sizes[0] + cut->sizes[1] + cut->specials;
}

/* The class is read from the opening token. A model with a memory has that token last. */
static void emit(const TextCodec *codec, const Cut *cut, size_t window, Examples *batch)
{
    uint32_t opening = codec->tokenizers[0]->opening;
    if (!codec->memory)
        window_add_special(batch, opening, 0);
    window_add_texts(codec, cut, window, batch);
    if (codec->memory)
        window_add_special(batch, opening, 0);
}

const TextRecords CLASSIFY_RECORDS = {encode, cut_record, emit, NULL};
