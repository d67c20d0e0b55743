#include "readers/text/classify.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/text/classify_targets.h"
#include "readers/text/formats.h"
#include "readers/text/windows.h"

#include <math.h>

#define LABEL_NAMES \
    "label,labels,gold_label,target,class,sentiment,is_duplicate,category,Quality,score"
#define SECOND_TEXT_NAMES "text_b,text2,text_pair,sentence2,hypothesis,question2,#2 String"

/* The order of the texts makes GLUE's pairs come out the right way round. */
static const TextFields FIELDS = {
    .usual = {{"text", "text,text_a,text1,sentence1,premise,question1,#1 String,question,sentence,"
                       "review,content,comment," SECOND_TEXT_NAMES},
              {"label", LABEL_NAMES}},
    .roles = ROLE_LABEL,
    .fewest_texts = 1,
    .needed = "a label, and one text or two",
    .takes_target = true,
    .takes_several_labels = true};

/* A model that scores pairs also knows a query and its passage, and takes the query first. */
static const UsualFields SCORED_TEXTS = {
    "text",
    "query,question,text,text_a,text1,sentence1,premise,question1,#1 String,sentence,review,"
    "content,comment,passage,document,answer," SECOND_TEXT_NAMES};

static bool scores_pairs(Objective objective)
{
    return objective == OBJECTIVE_RERANKER || objective == OBJECTIVE_REGRESSION;
}

/* The lines of a model for one class stay as the first release printed them. */
static bool repeats_id(Objective objective)
{
    return objective == OBJECTIVE_MULTI_LABEL || scores_pairs(objective);
}

bool classify_build_schema(Schema *schema, const Config *config, Error *error)
{
    TextFields fields = FIELDS;
    if (repeats_id(config->model.objective))
        fields.usual[2] = (UsualFields){"id", "id"};
    if (scores_pairs(config->model.objective)) {
        fields.usual[0] = SCORED_TEXTS;
        fields.usual[1].names = LABEL_NAMES ",relevance";
    }
    return text_schema_build(schema, config, &fields, error);
}

static bool adapt_schema(const TextCodec *codec, const Config *config, Schema *schema, Error *error)
{
    if (!schema->has_default_names || !repeats_id(codec->objective))
        return true;
    Config stated = *config;
    stated.model.objective = codec->objective;
    schema_free(schema);
    return classify_build_schema(schema, &stated, error);
}

static bool refuse_repeated(const TextCodec *codec, const Field *field, Error *error)
{
    const char *remedy = "";
    if ((field->roles & ROLE_LABEL) && codec->objective == OBJECTIVE_SINGLE_LABEL)
        remedy = ", which needs model.objective = multi_label";
    else if ((field->roles & ROLE_LABEL) && codec->objective == OBJECTIVE_REGRESSION)
        remedy = ", which needs a name for each in model.labels";
    return error_set(error, "field %.80s: it has more than one value%s", field->name, remedy);
}

/* With no [fields], a record may have several cells with default names. Logs which ones are
 * used. */
static bool check_choice(const TextCodec *codec, const Encoding *encoding, Error *error)
{
    const Cell *label = cells_find(encoding, ROLE_LABEL), *text = cells_find(encoding, ROLE_TEXT);
    bool has_default_names = encoding->decoding->schema->has_default_names;
    bool takes_lists = codec->objective == OBJECTIVE_MULTI_LABEL || codec->targets > 1;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        const Cell *first = cell->field->roles & ROLE_LABEL  ? label
                            : cell->field->roles & ROLE_TEXT ? text
                                                             : cell;
        if (cell == first || (first == label && encoding->decoding->labels_optional))
            continue;
        if (cell->field == first->field && first == label && takes_lists)
            continue;
        if (cell->field == first->field)
            return refuse_repeated(codec, cell->field, error);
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
    if (count == 1 && codec->objective == OBJECTIVE_RERANKER)
        log_once("warning: a reranker scores pairs, and a record has one text; put a tab between "
                 "the two, or name them query and passage");
    if (repeats_id(codec->objective))
        note_add_id(encoding);
    if (!check_choice(codec, encoding, error) || !classify_read_labels(codec, encoding, error))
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

/* A label's weight w multiplies the loss of its positive part, as PyTorch's pos_weight does. That
 * equals the plain loss of another target, with another weight. */
static WindowTarget weigh_target(const TextCodec *codec, size_t output, float value)
{
    if (codec->objective == OBJECTIVE_REGRESSION || isnan(value))
        return (WindowTarget){value, 1};
    value = fminf(fmaxf(value, 0), 1) * (1 - codec->smoothing) + codec->smoothing / 2;
    if (!codec->class_weights)
        return (WindowTarget){value, 1};
    float positive = codec->class_weights[output] * value, weight = positive + (1 - value);
    return (WindowTarget){weight > 0 ? positive / weight : 0, weight};
}

/* The values are expanded in the second half of the note, and so need no memory of their own. */
static void emit_targets(const TextCodec *codec, const Cut *cut, Examples *batch)
{
    size_t count = codec->targets;
    float *pairs = (float *)examples_extend_note(batch, count * sizeof(WindowTarget));
    classify_expand_targets(codec, cut->note, cut->example.label, pairs + count);
    for (size_t i = 0; i < count; i++) {
        WindowTarget target = weigh_target(codec, i, pairs[count + i]);
        memcpy(pairs + 2 * i, &target, sizeof target);
    }
}

WindowTarget classify_window_target(const Examples *windows, size_t window, size_t output)
{
    const char *note;
    examples_note(windows, window, &note);
    WindowTarget target;
    memcpy(&target, note + output * sizeof target, sizeof target);
    return target;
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
    if (codec->targets)
        emit_targets(codec, cut, batch);
    else if (codec->class_weights && cut->example.label >= 0)
        batch->contexts[batch->count].weight *= codec->class_weights[cut->example.label];
}

const TextRecords CLASSIFY_RECORDS = {encode, cut_record, emit, .adapt_schema = adapt_schema};
