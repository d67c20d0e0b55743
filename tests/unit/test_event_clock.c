/* The event clock under random streams with wrong times and true gaps. */
#include "tests/unit/support.h"

#include "pipeline/base/random.h"
#include "pipeline/loader/event_clock.h"
#include "pipeline/loader/examples.h"

#include <string.h>

enum { SEEDS = 50, RECORDS = 20000, WARM_UP = 2000, TOLERANCE = 10000, MOST_LEAD = 1000 };

static const ClockRule RULE = {TOLERANCE, 0, INT64_MAX, MOST_LEAD, false};
static const int64_t START = INT64_C(1767268800000), HOUR = 3600000;

static int64_t draw(uint64_t seed, uint64_t index, uint32_t below)
{
    return random_below(random_at(seed, index), below);
}

/* Three in ten records are from an hour to a year off, in either direction. */
static void test_a_minority_cannot_move_it(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        EventClock clock = {0};
        int64_t truth = START;
        uint64_t wrong = 0, found = 0;
        for (uint64_t i = 0; i < RECORDS; i++) {
            truth += draw(seed, 3 * i, 100);
            bool is_wrong = i >= WARM_UP && i < RECORDS - WARM_UP && draw(seed, 3 * i + 1, 10) < 3;
            int64_t error = is_wrong ? HOUR * (25 + draw(seed, 3 * i + 2, 9000)) : 0;
            wrong += is_wrong;
            found += event_clock_note(&clock, &RULE, truth + (seed % 2 ? error : -error), NO_TIME)
                         .outliers;
            assert_true(clock.now <= truth && clock.now > truth - TOLERANCE);
            assert_true(event_clock_reached(&clock) <= truth);
        }
        assert_true(found <= wrong && found > wrong / 2);
    }
}

static void test_a_true_gap_is_crossed_despite_outliers(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        EventClock clock = {0};
        int64_t truth = START;
        for (uint64_t i = 0; i < WARM_UP + 3 * MOST_LEAD; i++) {
            truth += i == WARM_UP ? 48 * HOUR : draw(seed, 2 * i, 100);
            bool is_wrong = i > WARM_UP / 2 && !draw(seed, 2 * i + 1, 10);
            event_clock_note(&clock, &RULE, truth + is_wrong * 9000 * HOUR, NO_TIME);
            assert_true(clock.now <= truth);
        }
        assert_true(clock.now > truth - TOLERANCE);
    }
}

static void test_sparse_records_need_no_vote(void **state)
{
    (void)state;
    EventClock clock = {0};
    for (int64_t day = 0; day < 1000; day++) {
        assert_int_equal(event_clock_note(&clock, &RULE, START + 24 * HOUR * day, NO_TIME).outliers,
                         0);
        assert_true(day < 2 || clock.now == START + 24 * HOUR * (day - 1));
    }
}

static void test_a_saved_clock_goes_on_alike_with_any_times(void **state)
{
    (void)state;
    static const int64_t EXTREMES[] = {INT64_MAX, INT64_MIN + 1, 0};
    EventClock whole = {0}, resumed = {0};
    for (uint64_t i = 0; i < RECORDS; i++) {
        int64_t time = draw(1, i, 4) ? START + (int64_t)(i / 3000) * HOUR : EXTREMES[i % 3];
        event_clock_note(&whole, &RULE, time, NO_TIME);
        event_clock_note(&resumed, &RULE, time, NO_TIME);
        json_t *saved = event_clock_save(&resumed);
        resumed = event_clock_load(saved);
        json_decref(saved);
        assert_memory_equal(&whole, &resumed, sizeof whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_minority_cannot_move_it),
        cmocka_unit_test(test_a_true_gap_is_crossed_despite_outliers),
        cmocka_unit_test(test_sparse_records_need_no_vote),
        cmocka_unit_test(test_a_saved_clock_goes_on_alike_with_any_times),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
