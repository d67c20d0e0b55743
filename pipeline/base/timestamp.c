#include "pipeline/base/timestamp.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool take_digits(const char **text, int fewest, int most, int *value)
{
    int count = 0;
    for (*value = 0; count < most && is_digit(**text); count++)
        *value = *value * 10 + *(*text)++ - '0';
    return count >= fewest;
}

static bool take(const char **text, const char *any_of)
{
    bool found = **text && strchr(any_of, **text);
    *text += found;
    return found;
}

static int take_milliseconds(const char **text)
{
    int milliseconds = 0;
    if (take(text, ".,"))
        for (int worth = 100; is_digit(**text); worth /= 10)
            milliseconds += worth * (*(*text)++ - '0');
    return milliseconds;
}

static bool take_zone(const char **text, int *seconds_east)
{
    int hours, minutes = 0;
    take(text, " ");
    if (!strncmp(*text, "UTC", 3) || !strncmp(*text, "GMT", 3))
        *text += 3;
    int sign = **text == '-' ? -1 : 1;
    if (take(text, "Zz") || !take(text, "+-"))
        return true;
    if (!take_digits(text, 2, 2, &hours) ||
        ((take(text, ":") || **text) && !take_digits(text, 2, 2, &minutes)))
        return false;
    *seconds_east = sign * (hours * 3600 + minutes * 60);
    return hours < 24 && minutes < 60;
}

/* The first day of a month, in days since 1970. `month` is 0 for January 1970. */
static int64_t compute_first_day(int64_t month)
{
    enum { DAY = 24 * 3600 };
    struct tm date = {.tm_year = (int)(70 + month / 12), .tm_mon = (int)(month % 12), .tm_mday = 1};
    /* Rounding removes the leap seconds that timegm counts if TZ names a zone under right/. */
    int64_t seconds = timegm(&date);
    return (seconds + (seconds < 0 ? -DAY : DAY) / 2) / DAY;
}

/* timegm is slow and takes a global lock, so its results are cached for the years 1900 to 2310.
 * Threads that race for an entry store the same value. */
static int64_t first_day(int64_t month)
{
    enum { CACHED_MONTHS = 4096, FIRST_CACHED = -70 * 12 };
    static _Atomic int32_t cache[CACHED_MONTHS - FIRST_CACHED]; /* odd once known: 2 * day + 1 */
    if (month < FIRST_CACHED || month >= CACHED_MONTHS)
        return compute_first_day(month);
    int32_t entry = atomic_load_explicit(&cache[month - FIRST_CACHED], memory_order_relaxed);
    if (!entry) {
        entry = (int32_t)(2 * compute_first_day(month) + 1);
        atomic_store_explicit(&cache[month - FIRST_CACHED], entry, memory_order_relaxed);
    }
    return (entry - 1) / 2;
}

/* Fails for a date or time that does not exist, such as February 30. */
static bool from_calendar(const struct tm *date, int milliseconds, int seconds_east, int64_t *time)
{
    if (date->tm_mon < 0 || date->tm_mon > 11 || date->tm_mday < 1 || date->tm_hour > 23 ||
        date->tm_min > 59 || date->tm_sec > 60)
        return false;
    int64_t month = (date->tm_year - INT64_C(70)) * 12 + date->tm_mon;
    int64_t days = first_day(month) + date->tm_mday - 1;
    int64_t seconds = ((days * 24 + date->tm_hour) * 60 + date->tm_min) * 60 + date->tm_sec;
    *time = (seconds - seconds_east) * 1000 + milliseconds;
    return date->tm_mday <= 28 || days < first_day(month + 1);
}

static bool parse_iso(const char *text, int64_t *time)
{
    struct tm date = {0};
    int milliseconds = 0, seconds_east = 0;
    if (!take_digits(&text, 4, 4, &date.tm_year) || !take(&text, "-/") ||
        !take_digits(&text, 1, 2, &date.tm_mon) || !take(&text, "-/") ||
        !take_digits(&text, 1, 2, &date.tm_mday))
        return false;
    date.tm_year -= 1900;
    date.tm_mon--;
    if (take(&text, "Tt ")) {
        if (!take_digits(&text, 1, 2, &date.tm_hour) || !take(&text, ":") ||
            !take_digits(&text, 2, 2, &date.tm_min) ||
            (take(&text, ":") && !take_digits(&text, 2, 2, &date.tm_sec)))
            return false;
        milliseconds = take_milliseconds(&text);
        if (!take_zone(&text, &seconds_east))
            return false;
    }
    return !*text && from_calendar(&date, milliseconds, seconds_east, time);
}

static bool parse_epoch(const char *text, int64_t *time)
{
    uint64_t count = 0;
    int digits = 0;
    for (; digits < 19 && is_digit(*text); digits++)
        count = count * 10 + (uint64_t)(*text++ - '0');
    uint64_t fraction = (uint64_t)take_milliseconds(&text);
    if (digits <= 11)
        count = count * 1000 + fraction; /* from seconds */
    else if (digits > 17)
        count /= 1000000; /* from nanoseconds */
    else if (digits > 14)
        count /= 1000; /* from microseconds */
    *time = (int64_t)count;
    return digits && !*text;
}

static bool parse_by_pattern(const char *text, const char *pattern, int64_t *time)
{
    struct tm date = {.tm_year = 70, .tm_mday = 1};
    if (!(text = strptime(text, pattern, &date)))
        return false;
    int milliseconds = take_milliseconds(&text);
    return !*text && from_calendar(&date, milliseconds, (int)date.tm_gmtoff, time);
}

bool timestamp_parse(const char *text, size_t size, const char *pattern, int64_t *time)
{
    char copy[96];
    if (size >= sizeof copy || memchr(text, 0, size))
        return false;
    memcpy(copy, text, size);
    copy[size] = '\0';
    if (pattern)
        return strcmp(pattern, "%s") ? parse_by_pattern(copy, pattern, time)
                                     : parse_epoch(copy, time);

    /* 20240301 and a spreadsheet's 45352.5 are dates, so they are not read as seconds since 1970.
     */
    size_t digits = strspn(copy, "0123456789");
    bool is_other_date = digits == 8 || (digits == 5 && copy[digits]);
    return !is_other_date && (parse_epoch(copy, time) || parse_iso(copy, time));
}

TimestampText timestamp_format(int64_t time)
{
    TimestampText out = {""};
    time_t seconds = time / 1000 - (time % 1000 < 0);
    struct tm date = {0};
    gmtime_r(&seconds, &date);
    size_t size = strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", &date);
    snprintf(out.text + size, sizeof out.text - size, ".%03dZ", (int)(time - seconds * 1000));
    return out;
}

int64_t timestamp_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
