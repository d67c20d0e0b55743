#include "tools/cli/texts.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/lines.h"
#include "readers/text/formats.h"
#include "trainer/tasks/browse.h"
#include "trainer/model/text/text.h"
#include "trainer/tasks/text/model_init.h"

#include <stdlib.h>

typedef struct Walk {
    Config config; /* a shallow copy */
    json_t *files;
    Schema schema;
    ModelConfig shape;
    TextCodec codec;
    _Atomic uint64_t counts[TEXT_COUNTS];
    uint64_t left, steps;
    Bytes text;
    RecordWriter *write;
    void *context;
} Walk;

/* Reads one epoch in order, cut as for training. */
static bool walk_windows(Walk *walk, uint64_t most, bool (*each)(void *, const Batch *, Error *),
                         Error *error)
{
    Config *config = &walk->config;
    config->train.epochs = 1;
    config->train.shuffle = false;
    walk->codec.counts = walk->counts;
    Browsing browsing = {.decoding = {config, &walk->schema, .codec = &walk->codec.codec},
                         .names = &config->data.train,
                         .most = most,
                         .as_training = true,
                         .each = each,
                         .context = walk};
    bool walked = model_check_type(config, error) &&
                  text_schema_build(&walk->schema, config, error) &&
                  (walk->files = model_init_files(config, error)) &&
                  text_codec_open(&walk->codec, &walk->shape, walk->files, config, error) &&
                  browse(&browsing, error);
    strings_free(&browsing.columns);
    return walked;
}

static void walk_free(Walk *walk)
{
    text_codec_close(&walk->codec);
    schema_free(&walk->schema);
    json_decref(walk->files);
    bytes_free(&walk->text);
}

static json_t *describe_window(const Walk *walk, const Examples *windows, size_t row)
{
    const TextCodec *codec = &walk->codec;
    const float *numbers = windows->numbers + row * TEXT_NUMBERS;
    json_t *tokens = json_array(), *ids = json_array(), *segments = json_array();
    for (size_t at = windows->offsets[row]; at < windows->offsets[row + 1]; at++) {
        uint32_t id = token_id(windows->keys[at]);
        json_array_append_new(
            tokens, json_text(codec->tokenizers[windows->fields[at]]->spellings.items[id]));
        json_array_append_new(ids, json_count(id));
        json_array_append_new(segments, json_count(windows->fields[at]));
    }
    json_t *window = json_pack("{so so so so}", "step", json_count(walk->steps), "tokens", tokens,
                               "ids", ids, "segments", segments);
    if (codec->kind == TEXT_CLASSIFY)
        json_object_set_new(window, "label",
                            json_text(codec->labels.items[(size_t)numbers[NUMBER_LABEL]]));
    if (codec->kind == TEXT_MRC)
        json_object_update_new(window, json_pack("{si si}", "start", (int)numbers[NUMBER_LABEL],
                                                 "end", (int)numbers[NUMBER_LABEL_END]));
    if (codec->memory)
        json_object_set_new(window, "lane", json_count(windows->contexts[row].group));
    if (windows->contexts[row].weight != 1)
        json_object_set_new(window, "weight", json_measure(windows->contexts[row].weight));
    return window;
}

static bool print_windows(void *context, const Batch *batch, Error *error)
{
    Walk *walk = context;
    walk->steps += batch->examples.count > 0;
    for (size_t row = 0; row < batch->examples.count && walk->left; row++, walk->left--)
        if (!command_print_json(describe_window(walk, &batch->examples, row), error))
            return false;
    return true;
}

bool texts_inspect(const Config *config, uint64_t count, Error *error)
{
    Walk walk = {*config, .left = count};
    bool done = walk_windows(&walk, count ? count : UINT64_MAX, print_windows, error);
    if (done && !count) {
        json_t *counts = json_pack("{so so}", "examples", json_count(walk.counts[COUNT_RECORDS]),
                                   "steps", json_count(walk.steps));
        json_object_update_new(counts, windows_describe_counts(&walk.codec));
        done = command_print_json(counts, error);
    }
    walk_free(&walk);
    return done;
}

/* Paddle pads with the id after the dictionary's last. */
static bool write_tensors(void *context, const Batch *batch, Error *error)
{
    Walk *walk = context;
    const ModelConfig *shape = &walk->shape;
    if (!batch->examples.count)
        return true;
    walk->text.size = 0;
    pair_tensors_encode(&walk->text, &batch->examples, shape->heads,
                        (uint32_t)(MAXIMUM(shape->words[0], shape->words[1]) - shape->is_original));
    return walk->write(walk->context, &walk->text, batch->examples.count, error);
}

static bool write_dictionaries(const Walk *walk, const char *path, Error *error)
{
    char *folder = string_format("%s.tokenizer", path);
    json_object_del(walk->files, "config.json");
    bool written = folder_create(folder, error) && hf_files_write(walk->files, folder, error);
    if (written)
        log_info("to train on it, set model.tokenizer = %s", folder);
    free(folder);
    return written;
}

/* A record's note becomes its JSON. Of a field's several values the first is kept, as in
 * training. */
static bool spell_record(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)codec, (void)error;
    Bytes line = {0};
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        const Cell *first = encoding->cells;
        while (first->field != cell->field)
            first++;
        if (first != cell)
            continue;
        bytes_print(&line, line.size ? ", " : "{");
        bytes_append_json(&line, cell->field->name, strlen(cell->field->name));
        bytes_print(&line, ": ");
        bytes_append_json(&line, cell->text, cell->size);
    }
    if (line.size)
        memcpy(examples_extend_note(&encoding->block->examples, line.size), line.data, line.size);
    bytes_free(&line);
    return encoding->count || error_set(error, "it has no text");
}

static bool write_lines(void *context, const Batch *batch, Error *error)
{
    Walk *walk = context;
    const Field *weight = field_with_role(&walk->schema, ROLE_WEIGHT);
    walk->text.size = 0;
    for (size_t i = 0; i < batch->examples.count; i++) {
        const char *note;
        size_t size = examples_note(&batch->examples, i, &note);
        bytes_append(&walk->text, note, size);
        if (weight) {
            bytes_print(&walk->text, ", ");
            bytes_append_json(&walk->text, weight->name, strlen(weight->name));
            bytes_print(&walk->text, ": %.9g", batch->examples.contexts[i].weight);
        }
        bytes_print(&walk->text, "}\n");
    }
    return !batch->examples.count ||
           walk->write(walk->context, &walk->text, batch->examples.count, error);
}

bool texts_convert(const Config *config, const char *path, RecordWriter *write, void *context,
                   Error *error)
{
    Walk walk = {*config, .write = write, .context = context};
    Browsing browsing = {
        .decoding = {config, &walk.schema, .codec = &(Codec){.encode = spell_record}},
        .names = &config->data.train,
        .most = UINT64_MAX,
        .each = write_lines,
        .context = &walk};
    bool done = text_kind_of(config) == TEXT_TRANSLATE
                    ? walk_windows(&walk, UINT64_MAX, write_tensors, error) &&
                          write_dictionaries(&walk, path, error)
                    : text_schema_build(&walk.schema, config, error) && browse(&browsing, error);
    strings_free(&browsing.columns);
    walk_free(&walk);
    return done;
}
