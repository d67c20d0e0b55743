/* The data path as a whole. Whatever the settings, the threads and the chunks, it gives each record
 * once in each epoch, and a reader that is opened again after any batch gives the same batches. */
#include "tests/unit/support.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/loader/data_loader.h"
#include "readers/formats/formats.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { INPUTS = 4, LONGEST = 700 };

static _Atomic uint64_t cuts; /* so that no two readings are cut alike */

static size_t length_of(size_t input, uint64_t seed)
{
    return input == 2 ? seed % 2 * 256 : 1 + random_below(random_at(seed, input), LONGEST);
}

static bool is_bad(size_t line)
{
    return line % 97 == 5;
}

/* Each record's number names it. */
static bool read_numbered(const Input *input, Sink *sink, Error *error)
{
    Part *part = sink->begin(sink, "", input->name);
    size_t which = (size_t)(*input->name - '0'), line = part->resume.lines,
           length = length_of(which, sink->config->job.seed);
    static const char SAMPLE[8 + BYTES_PADDING] = "1\t1\n";
    if (!sink->learn(sink, part, &(Sample){input->name, SAMPLE, 4, true, false, NULL, NULL}, error))
        return false;
    for (Chunk *chunk; (chunk = sink->claim(sink));) {
        bool is_last = line == length;
        for (size_t more = random_below(random_at(9, cuts++), 60); more-- > 0 && line < length;
             line++)
            bytes_print(&chunk->bytes, is_bad(line) ? "bad\t%zu\n" : "1\t%zu\n",
                        which * LONGEST + line);
        chunk_add_span(chunk, part, is_last ? SPAN_END : SPAN_RECORDS);
        sink->submit(sink, chunk);
        if (is_last)
            break;
    }
    return true;
}

static bool expand_numbered(const Strings *names, const Config *config, bool training,
                            Inputs *inputs, Error *error)
{
    (void)config, (void)training, (void)error;
    static const Source NUMBERED = {.read = read_numbered};
    for (size_t i = 0; i < names->count; i++) {
        Input *input = inputs_add(inputs, &NUMBERED, names->items[i], names->items[i]);
        input->stamp = i + 1;
        input->may_be_empty = true;
    }
    return true;
}

/* Appends each batch's numbers and a -1, and returns the count of bad records. With a seed, the
 * reader is closed and opened again after about one batch in three. */
static uint64_t read_all(LoaderOptions loading, uint64_t seed, Bytes *out)
{
    Error error;
    json_t *saved = NULL;
    for (Next next = NEXT_BATCH; next == NEXT_BATCH;) {
        loading.saved = saved;
        DataLoader *loader = loader_open(&loading, &error);
        assert_ok(loader);
        Batch *batch;
        while ((next = loader_next(loader, INFINITY, &batch, &error)) == NEXT_BATCH) {
            bytes_append(out, batch->examples.numbers, batch->examples.count * sizeof(float));
            bytes_append(out, &(float){-1}, batch->examples.count ? sizeof(float) : 0);
            loader_advance(loader, batch);
            if (seed && random_at(seed, cuts++) % 3 == 0)
                break;
        }
        assert_ok(next != NEXT_FAILED);
        json_decref(saved);
        saved = loader_save(loader, NULL);
        loader_close(loader);
    }
    uint64_t bad = json_get_count(saved, "bad");
    json_decref(saved);
    return bad;
}

static void count_numbers(const Bytes *numbers, uint64_t times, uint64_t *counts)
{
    for (size_t at = 0; at < numbers->size; at += sizeof(float)) {
        float number;
        memcpy(&number, numbers->data + at, sizeof number);
        if (number >= 0)
            counts[(size_t)number] += times;
    }
}

static void check_settings(uint64_t seed)
{
    uint64_t bits = random_at(seed, 100), epochs = 1 + bits % 3, counts[INPUTS * LONGEST] = {0},
             bad = 0;
    char *text = string_format(
        "[job]\nseed=%d\n[data]\ntrain=0\ntrain=1\ntrain=2\ntrain=3\nmax_bad=1000\ninterleave=%"
        "d\ndev_share=%g\n"
        "[train]\nepochs=%d\nshuffle=%s\nshuffle_window=%d\n[fields]\ny=label\nn=number\n",
        (int)seed, 1 + (int)(seed % 3), seed % 5 ? 0 : 0.3, (int)epochs,
        seed / 2 % 2 ? "true" : "false", seed % 7 ? 20 + (int)(bits >> 20 & 511) : 256);
    Config config;
    Schema schema;
    support_config(text, &config, &schema);
    LoaderOptions loading = {.schedule = {&config.data.train, expand_numbered, true, false},
                             .decoding = {.config = &config, .schema = &schema},
                             .open_decoder = formats_open,
                             .batch_size = seed % 4 ? 30 + (bits >> 40 & 127) : 64,
                             .split = SPLIT_TRAIN};
    Bytes unbroken = {0}, resumed = {0}, dev = {0};
    config.data.readers = 1;
    uint64_t found_bad = read_all(loading, 0, &unbroken);
    config.data.readers = 1 + seed % 4;
    assert_int_equal(read_all(loading, seed, &resumed), found_bad);
    assert_int_equal(resumed.size, unbroken.size);
    assert_memory_equal(resumed.data, unbroken.data, unbroken.size);

    loading.schedule.training = false;
    loading.split = SPLIT_DEV;
    if (config.data.dev_share > 0)
        read_all(loading, 0, &dev);
    count_numbers(&unbroken, 1, counts);
    count_numbers(&dev, epochs, counts);
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        bool exists = i % LONGEST < length_of(i / LONGEST, seed);
        assert_int_equal(counts[i], exists && !is_bad(i % LONGEST) ? epochs : 0);
        bad += exists && is_bad(i % LONGEST) ? epochs : 0;
    }
    assert_int_equal(found_bad, bad);
    bytes_free(&unbroken);
    bytes_free(&resumed);
    bytes_free(&dev);
    schema_free(&schema);
    config_free(&config);
    free(text);
}

static void test_each_record_once_and_the_same_after_any_restart(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 84; seed++)
        check_settings(seed);
}

/* It warns of thousands of bad records. */
int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_record_once_and_the_same_after_any_restart)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
