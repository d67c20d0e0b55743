/* Kafka's offset bookkeeping under scripted events. They include events that the mock cluster
 * cannot produce: gaps in the offsets, added partitions, and a broker that can search by time. */
#include "tests/unit/support.h"

#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "readers/sources/kafka/offsets.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PARTS = 8 };

/* A sink that records each span as KIND PART@ANCHOR+WITHIN>NEXT_ANCHOR and its text. */
typedef struct Script {
    Sink sink;
    Config config;
    Schema schema;
    Decoding decoding;
    KafkaOffsets offsets;
    Part parts[MOST_PARTS];
    size_t part_count;
    Decoder *replaced[MOST_LAYOUTS];
    size_t replaced_count;
    Chunk chunk;
    Bytes written;
} Script;

static Part *begin(Sink *sink, const char *name, const char *label)
{
    Script *script = (Script *)sink;
    (void)label;
    Part *part = &script->parts[script->part_count++];
    part->name = part->label = string_copy(name);
    return part;
}

static bool learn(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    Script *script = (Script *)sink;
    if (part->decoder)
        script->replaced[script->replaced_count++] = part->decoder;
    return (part->decoder = formats_open(&script->decoding, sample, error));
}

static Chunk *claim(Sink *sink)
{
    chunk_reset(&((Script *)sink)->chunk);
    return &((Script *)sink)->chunk;
}

static void submit(Sink *sink, Chunk *chunk)
{
    for (size_t i = 0, start = 0; i < chunk->span_count; start = chunk->spans[i++].end) {
        const Span *span = &chunk->spans[i];
        bytes_print(&((Script *)sink)->written, "%c %s@%d+%d>%d %.*s;", "RPBE"[span->kind],
                    span -> part -> name, (int)span -> anchor, (int)span -> within,
                    (int)span -> next_anchor, (int)(span->end - start),
                    chunk -> bytes.data + start);
    }
}

static Script *open_script(const char *kafka)
{
    Error error;
    Script *script = memory_allocate(1, sizeof *script);
    char *text = string_format("[fields]\ny = label\nc = category\n[kafka]\n%s", kafka);
    support_config(text, &script->config, &script->schema);
    free(text);
    script->sink =
        (Sink){&script->config, -1, false, begin, learn, claim, submit, {0}, NULL, false};
    script->decoding = (Decoding){.config = &script->config, .schema = &script->schema};
    script->offsets.sink = &script->sink;
    assert_ok(range_parse(&script->offsets.range, &script->config, &error));
    return script;
}

static void expect_and_close(Script *script, const char *written)
{
    offsets_flush(&script->offsets);
    assert_string_equal(script->written.size ? script->written.data : "", written);
    for (Part *part = script->parts; part < script->parts + script->part_count; part++) {
        if (part->decoder)
            part->decoder->format->close(part->decoder);
        free((char *)part->name);
    }
    for (size_t i = 0; i < script->replaced_count; i++)
        script->replaced[i]->format->close(script->replaced[i]);
    offsets_free(&script->offsets);
    chunk_free(&script->chunk);
    bytes_free(&script->written);
    schema_free(&script->schema);
    config_free(&script->config);
    free(script);
}

static TopicPartition *start(Script *script, int32_t number, Watermarks watermarks)
{
    Error error;
    TopicPartition *partition = offsets_find(&script->offsets, "t", number);
    partition = partition ? partition : offsets_add(&script->offsets, "t", number);
    assert_ok(offsets_start(&script->offsets, partition, watermarks, &error));
    return partition;
}

static void deliver(Script *script, TopicPartition *partition, int64_t offset, int64_t time,
                    const char *text)
{
    Error error;
    assert_ok(offsets_deliver(&script->offsets, partition,
                              &(Message){offset, time, text, text ? strlen(text) : 0, .hash = 1},
                              &error));
}

static void test_gaps_tombstones_and_repeats(void **state)
{
    (void)state;
    Error error;
    Script *script = open_script("stop = end\n");
    TopicPartition *partition = start(script, 0, (Watermarks){3, 20, 3});
    deliver(script, partition, 5, 1, "1,a");
    deliver(script, partition, 5, 1, "1,again");
    deliver(script, partition, 9, 1, NULL);
    deliver(script, partition, 10, 1, "");
    assert_ok(offsets_reach(&script->offsets, partition, 12, &error));
    assert_false(offsets_is_beyond(&script->offsets, partition, &(Message){.offset = 19}));
    assert_true(offsets_is_beyond(&script->offsets, partition, &(Message){.offset = 22}));
    expect_and_close(script,
                     "P t/0@3+0>3 ;R t/0@5+0>6 1,a;P t/0@9+0>10 ;P t/0@10+0>11 ;P t/0@12+0>12 ;");
}

static void test_a_new_partition_starts_at_its_beginning(void **state)
{
    (void)state;
    Script *script = open_script("start = end\n");
    offsets_add(&script->offsets, "t", 0);
    offsets_add(&script->offsets, "t", 1);
    start(script, 0, (Watermarks){0, 7, 0});
    start(script, 1, (Watermarks){0, 8, 0});
    start(script, 2, (Watermarks){0, 9, 0});
    expect_and_close(script, "P t/0@7+0>7 ;P t/1@8+0>8 ;P t/2@0+0>0 ;");

    script = open_script("start = end\n");
    offsets_add(&script->offsets, "t", 0);
    offsets_add(&script->offsets, "t", 1)->part->resume = (Cursor){.anchor = 4, .started = true};
    start(script, 0, (Watermarks){0, 7, 0});
    start(script, 1, (Watermarks){0, 8, 0});
    expect_and_close(script, "P t/0@0+0>0 ;P t/1@4+0>4 ;");
}

static void test_a_message_resumes_in_its_middle(void **state)
{
    (void)state;
    Script *script = open_script("");
    offsets_add(&script->offsets, "t", 0)->part->resume =
        (Cursor){.anchor = 4, .within = 8, .started = true};
    deliver(script, start(script, 0, (Watermarks){0, 9, 0}), 4, 1, "c,y\na,1\nb,0\n");
    expect_and_close(script, "P t/0@4+8>0 ;R t/0@4+8>5 b,0\n;");
}

static void test_messages_outside_the_time_range_are_skipped(void **state)
{
    (void)state;
    Script *script = open_script("start = 100\nskip = 200..300\n");
    TopicPartition *partition = start(script, 0, (Watermarks){0, 9, 2});
    const int64_t times[] = {100000, 99999, 200000, 299999, 300000};
    for (int64_t i = 0; i < 5; i++)
        deliver(script, partition, 2 + i, times[i], "1,a");
    assert_int_equal(partition->part->stamp, 100000);
    expect_and_close(
        script,
        "P t/0@2+0>2 ;R t/0@2+0>3 1,a;P t/0@3+0>4 ;P t/0@4+0>5 ;P t/0@5+0>6 ;R t/0@6+0>7 1,a;");
}

static void test_a_bad_first_message_does_not_settle_the_format(void **state)
{
    (void)state;
    Script *script = open_script("");
    TopicPartition *partition = start(script, 0, (Watermarks){0, 9, 0});
    deliver(script, partition, 0, 1, "{oops");
    deliver(script, partition, 1, 1, "y,c");
    deliver(script, partition, 2, 1, "c,y");
    deliver(script, partition, 3, 1, "1\ta");
    assert_string_equal(partition->part->decoder->format->name, "tsv");
    expect_and_close(
        script, "P t/0@0+0>0 ;B t/0@0+0>1 {oops;P t/0@1+0>2 y,c;B t/0@2+0>3 c,y;R t/0@3+0>4 1\ta;");
}

static void test_lost_offsets(void **state)
{
    (void)state;
    Error error;
    Script *script = open_script("");
    TopicPartition *partition = offsets_add(&script->offsets, "t", 0);
    partition->part->resume = (Cursor){.anchor = 4, .started = true};
    assert_false(offsets_start(&script->offsets, partition, (Watermarks){10, 20, 10}, &error));
    assert_contains(error.message, "deleted 6 offsets");
    assert_false(offsets_lose(&script->offsets, partition, (Watermarks){0, 2, 0}, &error));
    assert_contains(error.message, "now ends at 2");
    expect_and_close(script, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gaps_tombstones_and_repeats),
        cmocka_unit_test(test_a_new_partition_starts_at_its_beginning),
        cmocka_unit_test(test_a_message_resumes_in_its_middle),
        cmocka_unit_test(test_messages_outside_the_time_range_are_skipped),
        cmocka_unit_test(test_a_bad_first_message_does_not_settle_the_format),
        cmocka_unit_test(test_lost_offsets)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
