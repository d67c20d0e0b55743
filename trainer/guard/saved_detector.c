/* A detector's state in a checkpoint. */
#include "trainer/guard/detector.h"
#include "trainer/guard/detector_state.h"

void detector_save(const Detector *detector, Bytes *out)
{
    words_put(out, detector->signature);
    words_put(out, detector->count);
    words_put_array(out, &detector->summary, sizeof detector->summary);
    for (size_t i = 0; i < detector->count; i++) {
        const Subject *subject = &detector->subjects[i];
        size_t ids = subject->kind == SIGNAL_KNOWN ? detector->ids_per_field : 0;
        words_put(out, subject->key);
        words_put(out, ids);
        words_put_array(out, &detector->watched[i], sizeof(Watched));
        if (ids)
            words_put_array(out, detector->ids + subject->field->category * ids,
                            ids * sizeof(RecentId));
    }
}

/* It skips a signal that the detector lacks. */
static void load_signal(Detector *detector, WordReader *reader)
{
    uint64_t key = words_take(reader), id_count = words_take(reader);
    const Watched *watched = words_take_array(reader, 1, sizeof *watched);
    const RecentId *ids = id_count ? words_take_array(reader, id_count, sizeof *ids) : NULL;
    for (size_t i = 0; !reader->has_failed && i < detector->count; i++) {
        const Subject *subject = &detector->subjects[i];
        if (subject->key != key ||
            id_count != (subject->kind == SIGNAL_KNOWN ? detector->ids_per_field : 0))
            continue;
        detector->watched[i] = *watched;
        if (ids)
            memcpy(detector->ids + subject->field->category * id_count, ids,
                   id_count * sizeof *ids);
        return;
    }
}

bool detector_load(Detector *detector, WordReader *reader)
{
    bool is_same = words_take(reader) == detector->signature;
    uint64_t count = words_take(reader);
    const Summary *saved = words_take_array(reader, 1, sizeof *saved);
    if (!saved || !(is_same || saved->is_tripped))
        return false;
    Summary summary = *saved;
    summary.cause_count = 0; /* they have been reported */
    for (uint64_t i = 0; i < count && !reader->has_failed; i++)
        load_signal(detector, reader);
    if (reader->has_failed)
        detector_start_over(detector);
    else
        detector->summary = summary;
    return !reader->has_failed;
}
