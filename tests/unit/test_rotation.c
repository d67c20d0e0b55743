/* The names of rotated logs. */
#include "tests/unit/support.h"

#include "pipeline/base/memory.h"
#include "pipeline/loader/rotation.h"

#include <string.h>

static void test_a_rotated_log_has_its_logs_stem(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"in/app.log", "in/app.log"},
        {"in/app.log.12.gz", "in/app.log"},
        {"in/access_log.1", "in/access_log"},
        {"in/access_log-20260101.zst", "in/access_log"},
        {"in/web-2.log.2026-01-01_13", "in/web-2.log"},
        {"in/web_2-20260101", "in/web_2"},
        {"in/day_1.gz", "in/day_1"},
        {"in/part-00001", "in/part-00001"},
        {"in/clicks-2026-01-01.csv", "in/clicks-2026-01-01.csv"},
        {"in/2026-01-01/3", "in/2026-01-01/3"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_int_equal(rotation_stem_size(CASES[i][0]), strlen(CASES[i][1]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_rotated_log_has_its_logs_stem)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
