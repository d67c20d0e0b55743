/* data.max_bad: which bad records are skipped, and which one is too many. */
#pragma once

#include "pipeline/loader/input_stream.h"

/* Start from a zeroed one with `limit` set. */
typedef struct BadRecords {
    Amount limit;
    bool is_quiet;                     /* skipped records are not logged */
    uint64_t window_start, window_bad; /* of a live input */
    uint64_t reported;
} BadRecords;

/* Returns true if the record may be skipped. `totals` already includes it. The error names it. */
bool bad_records_admit(BadRecords *records, const Totals *totals, bool live, const Taken *bad,
                       Error *error);

/* Call at the end of all inputs, when a percentage limit can be checked exactly. */
bool bad_records_conclude(const BadRecords *records, const Totals *totals, Error *error);

/* Appends the record's line for the rejects file. */
void bad_records_describe(Bytes *out, const Totals *totals, const Taken *bad);
