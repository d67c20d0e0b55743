/* Properties that every format has, and the spellings of numbers, times and keys. */
#include "tests/unit/support.h"

#include "pipeline/base/json.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/base/timestamp.h"
#include "readers/formats/converted.h"
#include "readers/formats/flatten.h"
#include "readers/formats/formats.h"
#include "readers/formats/key.h"
#include "readers/formats/lines.h"
#include "tests/unit/decoded.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A record in each format, with a label, a number and two ids. Add a line for a new format. */
static const struct {
    const char *format, *fields, *header, *record;
} SPELLINGS[] = {
    {"csv", "y=label\nn=number\nc=categories\n", "c,n,y\r\n", "\"%3$d %4$d\",%2$g,%1$d\r\n"},
    {"csv", "y=label\nn=number\nc=categories\n", "y;note;n;c\n",
     "%1$d;\"a;\"\"\n\nb\";%2$g;%3$d %4$d\n"},
    {"tsv", "y=label\nn=number\nc=categories\n", "", "%1$d\t%2$g\t%3$d %4$d.0\n"},
    {"jsonl", "y=label\nn=number\nc=categories\n", "",
     "{\"c\":[%3$d,\"%4$d\"], \"N\":%2$g,\"y\":%1$d}\n"},
    {"multislot", "y=label\nn=number\nc=categories\n", "", "1 %1$d 1 %2$g 2 %3$d %4$d \n"},
    {"slot", "y=label\nn=number\nc=categories\n", "", "c:%3$d y:%1$d n:%2$g c:%4$d\n"},
    {"slot", "y=label\nn=number\nc=categories\n", "", "%1$d:y %2$g:n %3$d:c %4$d:c\n"},
    {"vw", "y=label\nn=number\nc=categories\n", "", "%1$d 'tag|c %3$d %4$d:1 |x n:%2$g\n"},
    {"libsvm", "y=label\n0=number\nc=categories\n", "", "%1$d 0:%2$g %3$d:1 %4$d:1\n"},
    {"libffm", "y=label\nn=number\nc=categories\n", "", "%1$d 0:0:%2$g 1:%3$d:1 1:%4$d:1\n"},
};

enum { RECORDS = 60 };

typedef struct Case {
    Config config;
    Schema schema;
    Decoding decoding;
    Bytes text;
    Decoder *decoder;
} Case;

static void open_case(Case *at, size_t which)
{
    *at = (Case){.decoding = {.config = &at->config, .schema = &at->schema}};
    char *config = string_format("[fields]\n%s", SPELLINGS[which].fields);
    support_config(config, &at->config, &at->schema);
    free(config);
    bytes_print(&at->text, "%s", SPELLINGS[which].header);
    for (int i = 0; i < RECORDS; i++)
        bytes_print(&at->text, SPELLINGS[which].record, i % 2, i * 0.25 - 3, 100 + i,
                    1000000 * (1 + i * i / 2));
    Error error;
    assert_ok(at->decoder = formats_open(
                  &at->decoding,
                  &(Sample){"case", at->text.data, at->text.size, true, false, NULL, NULL},
                  &error));
}

static void close_case(Case *at)
{
    at->decoder->format->close(at->decoder);
    bytes_free(&at->text);
    schema_free(&at->schema);
    config_free(&at->config);
}

static uint64_t key_for(const Field *field, int id)
{
    char text[16 + BYTES_PADDING] = "";
    return key_of_text(field->seed, (Slice){text, (size_t)snprintf(text, 16, "%d", id)});
}

static void test_every_format_is_recognised_and_means_the_same(void **state)
{
    (void)state;
    for (size_t which = 0; which < COUNT_OF(SPELLINGS); which++) {
        Case at;
        Block block;
        open_case(&at, which);
        assert_string_equal(at.decoder->format->name, SPELLINGS[which].format);
        block_init(&block, &at.schema);
        block_reset(&block, at.text.data);
        at.decoder->format->decode(at.decoder, at.text.data + at.decoder->preamble,
                                   at.text.size - at.decoder->preamble, &block);
        assert_int_equal(block.examples.count, RECORDS);
        assert_int_equal(examples_id_count(&block.examples), 2 * RECORDS);
        for (int i = 0; i < RECORDS; i++) {
            assert_true(block.examples.labels[i] == (float)(i % 2) &&
                        block.examples.numbers[i] == (float)i * 0.25F - 3);
            assert_int_equal(block.examples.keys[2 * (size_t)i],
                             key_for(&at.schema.fields[2], 100 + i));
            assert_int_equal(block.examples.keys[2 * (size_t)i + 1],
                             key_for(&at.schema.fields[2], 1000000 * (1 + i * i / 2)));
        }
        block_free(&block);
        close_case(&at);
    }
    for (const Format *const *format = FORMATS; *format; format++) {
        bool listed = !(*format)->boundary;
        for (size_t which = 0; which < COUNT_OF(SPELLINGS); which++)
            listed |= string_equals((*format)->name, SPELLINGS[which].format);
        assert_true(listed);
    }
}

static void damage(Bytes *text, size_t from, uint64_t seed)
{
    static const char BYTES[] = "\"\n\r\t ,;:|{}[]\\#-.e09x\xe9";
    uint64_t bits = random_at(seed, 0);
    text->data[from + random_below(bits, (uint32_t)(text->size - from))] =
        BYTES[bits % sizeof BYTES];
}

static void test_chunk_boundaries_do_not_change_results_even_in_damaged_text(void **state)
{
    (void)state;
    for (size_t which = 0; which < COUNT_OF(SPELLINGS); which++) {
        Case at;
        open_case(&at, which);
        size_t skip = at.decoder->preamble;
        for (uint64_t seed = 1; seed <= 300; damage(&at.text, skip, seed++)) {
            Bytes whole = {0}, cut = {0};
            decode_to_transcript(at.decoder, at.text.data + skip, at.text.size - skip - seed % 3, 0,
                                 &whole);
            decode_to_transcript(at.decoder, at.text.data + skip, at.text.size - skip - seed % 3,
                                 seed, &cut);
            assert_int_equal(whole.size, cut.size);
            assert_memory_equal(whole.data, cut.data, whole.size);
            bytes_free(&whole);
            bytes_free(&cut);
        }
        close_case(&at);
    }
}

static void print_wide_row(Bytes *text, uint64_t seed, int cells)
{
    static const char *const ODD[] = {
        "",         "-",     "-0",       "-1234567", "-12345678", "99999999", "123456789",
        "16777217", "1.0",   "1e3",      " 7",       "\"7\"",     "+7",       "--7",
        "7-",       ":",     "/",        "NA",       "null",      "\\N",      "True",
        "FALSE",    "truer", "\xc3\xa9", "a-b",      "Z",         "n",        "|",
        "false",    "tRue",  "falsey",   "68fd1e64", "f",         "\x7f",     "0 "};
    bytes_print(text, "%d", (int)(seed % 2));
    for (int i = 0; i < cells; i++) {
        uint64_t bits = random_at(seed, (uint64_t)i);
        if (bits % 16)
            bytes_print(text, ",%.*s%.0u", (int)(bits % 64 == 1), "-",
                        (uint32_t)(bits >> 38) >> (bits >> 8) % 28);
        else
            bytes_print(text, ",%s", ODD[random_below(bits, COUNT_OF(ODD))]);
    }
    bytes_print(text, seed % 5 ? "\n" : "\r\n");
}

/* Compares each instruction set with portable C, on runs of cells of every length up to three
 * vectors. A set that this CPU lacks runs as the widest that it has. */
static void test_vector_and_scalar_cell_parsers_agree(void **state)
{
    (void)state;
    static const char *const ISAS[] = {"portable", "avx2", "avx512"};
    for (int run = 2; run <= 25; run++) {
        Bytes transcripts[COUNT_OF(ISAS)] = {0};
        for (size_t isa = 0; isa < COUNT_OF(ISAS); isa++) {
            Case at = {.decoding = {.config = &at.config, .schema = &at.schema}};
            bytes_print(&at.text,
                        "[data]\nformat=csv\n[fields]\ny=label\nn1..n%d=number\nc1..c%d=category\n",
                        run, run);
            support_config(at.text.data, &at.config, &at.schema);
            at.text.size = 0;
            for (uint64_t seed = 0; seed < 1000; seed++)
                print_wide_row(&at.text, seed, 2 * run);
            setenv("PIPELINE_ISA", ISAS[isa], true);
            Error error;
            assert_ok(at.decoder = formats_open(
                          &at.decoding,
                          &(Sample){"case", at.text.data, at.text.size, true, false, NULL, NULL},
                          &error));
            decode_to_transcript(at.decoder, at.text.data, at.text.size, 0, &transcripts[isa]);
            close_case(&at);
            assert_int_equal(transcripts[0].size, transcripts[isa].size);
            assert_memory_equal(transcripts[0].data, transcripts[isa].data, transcripts[0].size);
        }
        for (size_t isa = 0; isa < COUNT_OF(ISAS); isa++)
            bytes_free(&transcripts[isa]);
    }
    unsetenv("PIPELINE_ISA");
}

/* Converts two examples with the fields {0, 1} and {0, 1}, after `corrupt` has changed them, and
 * returns whether the record is read back. */
static bool is_converted_record_read(void (*corrupt)(Examples *))
{
    Case at = {.decoding = {.config = &at.config, .schema = &at.schema}};
    support_config("[data]\nformat=csv\n[fields]\ny=label\nn=number\nc1..c2=category\n", &at.config,
                   &at.schema);
    bytes_print(&at.text, "1,2,a,b\n0,3,c,d\n");
    Error error;
    assert_ok(at.decoder = formats_open(
                  &at.decoding,
                  &(Sample){"case", at.text.data, at.text.size, true, false, NULL, NULL}, &error));
    Block block;
    block_init(&block, &at.schema);
    block_reset(&block, at.text.data);
    at.decoder->format->decode(at.decoder, at.text.data, at.text.size, &block);
    assert_int_equal(examples_id_count(&block.examples), 4);
    if (corrupt)
        corrupt(&block.examples);

    Bytes record = {0};
    converted_encode(&record, &at.schema, &block.examples);
    Slice tensors = {record.data + sizeof(uint32_t), record.size - sizeof(uint32_t)};
    assert_null(lod_tensor_take(&tensors, &(LodTensor){0}));
    bool is_read = !converted_decode(tensors, &at.schema, ANY_FINITE_VALUES, &block);
    assert_int_equal(block.examples.count, is_read ? 4 : 2);
    bytes_free(&record);
    block_free(&block);
    close_case(&at);
    return is_read;
}

#define DAMAGE(name, change)             \
    static void name(Examples *examples) \
    {                                    \
        examples->change;                \
    }
DAMAGE(unknown_first_field, fields[0] = 2)
DAMAGE(unknown_middle_field, fields[1] = 2)
DAMAGE(unknown_last_field, fields[3] = 2)
DAMAGE(fields_out_of_order, offsets[1] = 1)
DAMAGE(missing_label, labels[1] = NAN)
DAMAGE(label_above_one, labels[0] = 1.5F)
DAMAGE(infinite_number, numbers[1] = INFINITY)
DAMAGE(missing_value, values[3] = NAN)
DAMAGE(negative_weight, contexts[1].weight = -1)

static void test_converted_records_with_impossible_values_are_rejected(void **state)
{
    (void)state;
    void (*const damages[])(Examples *) = {
        unknown_first_field, unknown_middle_field, unknown_last_field,
        fields_out_of_order, missing_label,        label_above_one,
        infinite_number,     missing_value,        negative_weight};
    assert_true(is_converted_record_read(NULL));
    for (size_t i = 0; i < COUNT_OF(damages); i++)
        assert_false(is_converted_record_read(damages[i]));
}

static void test_json_that_jansson_reads_is_never_called_malformed(void **state)
{
    (void)state;
    static const char LINE[] = "{\"y\": 1, \"z\": {\"a\": [1.5e3, -0, null, {}], \"b\": "
                               "\"\\\"\\u00e9\\ud83d\\ude00\"}, \"c\": [[], \"x\"]}";
    Case at;
    open_case(&at, 3);
    size_t valid = 0;
    for (uint64_t seed = 0; seed < 20000; seed++) {
        Bytes transcript = {0};
        at.text.size = 0;
        bytes_print(&at.text, "%s", LINE);
        damage(&at.text, 8, seed);
        json_t *parsed = memchr(at.text.data, '\n', at.text.size)
                             ? NULL
                             : json_loadb(at.text.data, at.text.size, 0, NULL);
        decode_to_transcript(at.decoder, at.text.data, at.text.size, 0, &transcript);
        assert_true(!parsed || !memmem(transcript.data, transcript.size, "not JSON", 8));
        valid += parsed != NULL;
        json_decref(parsed);
        bytes_free(&transcript);
    }
    assert_in_range(valid, 1000, 19000);
    close_case(&at);
}

/* Feeds the text in pieces of `step` bytes. */
static bool flatten(const Bytes *text, size_t step, Bytes *lines)
{
    Flattener flattener = flatten_begin(&(Config){0}, text->size);
    bool is_valid = true;
    for (size_t at = 0, size = 1; is_valid && size; at += size) {
        size = MINIMUM(step, text->size - at);
        is_valid = flatten_feed(&flattener, (Slice){text->data + at, size}, lines, &(Error){0});
    }
    flatten_free(&flattener);
    return is_valid;
}

static void test_an_array_flattens_to_janssons_objects_however_it_arrives(void **state)
{
    (void)state;
    size_t valid = 0;
    for (uint64_t seed = 0; seed < 5000; seed++) {
        Bytes text = {0}, whole = {0}, pieced = {0};
        bytes_print(&text, "[{\"a\": \"]}\\\\\"},\n {\"b\": [{}, \"\\\"{\"],\n \"c\": 15}, "
                           "{\"paragraphs\": [{}]}]");
        damage(&text, 3, seed);
        bool is_valid = flatten(&text, text.size, &whole);
        assert_int_equal(flatten(&text, 1 + seed % 7, &pieced), is_valid);
        assert_int_equal(whole.size, pieced.size);
        assert_memory_equal(whole.data, pieced.data, whole.size);

        json_t *array = json_loadb(text.data, text.size, 0, NULL);
        Slice rest = {whole.data, whole.size};
        for (size_t i = 0; is_valid && i < json_array_size(array); i++) {
            Slice line = lines_next(&rest);
            json_t *record = json_loadb(line.text, line.size, 0, NULL);
            assert_true(json_equal(record, json_array_get(array, i)));
            json_decref(record);
        }
        valid += array && is_valid;
        json_decref(array);
        bytes_free(&text);
        bytes_free(&whole);
        bytes_free(&pieced);
    }
    assert_in_range(valid, 100, 4900);
}

static void test_numbers_agree_with_strtod(void **state)
{
    (void)state;
    static const char *const STYLES[] = {"%.0f", "%.9g", "%.3f", "%+.17e", "%.25f"};
    for (uint64_t i = 0; i < 100000; i++) {
        char text[128 + BYTES_PADDING] = "";
        uint64_t bits = random_at(3, i);
        double value = (random_unit(bits) - 0.5) * pow(10, (double)(bits % 48) - 24);
        Slice slice = {text, (size_t)snprintf(text, 128, STYLES[i % COUNT_OF(STYLES)], value)};
        float found, quick = 0, expected = (float)strtod(text, NULL);
        assert_true(number_parse(slice, &found));
        assert_true(found == expected ||
                    (i % COUNT_OF(STYLES) > 2 && nextafterf(found, expected) == expected));
        assert_true(!number_parse_short(slice, &quick) || quick == expected);
    }
}

static void test_local_numbers(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        float by_mark[4]; /* unknown, comma likely, point, comma; -1 if it is refused */
    } CASES[] = {{"12,5", {-1, 12.5F, -1, 12.5F}},
                 {"1,234", {-1, -1, 1234, 1.234F}},
                 {"1.234", {1.234F, -1, 1.234F, 1234}},
                 {"1,234.5", {1234.5F, 1234.5F, 1234.5F, 1234.5F}},
                 {"1.234,5", {-1, 1234.5F, -1, 1234.5F}},
                 {"0.125", {0.125F, 0.125F, 0.125F, 0.125F}},
                 {"1 234", {1234, 1234, 1234, 1234}},
                 {"1e39", {-1, -1, -1, -1}},
                 {"1e", {-1, -1, -1, -1}},
                 {"1e+", {-1, -1, -1, -1}},
                 {"--1", {-1, -1, -1, -1}},
                 {".", {-1, -1, -1, -1}},
                 {"inf", {-1, -1, -1, -1}}};
    for (size_t i = 0; i < 4 * COUNT_OF(CASES); i++) {
        float found = -1;
        number_parse_local((Slice){CASES[i / 4].text, strlen(CASES[i / 4].text)}, (Decimal)(i % 4),
                           &found);
        if (found != CASES[i / 4].by_mark[i % 4])
            fail_msg("%s under mark %zu gives %g", CASES[i / 4].text, i % 4, found);
    }
}

static void test_times(void **state)
{
    (void)state;
    int64_t time;
    for (uint64_t i = 0; i < 20000; i++) {
        int64_t expected = (int64_t)(random_at(4, i) % 8000000000000) - 2000000000000;
        TimestampText text = timestamp_format(expected);
        assert_true(timestamp_parse(text.text, strlen(text.text), NULL, &time));
        assert_int_equal(time, expected);
    }
    static const char *const SAME[][2] = {{"2014-10-21 09:30:00+05:30"},
                                          {"2014/10/21 4:00"},
                                          {"1413864000"},
                                          {"1413864000.0"},
                                          {"1413864000000"},
                                          {"1413864000000000000"},
                                          {"14102104", "%y%m%d%H"}};
    for (size_t i = 0; i < COUNT_OF(SAME); i++) {
        assert_true(timestamp_parse(SAME[i][0], strlen(SAME[i][0]), SAME[i][1], &time));
        assert_int_equal(time, 1413864000000);
    }
    static const char *const REFUSED[] = {
        "2023-02-29", "2024-13-01", "01/02/2024", "20240301", "45352.5", "2024-01-01T25:00", ""};
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++)
        assert_false(timestamp_parse(REFUSED[i], strlen(REFUSED[i]), NULL, &time));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_format_is_recognised_and_means_the_same),
        cmocka_unit_test(test_chunk_boundaries_do_not_change_results_even_in_damaged_text),
        cmocka_unit_test(test_vector_and_scalar_cell_parsers_agree),
        cmocka_unit_test(test_converted_records_with_impossible_values_are_rejected),
        cmocka_unit_test(test_json_that_jansson_reads_is_never_called_malformed),
        cmocka_unit_test(test_an_array_flattens_to_janssons_objects_however_it_arrives),
        cmocka_unit_test(test_numbers_agree_with_strtod),
        cmocka_unit_test(test_local_numbers),
        cmocka_unit_test(test_times)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
