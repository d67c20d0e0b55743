/* How a Messenger handles malformed, repeated and foreign frames, and signals. */
#include "tests/unit/support.h"

#include "pipeline/base/files.h"
#include "pipeline/base/machine.h"
#include "tests/unit/scripted.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* Checks the counts that arrive, written as digits, and the failure that ends them. */
static void assert_received(Bytes *script, const char *counts, const char *failure)
{
    Messenger *messenger = scripted_messenger(script->data, script->size);
    Bytes heard = {0};
    Message message;
    Error error;
    bytes_append(&heard, "", 0);
    while (messenger_take(messenger, 1, KIND_BIT(3), clock_seconds() + 60, &message)) {
        uint64_t count = wire_get_count(&message);
        if (messenger_finish(messenger, &message))
            bytes_print(&heard, "%d", (int)count);
    }
    assert_string_equal(heard.data, counts);
    assert_false(messenger_is_healthy(messenger, &error));
    assert_contains(error.message, failure);
    messenger_close(messenger);
    bytes_free(&heard);
    bytes_free(script);
}

static void add_count(Bytes *script, uint64_t place)
{
    script_add(script, 3, GREETINGS + place, &place, sizeof place);
}

static void test_a_frame_is_never_taken_twice_or_skipped(void **state)
{
    (void)state;
    static const char *const FAILURES[] = {"repeated", "repeated", "script has ended", "lost"};
    for (uint64_t third = 0; third < 4; third++) {
        Bytes script = {0};
        add_count(&script, 0);
        add_count(&script, 1);
        add_count(&script, third);
        assert_received(&script, third == 2 ? "012" : "01", FAILURES[third]);
    }
}

static void test_frames_of_other_jobs_are_dropped(void **state)
{
    (void)state;
    Bytes script = {0};
    bytes_append(&script, "\3abc", 4);
    script_add(&script, 99, GREETINGS, "", 0);
    add_count(&script, 0);
    assert_received(&script, "0", "script has ended");
}

static void test_a_message_of_the_wrong_size_is_refused(void **state)
{
    (void)state;
    for (size_t size = 0; size <= 16; size++) {
        Bytes script = {0};
        script_add(&script, 3, GREETINGS, (char[16]){7}, size);
        assert_received(&script, size == 8 ? "7" : "",
                        size == 8 ? "script has ended" : "the peer sent a malformed message");
    }
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

static void test_a_callback_set_after_a_failure_is_called(void **state)
{
    (void)state;
    Messenger *messenger = scripted_messenger("", 0);
    Message message;
    int calls = 0;
    assert_false(messenger_take(messenger, 1, KIND_BIT(3), clock_seconds() + 60, &message));
    messenger_watch(messenger, (Watchdog){.abort = count_call, .context = &calls});
    assert_int_equal(calls, 1);
    messenger_close(messenger);
}

/* The handler stops the signals after a while, since a slow machine would otherwise do nothing
 * else. */
static void count_signal(int number)
{
    static _Atomic int count;
    (void)number;
    if (++count == 3000)
        alarm(0);
}

static void test_zeromq_loses_no_frame_to_signals(void **state)
{
    (void)state;
    char folder[] = "/tmp/pipeline-XXXXXX";
    Strings endpoints = {0};
    Error error;
    assert_non_null(mkdtemp(folder));
    strings_add(&endpoints, path_join(folder, "0").text);
    Transport *ends[2];
    for (uint32_t rank = 0; rank < 2; rank++)
        assert_non_null(ends[rank] =
                            zmq_open(&(ZmqSetup){rank, 2, &endpoints, NULL, false, 1}, &error));

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL);
    ualarm(50, 50);
    uint64_t sent = 0;
    for (double end = clock_seconds() + 0.1; clock_seconds() < end; sent++) {
        Bytes frame = {0};
        bytes_append(&frame, &(Envelope){.from = 1, .number = sent}, sizeof(Envelope));
        assert_true(ends[1]->send(ends[1], 0, &frame));
    }
    double deadline = clock_seconds() + 120;
    for (uint64_t received = 0; received < sent;) {
        assert_true(clock_seconds() < deadline);
        Bytes frame = {0};
        if (ends[0]->receive(ends[0], 1, &frame, &(uint32_t){0}, &error) == ARRIVAL_NONE)
            continue;
        assert_int_equal(frame.size, sizeof(Envelope));
        assert_int_equal(((Envelope *)frame.data)->number, received++);
        bytes_free(&frame);
    }
    ualarm(0, 0);
    for (uint32_t rank = 0; rank < 2; rank++)
        ends[rank]->close(ends[rank], true);
    assert_true(path_remove(folder, &error));
    strings_free(&endpoints);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_frame_is_never_taken_twice_or_skipped),
        cmocka_unit_test(test_frames_of_other_jobs_are_dropped),
        cmocka_unit_test(test_a_message_of_the_wrong_size_is_refused),
        cmocka_unit_test(test_a_callback_set_after_a_failure_is_called),
        cmocka_unit_test(test_zeromq_loses_no_frame_to_signals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
