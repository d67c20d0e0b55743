#include "pipeline/base/timestamp.h"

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

/* Counts from March, so that a leap day ends its year. */
static int64_t days_since_1970(int64_t year, int month, int day)
{
    year += 400 - (month <= 2);
    int from_march = (month + 9) % 12;
    return year * 365 + year / 4 - year / 100 + year / 400 + (153 * from_march + 2) / 5 + day -
           865566;
}

static bool from_calendar(const struct tm *date, int milliseconds, int seconds_east, int64_t *time)
{
    int year = date->tm_year + 1900, month = date->tm_mon + 1;
    if (month < 1 || month > 12 || date->tm_mday < 1 || date->tm_hour > 23 || date->tm_min > 59 ||
        date->tm_sec > 60)
        return false;
    int64_t days = days_since_1970(year, month, date->tm_mday);
    int64_t seconds = ((days * 24 + date->tm_hour) * 60 + date->tm_min) * 60 + date->tm_sec;
    *time = (seconds - seconds_east) * 1000 + milliseconds;
    return days < days_since_1970(year + month / 12, month % 12 + 1, 1);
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

static bool parse_count(const char *text, int64_t *time)
{
    uint64_t count = 0;
    int digits = 0;
    for (; digits < 19 && is_digit(*text); digits++)
        count = count * 10 + (uint64_t)(*text++ - '0');
    uint64_t fraction = (uint64_t)take_milliseconds(&text);
    *time = (int64_t)(digits <= 11   ? count * 1000 + fraction
                      : digits <= 14 ? count
                      : digits <= 17 ? count / 1000
                                     : count / 1000000);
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
                                     : parse_count(copy, time);

    /* 20240301 and a spreadsheet's 45352.5 are dates, and not moments of 1970. */
    size_t digits = strspn(copy, "0123456789");
    bool is_other_date = digits == 8 || (digits == 5 && copy[digits]);
    return !is_other_date && (parse_count(copy, time) || parse_iso(copy, time));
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
