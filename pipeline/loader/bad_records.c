#include "pipeline/loader/bad_records.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <string.h>

/* A percentage limit is checked over at least SHARE_WINDOW records, or for a live input over
 * windows of exactly that many. */
enum { SHARE_WINDOW = 100000, MOST_REPORTED = 5, LONGEST_KEPT = 64 << 10 };

bool bad_records_admit(BadRecords *records, const Totals *totals, bool live, const Taken *bad,
                       Error *error)
{
    uint64_t seen = totals->records + totals->bad;
    if (!records->window_bad || seen - records->window_start >= SHARE_WINDOW) {
        records->window_start = seen;
        records->window_bad = 0;
    }
    records->window_bad++;

    const Amount *limit = &records->limit;
    bool by_share = limit->share > 0;
    uint64_t count = by_share && live ? records->window_bad : totals->bad;
    double whole = live ? SHARE_WINDOW : (double)MAXIMUM(seen, SHARE_WINDOW);
    if (by_share ? (double)count <= MAXIMUM(limit->share * whole, 1) : count <= limit->count) {
        if (!records->is_quiet && records->reported++ < MOST_REPORTED)
            log_warning("skipping %s: %s%s", bad->place.data, bad->reason,
                        records->reported == MOST_REPORTED ? " (further ones are only counted)"
                                                           : "");
        return true;
    }
    error_set(error, "%s: %s", bad->place.data, bad->reason);
    if (!by_share && !limit->count)
        return error_hint(error, "To skip such records, set data.max_bad.");
    return error_hint(error,
                      "That makes %" PRIu64 " bad records, which is more than data.max_bad allows.",
                      count);
}

bool bad_records_conclude(const BadRecords *records, const Totals *totals, Error *error)
{
    uint64_t seen = totals->records + totals->bad;
    for (Drop why = 0; !seen && why < DROPS; why++)
        if (totals->dropped[why])
            return error_set(error, "no example is left: %" PRIu64 " records %s",
                             totals->dropped[why], DROP_REASONS[why]);
    if (!totals->records)
        return error_set(error, totals->bad ? "every record is bad" : "the inputs hold no records");
    if (records->limit.share == 0 || (double)totals->bad <= records->limit.share * (double)seen)
        return true;
    return error_set(error,
                     "%" PRIu64 " of %" PRIu64 " records are bad, which is more than the "
                     "%g%% of data.max_bad",
                     totals->bad, seen, 100 * records->limit.share);
}

void bad_records_describe(Bytes *out, const Totals *totals, const Taken *bad)
{
    size_t size = bad->size;
    while (size && (bad->text[size - 1] == '\n' || bad->text[size - 1] == '\r'))
        size--;
    bytes_print(out, "{\"number\": %" PRIu64 ", \"place\": ", totals->bad);
    bytes_append_json(out, bad->place.data, bad->place.size);
    bytes_print(out, ", \"reason\": ");
    bytes_append_json(out, bad->reason, strlen(bad->reason));
    bytes_print(out, ", \"record\": ");
    bytes_append_json(out, bad->text, MINIMUM(size, LONGEST_KEPT));
    bytes_print(out, "%s}\n", size > LONGEST_KEPT ? ", \"cut\": true" : "");
}
