#include "trainer/tasks/text/data_scan.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "readers/sources/sources.h"
#include "readers/text/formats.h"
#include "readers/tokenizers/wordpiece.h"
#include "readers/tokenizers/words.h"
#include "trainer/tasks/evaluate.h"
#include "trainer/model/io/hf_files.h"

#include <stdlib.h>

enum { MOST_CLASSES = 100000 };

typedef struct Scanner {
    Codec codec;
    DataScan *scan;
    pthread_mutex_t lock;
    Vocabulary labels;
} Scanner;

static bool note_record(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)error;
    Scanner *scanner = (Scanner *)codec;
    DataScan *scan = scanner->scan;
    const Cell *cell = cells_find(encoding, ROLE_LABEL);
    Slice label = cell ? label_tidy((Slice){cell->text, cell->size}) : (Slice){"", 0}, texts[2];
    size_t count = cells_texts(encoding, texts);
    pthread_mutex_lock(&scanner->lock);
    if (scan->wants_labels && label.size && count && scanner->labels.count <= MOST_CLASSES)
        *vocabulary_add(&scanner->labels, label) = 0;
    for (size_t side = 0; scan->wants_words && side < 2; side++)
        words_count(&scan->words[side], texts[side], 1);
    pthread_mutex_unlock(&scanner->lock);
    return true;
}

/* Counts the batches that are not empty. */
static bool read_through(const LoaderOptions *loading, uint64_t *batches, Error *error)
{
    DataLoader *loader = loader_open(loading, error);
    Next next = loader ? NEXT_IDLE : NEXT_FAILED;
    for (Batch *batch; next != NEXT_END && next != NEXT_FAILED;) {
        next = loader_next(loader, clock_seconds() + 0.1, &batch, error);
        *batches += next == NEXT_BATCH && batch->examples.count;
        if (signals_received())
            *error = (Error){.kind = ERROR_FAILED}, next = NEXT_FAILED;
    }
    loader_close(loader);
    return next == NEXT_END;
}

static int compare_labels(const void *one, const void *other)
{
    const char *texts[] = {*(char *const *)one, *(char *const *)other};
    char *ends[2];
    double a = strtod(texts[0], &ends[0]), b = strtod(texts[1], &ends[1]);
    bool is_name[] = {*ends[0] || a != a, *ends[1] || b != b};
    return is_name[0] != is_name[1] ? is_name[0] - is_name[1]
           : !is_name[0] && a != b  ? (a > b) - (a < b)
                                    : strcmp(texts[0], texts[1]);
}

static bool list_labels(const Vocabulary *found, Strings *labels, Error *error)
{
    Entry *entries = vocabulary_rank(found);
    for (size_t i = 0; i < found->count; i++) {
        Slice text = vocabulary_text(found, &entries[i]);
        strings_add_slice(labels, text.text, text.size);
    }
    free(entries);
    if (labels->count)
        qsort((void *)labels->items, labels->count, sizeof *labels->items, compare_labels);
    if (labels->count <= MOST_CLASSES)
        return true;
    error_usage(error, "the training data have more than %d different labels", MOST_CLASSES);
    return error_hint(error, "Is [fields] right about the label?");
}

static bool check_repeatable(const DataScan *scan, const Config *config, Error *error)
{
    Inputs inputs = {0};
    bool valid = sources_expand(&config->data.train, config, false, &inputs, error);
    for (size_t i = 0; valid && i < inputs.count; i++)
        if (inputs.items[i].once) {
            error_usage(error, "%s can be read only once, so its %s cannot be found first",
                        inputs.items[i].name, scan->wants_words ? "words" : "labels");
            valid =
                error_hint(error, "Set %s.",
                           scan->wants_words ? "model.init or model.tokenizer" : "model.labels");
        }
    inputs_free(&inputs);
    return valid;
}

bool data_scan_run(DataScan *scan, const Config *config, Error *error)
{
    Scanner scanner = {{.encode = note_record, .id_limits = {MOST_TOKEN_IDS, MOST_TOKEN_IDS}},
                       scan,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    Schema schema = {0};
    LoaderOptions loading =
        reading_of(&(Decoding){config, &schema, .codec = &scanner.codec}, &config->data.train);
    bool surveyed = check_repeatable(scan, config, error) &&
                    text_schema_build(&schema, config, error) &&
                    read_through(&loading, &(uint64_t){0}, error) &&
                    list_labels(&scanner.labels, &scan->labels, error);
    vocabulary_free(&scanner.labels);
    schema_free(&schema);
    return surveyed;
}

void data_scan_free(DataScan *scan)
{
    strings_free(&scan->labels);
    vocabulary_free(&scan->words[0]);
    vocabulary_free(&scan->words[1]);
}

static void add_counts(Vocabulary *sum, const Vocabulary *more)
{
    Entry *entries = vocabulary_rank(more);
    for (size_t i = 0; i < more->count; i++)
        words_count(sum, vocabulary_text(more, &entries[i]), entries[i].value);
    free(entries);
}

/* Records that come as ids have no words, so each id then stands for itself. */
static void add_dictionary(json_t *files, const char *name, const Vocabulary *counts,
                           const Bytes *codes, size_t size)
{
    Bytes text = {0};
    words_list(counts, (Slice){codes->size ? codes->data : "", codes->size}, size, &text);
    for (size_t id = SPECIAL_WORDS; !counts->count && id < size; id++)
        bytes_print(&text, "%zu\n", id);
    hf_files_set(files, name, text.data, text.size);
    bytes_free(&text);
}

void data_scan_add_tokenizer(DataScan *scan, const Config *config, json_t *files)
{
    static const char SETTINGS[] =
        "{\"do_lower_case\": true, \"tokenizer_class\": \"BertTokenizer\"}\n";
    const __typeof__(config->model) *model = &config->model;
    Vocabulary both = {0};
    Bytes text = {0};
    add_counts(&both, &scan->words[0]);
    add_counts(&both, &scan->words[1]);
    if (string_equals(config->job.task, "translate")) {
        if (model->merges && both.count) {
            words_learn_codes(&both, model->merges, &text);
            hf_files_set(files, "bpe.codes", text.data, text.size);
        }
        add_dictionary(files, "source.dict", model->tied ? &both : &scan->words[0], &text,
                       model->vocabulary);
        if (!model->tied)
            add_dictionary(files, "target.dict", &scan->words[1], &text, model->vocabulary);
    } else {
        wordpiece_learn(&both, model->vocabulary, &text);
        hf_files_set(files, "vocab.txt", text.data, text.size);
        hf_files_set(files, "tokenizer_config.json", SETTINGS, strlen(SETTINGS));
    }
    vocabulary_free(&both);
    bytes_free(&text);
}

bool data_scan_count_steps(const Config *config, const Decoding *decoding, uint64_t *steps,
                           Error *error)
{
    Config once = *config;
    once.train.epochs = 1;
    LoaderOptions loading = reading_of(decoding, &once.data.train);
    loading.decoding.config = &once;
    reading_set_training(&loading);
    *steps = 0;
    return read_through(&loading, steps, error);
}

static bool check_scorable(const Decoding *decoding, const Strings *names, bool is_reread,
                           Error *error)
{
    Inputs inputs = {0};
    bool valid = sources_expand(names, decoding->config, false, &inputs, error),
         may_read = inputs.count && !inputs_are_synthetic(&inputs);
    for (size_t i = 0; valid && i < inputs.count; i++) {
        may_read &= !inputs.items[i].once;
        if (inputs.items[i].once && is_reread)
            valid = error_usage(error, "%s can be read only once, and dev is evaluated more often",
                                inputs.items[i].name);
    }
    inputs_free(&inputs);
    LoaderOptions loading = reading_of(decoding, names);
    loading.decoding.is_scored = true;
    return valid && (!may_read || read_through(&loading, &(uint64_t){0}, error));
}

bool data_scan_check_held_out(const Decoding *decoding, Error *error)
{
    const Config *config = decoding->config;
    Interval every = config->train.eval_every;
    return check_scorable(decoding, &config->data.dev,
                          config->train.epochs > 1 || every.steps || every.seconds > 0, error) &&
           check_scorable(decoding, &config->data.test, false, error);
}
