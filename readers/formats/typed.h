/* Values that come with a type, as in Parquet, Avro and Protobuf. Each gives a field what the same
 * value gives when it is written as text, so that every format yields the same examples. A null is
 * given by calling nothing. A string goes to row_put_cell, or to row_put if it is in a list. */
#pragma once

#include "readers/formats/row.h"

bool row_put_integer(Row *row, const Field *field, int64_t value);
bool row_put_unsigned(Row *row, const Field *field, uint64_t value);
bool row_put_boolean(Row *row, const Field *field, bool value);

/* NaN is missing. As a category, a real is the shortest text that reads back as the same one. */
bool row_put_float(Row *row, const Field *field, float value);
bool row_put_double(Row *row, const Field *field, double value);

/* The value is unscaled / 10^scale. */
bool row_put_decimal(Row *row, const Field *field, __int128 unscaled, int scale);

/* Writes 16 bytes as 36 hex digits and hyphens, and a NUL. */
void uuid_format(char *text, const unsigned char *bytes);

/* Since 1970, in UTC. As a category they are 2026-01-31 and 2026-01-31 12:00:00.250000. */
bool row_put_date(Row *row, const Field *field, int64_t days);
bool row_put_timestamp(Row *row, const Field *field, int64_t ticks, int64_t ticks_per_second);

/* Whatever the unit, they are 12:00:00 or 12:00:00.250000, and a number of seconds. */
bool row_put_time_of_day(Row *row, const Field *field, int64_t ticks, int64_t ticks_per_second);
bool row_put_duration(Row *row, const Field *field, __int128 ticks, int64_t ticks_per_second);
