#include "readers/formats/typed.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LONGEST_TEXT = 128, MOST_SCALE = 76, SECONDS_PER_DAY = 86400 };

/* The first second of the year 1, and the last of 9999. */
static const int64_t FIRST_SECOND = -62135596800, LAST_SECOND = 253402300799;

typedef struct Text {
    char bytes[LONGEST_TEXT + BYTES_PADDING];
} Text;

static bool put_digits(Row *row, const Field *field, uint64_t size, bool is_negative)
{
    char bytes[24 + BYTES_PADDING] = "", *end = bytes + 24, *at = end;
    do
        *--at = (char)('0' + size % 10);
    while (size /= 10);
    if (is_negative)
        *--at = '-';
    return row_put(row, field, slice_between(at, end));
}

bool row_put_integer(Row *row, const Field *field, int64_t value)
{
    if (field->direct_roles == ROLE_NUMBER)
        return row_put_number(row, field, (float)value);
    return put_digits(row, field, value < 0 ? -(uint64_t)value : (uint64_t)value, value < 0);
}

bool row_put_unsigned(Row *row, const Field *field, uint64_t value)
{
    if (field->direct_roles == ROLE_NUMBER)
        return row_put_number(row, field, (float)value);
    return put_digits(row, field, value, false);
}

bool row_put_boolean(Row *row, const Field *field, bool value)
{
    static const char WORDS[2][8 + BYTES_PADDING] = {"false", "true"};
    return row_put(row, field, (Slice){WORDS[value], strlen(WORDS[value])});
}

static bool put_real(Row *row, const Field *field, double value, bool is_float)
{
    if (field->direct_roles == ROLE_NUMBER && !(fabs(value) > FLT_MAX))
        return row_put_number(row, field, (float)value);
    if (value == trunc(value) && fabs(value) < 1e16)
        return row_put_integer(row, field, (int64_t)value);
    Text text = {""};
    for (int digits = is_float ? FLT_DIG : DBL_DIG; !isnan(value) && digits <= DBL_DECIMAL_DIG;
         digits++) {
        snprintf(text.bytes, LONGEST_TEXT, "%.*g", digits, value);
        if (is_float ? strtof(text.bytes, NULL) == value : strtod(text.bytes, NULL) == value)
            break;
    }
    return row_put(row, field, (Slice){text.bytes, strlen(text.bytes)});
}

bool row_put_float(Row *row, const Field *field, float value)
{
    return put_real(row, field, value, true);
}

bool row_put_double(Row *row, const Field *field, double value)
{
    return put_real(row, field, value, false);
}

bool row_put_decimal(Row *row, const Field *field, __int128 unscaled, int scale)
{
    if (abs(scale) > MOST_SCALE)
        return row_fail(row, field, "a decimal's scale is %d, and may be up to %d", scale,
                        MOST_SCALE);
    Text text = {""};
    char *end = text.bytes + LONGEST_TEXT, *at = end;
    unsigned __int128 size =
        unscaled < 0 ? -(unsigned __int128)unscaled : (unsigned __int128)unscaled;
    for (int zeros = -scale; size && zeros > 0; zeros--)
        *--at = '0';
    for (int digits = 0; size || digits <= scale || !digits; digits++, size /= 10) {
        if (digits && digits == scale)
            *--at = '.';
        *--at = (char)('0' + (int)(size % 10));
    }
    if (unscaled < 0)
        *--at = '-';
    return row_put(row, field, slice_between(at, end));
}

void uuid_format(char *text, const unsigned char *bytes)
{
    for (int i = 0; i < 16; i++)
        text += snprintf(text, sizeof "-00", "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
                         bytes[i]);
}

static bool put_moment(Row *row, const Field *field, int64_t seconds, int64_t microseconds,
                       bool is_date)
{
    if (seconds < FIRST_SECOND || seconds > LAST_SECOND)
        return row_fail(row, field, "its time is not in the years 1 to 9999");
    if (field->direct_roles == ROLE_TIME) {
        row->context->time = seconds * 1000 + microseconds / 1000;
        row->filled_roles |= ROLE_TIME;
        return true;
    }
    struct tm parts;
    gmtime_r(&(time_t){seconds}, &parts);
    Text text = {""};
    int size = snprintf(text.bytes, LONGEST_TEXT, "%04d-%02d-%02d %02d:%02d:%02d.%06d",
                        parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday, parts.tm_hour,
                        parts.tm_min, parts.tm_sec, (int)microseconds);
    if (is_date)
        size = sizeof "2026-01-31" - 1;
    else if (!microseconds)
        size = sizeof "2026-01-31 12:00:00" - 1;
    return row_put(row, field, (Slice){text.bytes, (size_t)size});
}

bool row_put_date(Row *row, const Field *field, int64_t days)
{
    bool is_in_range = days > FIRST_SECOND && days < LAST_SECOND;
    return put_moment(row, field, is_in_range ? days * SECONDS_PER_DAY : INT64_MAX, 0, true);
}

bool row_put_timestamp(Row *row, const Field *field, int64_t ticks, int64_t ticks_per_second)
{
    int64_t seconds = ticks / ticks_per_second, rest = ticks % ticks_per_second;
    if (rest < 0) {
        seconds--;
        rest += ticks_per_second;
    }
    return put_moment(row, field, seconds, rest * 1000000 / ticks_per_second, false);
}

bool row_put_time_of_day(Row *row, const Field *field, int64_t ticks, int64_t ticks_per_second)
{
    if (ticks < 0 || ticks / ticks_per_second > SECONDS_PER_DAY)
        return row_fail(row, field, "its time is not within a day");
    int seconds = (int)(ticks / ticks_per_second);
    int microseconds = (int)(ticks % ticks_per_second * 1000000 / ticks_per_second);
    Text text = {""};
    int size = snprintf(text.bytes, LONGEST_TEXT, "%02d:%02d:%02d.%06d", seconds / 3600,
                        seconds / 60 % 60, seconds % 60, microseconds);
    return row_put(row, field,
                   (Slice){text.bytes, microseconds ? (size_t)size : sizeof "12:00:00" - 1});
}

bool row_put_duration(Row *row, const Field *field, __int128 ticks, int64_t ticks_per_second)
{
    int scale = 0;
    for (; ticks_per_second > 1; ticks_per_second /= 10)
        scale++;
    for (; scale && ticks % 10 == 0; scale--)
        ticks /= 10;
    return row_put_decimal(row, field, ticks, scale);
}
