#include "trainer/tasks/text/data_scan.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "readers/formats/labels.h"
#include "readers/sources/sources.h"
#include "readers/tokenizers/words.h"
#include "trainer/model/task.h"
#include "trainer/tasks/loading.h"

#include <stdlib.h>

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
    if (scan->wants_labels && !label_is_missing(encoding->decoding->config, label) && count &&
        scanner->labels.count <= MOST_CLASSES)
        *vocabulary_add(&scanner->labels, label) = 0;
    for (const Cell *other = cell; cell && ++other < encoding->cells + encoding->count;)
        scan->has_several_labels |= other->field == cell->field;
    for (size_t side = 0; scan->wants_words && side < 2; side++)
        words_count(&scan->words[side], texts[side], 1);
    pthread_mutex_unlock(&scanner->lock);
    return true;
}

static bool pass_record(const Codec *codec, const Encoding *encoding, Error *error)
{
    Scanner *scanner = (Scanner *)codec;
    pthread_mutex_lock(&scanner->lock);
    bool is_read = scanner->scan->scan_record(scanner->scan, &scanner->labels, encoding, error);
    pthread_mutex_unlock(&scanner->lock);
    return is_read;
}

/* Counts the batches that are not empty. */
static bool read_through(const LoaderOptions *loading, uint64_t *batches, Error *error)
{
    DataLoader *loader = loader_open(loading, error);
    Next next = loader ? NEXT_IDLE : NEXT_FAILED;
    for (Batch *batch; next != NEXT_END && next != NEXT_FAILED;) {
        next = loader_next(loader, clock_seconds() + 0.1, &batch, error);
        *batches += next == NEXT_BATCH && batch->examples.count;
        if (signals_received()) {
            *error = (Error){.kind = ERROR_FAILED};
            next = NEXT_FAILED;
        }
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
    if (is_name[0] != is_name[1])
        return is_name[0] - is_name[1];
    if (!is_name[0] && a != b)
        return (a > b) - (a < b);
    return strcmp(texts[0], texts[1]);
}

static void list_labels(const Vocabulary *found, Strings *labels)
{
    Entry *entries = vocabulary_rank(found);
    for (size_t i = 0; i < found->count; i++) {
        Slice text = vocabulary_text(found, &entries[i]);
        strings_add_slice(labels, text.text, text.size);
    }
    free(entries);
    if (labels->count)
        qsort((void *)labels->items, labels->count, sizeof *labels->items, compare_labels);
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
    Scanner scanner = {{.encode = scan->scan_record ? pass_record : note_record,
                        .id_limits = {MOST_TOKEN_IDS, MOST_TOKEN_IDS}},
                       scan,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    Schema schema = {0};
    Config stated = *config;
    if (scan->objective)
        stated.model.objective = scan->objective;
    const Task *task = task_of(config);
    Decoding decoding = {config, &schema, .codec = &scanner.codec, .formats = task->formats};
    LoaderOptions loading = loading_once(&decoding, &config->data.train);
    bool scanned = check_repeatable(scan, config, error) &&
                   task->build_schema(&schema, &stated, error) &&
                   read_through(&loading, &(uint64_t){0}, error);
    list_labels(&scanner.labels, &scan->labels);
    vocabulary_free(&scanner.labels);
    schema_free(&schema);
    return scanned;
}

void data_scan_free(DataScan *scan)
{
    strings_free(&scan->labels);
    vocabulary_free(&scan->words[0]);
    vocabulary_free(&scan->words[1]);
}

Vocabulary data_scan_all_words(const DataScan *scan)
{
    Vocabulary both = {0};
    for (const Vocabulary *side = scan->words; side < scan->words + 2; side++) {
        Entry *entries = vocabulary_rank(side);
        for (size_t i = 0; i < side->count; i++)
            words_count(&both, vocabulary_text(side, &entries[i]), entries[i].value);
        free(entries);
    }
    return both;
}

bool data_scan_count_steps(const Decoding *decoding, uint64_t *steps, Error *error)
{
    Config once = *decoding->config;
    once.train.epochs = 1;
    Decoding one_epoch = *decoding;
    one_epoch.config = &once;
    LoaderOptions loading = loading_for_training(&one_epoch);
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
    LoaderOptions loading = loading_once(decoding, names);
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
