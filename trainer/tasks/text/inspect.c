#include "trainer/tasks/text/inspect.h"

#include "readers/text/windows.h"
#include "trainer/model/text/codec_setup.h"

bool window_walk_run(WindowWalk *walk, const Config *given, uint64_t most,
                     bool (*each)(void *walk, const Batch *batch, Error *error), Error *error)
{
    const Task *task = task_of(given);
    Config *config = &walk->config;
    *config = *given;
    config->train.epochs = 1;
    config->train.shuffle = false;
    if (!task_check_model_type(config, error) || !task->build_schema(&walk->schema, config, error))
        return false;
    walk->files = training_task_of(config)->model_files(config, NULL, NULL, error);
    walk->codec.counts = walk->counts;
    if (!walk->files ||
        !text_codec_open(&walk->codec, &walk->shape, &walk->schema, walk->files, config, error))
        return false;

    Browsing browsing = {
        .decoding = {config, &walk->schema, .codec = &walk->codec.codec, .formats = task->formats},
        .most = most,
        .as_training = true,
        .each = each,
        .context = walk};
    bool walked = browse(&browsing, error);
    walk->is_synthetic = browsing.synthetic;
    if (walked && most == UINT64_MAX)
        walk->account = browsing_account(&browsing);
    browsing_free(&browsing);
    return walked;
}

void window_walk_free(WindowWalk *walk)
{
    text_codec_close(&walk->codec);
    schema_free(&walk->schema);
    json_decref(walk->files);
    json_decref(walk->account);
}

typedef struct Inspection {
    WindowWalk walk;
    LabelDescriber *describe;
    Printing *print;
    uint64_t left, steps;
} Inspection;

/* Prints the value, and frees it. */
static bool print_json(const Inspection *inspection, json_t *value, Error *error)
{
    Bytes text = {0};
    json_append(&text, value, false);
    json_decref(value);
    bool printed = inspection->print(&text, error);
    bytes_free(&text);
    return printed;
}

static json_t *describe_window(const Inspection *inspection, const Examples *windows, size_t row)
{
    const TextCodec *codec = &inspection->walk.codec;
    const TextColumns *text = &windows->text;
    json_t *tokens = json_array(), *ids = json_array(), *segments = json_array();
    for (size_t at = text->offsets[row]; at < text->offsets[row + 1]; at++) {
        uint32_t id = token_id(text->tokens[at]);
        json_array_append_new(
            tokens, json_text(codec->tokenizers[text->segments[at] > 0]->spellings.items[id]));
        json_array_append_new(ids, json_count(id));
        json_array_append_new(segments, json_count(text->segments[at]));
    }
    json_t *window = json_pack("{so so so so}", "step", json_count(inspection->steps), "tokens",
                               tokens, "ids", ids, "segments", segments);
    if (inspection->describe)
        inspection->describe(codec, windows, row, window);
    if (codec->memory)
        json_object_set_new(window, "lane", json_count(text->examples[row].lane));
    if (windows->contexts[row].weight != 1)
        json_object_set_new(window, "weight", json_measure(windows->contexts[row].weight));
    return window;
}

static bool print_windows(void *context, const Batch *batch, Error *error)
{
    Inspection *inspection = context;
    inspection->steps += batch->examples.count > 0;
    for (size_t row = 0; row < batch->examples.count && inspection->left; row++, inspection->left--)
        if (!print_json(inspection, describe_window(inspection, &batch->examples, row), error))
            return false;
    return true;
}

bool text_inspect(const Config *config, uint64_t count, LabelDescriber *describe, Printing *print,
                  Error *error)
{
    Inspection inspection = {.describe = describe, .print = print, .left = count};
    WindowWalk *walk = &inspection.walk;
    bool done = window_walk_run(walk, config, count ? count : UINT64_MAX, print_windows, error);
    if (done && !count) {
        json_t *counts = json_pack("{so so}", "examples", json_count(walk->counts[COUNT_RECORDS]),
                                   "steps", json_count(inspection.steps));
        json_object_update_new(counts, windows_describe_counts(&walk->codec));
        json_object_update(counts, walk->account);
        done = print_json(&inspection, counts, error);
    }
    window_walk_free(walk);
    return done;
}
