#include "trainer/tasks/ctr/guess_time.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/tasks/init/words.h"

#include <stdio.h>

enum { LONGEST_ROLE = 48 };

static const int64_t YEAR_1990 = 631152000000, YEAR_2100 = 4102444800000;

/* With a length, every value must have it. */
static bool all_fit(const Column *column, const char *pattern, size_t length)
{
    for (const Value *value = column->values; value < column->values + column->distinct; value++) {
        int64_t time;
        size_t size = strlen(value->text);
        if ((length && size != length) || !timestamp_parse(value->text, size, pattern, &time) ||
            time < YEAR_1990 || time > YEAR_2100)
            return false;
    }
    return true;
}

static bool try_pattern(Column *column, const char *date, const char *clock, size_t length)
{
    char role[LONGEST_ROLE];
    snprintf(role, sizeof role, "time %s%s", date, clock);
    if (!all_fit(column, role + strlen("time "), length))
        return false;
    column_decide(column, role, "dates such as %.40s", column->values->text);
    return true;
}

static bool guess_digits(Column *column)
{
    static const struct {
        const char *pattern;
        size_t length;
    } PATTERNS[] = {{"%Y%m%d", 8}, {"%y%m%d%H", 8}, {"%Y%m%d%H", 10}, {"%Y%m%d%H%M%S", 14}};
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (try_pattern(column, PATTERNS[i].pattern, "", PATTERNS[i].length))
            return true;
    if (!all_fit(column, NULL, 0))
        return false;
    column_decide(column, "time", "times since 1970, such as %.40s", column->values->text);
    return true;
}

/* Of two orders that both fit, the first is taken. A clock with AM and PM shows the American one.
 */
static bool guess_written_date(Column *column)
{
    static const char *const DATES[][2] = {{"%m/%d/%Y", "%d/%m/%Y"},
                                           {"%m/%d/%y", "%d/%m/%y"},
                                           {"%d-%m-%Y", "%m-%d-%Y"},
                                           {"%d.%m.%Y"},
                                           {"%d-%b-%Y"},
                                           {"%d-%b-%y"},
                                           {"%d %b %Y"},
                                           {"%b %d, %Y"}};
    static const char *const CLOCKS[] = {"", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"};
    for (size_t date = 0; date < COUNT_OF(DATES); date++)
        for (size_t clock = 0; clock < COUNT_OF(CLOCKS); clock++) {
            const char *usual = DATES[date][0], *other = DATES[date][1];
            bool other_fits = other && try_pattern(column, other, CLOCKS[clock], 0);
            bool usual_fits = try_pattern(column, usual, CLOCKS[clock], 0);
            if (usual_fits && other_fits && !strchr(CLOCKS[clock], 'p'))
                column_warn(column, "the dates of %s are read as %s, but they could also be %s",
                            column->name, usual, other);
            if (usual_fits || other_fits)
                return true;
        }
    return false;
}

bool guess_time(Column *column, bool needs_no_name)
{
    if (column->dates == column->total) {
        column_decide(column, "time", "dates such as %.40s", column->values->text);
        return true;
    }
    bool is_named =
        name_has(column->bare_name, "time timestamp ts date datetime day hour dt epoch at ");
    if (column->numbers == column->total && (is_named || needs_no_name) && guess_digits(column))
        return true;
    return (is_named || !column->numbers) && guess_written_date(column);
}
