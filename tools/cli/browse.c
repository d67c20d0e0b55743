#include "tools/cli/browse.h"

#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/loop/evaluate.h"

#include <math.h>

enum { BATCH_SIZE = 1024 };

bool browse(Browsing *browsing, Error *error)
{
    Reading reading = reading_of(&browsing->decoding, browsing->names);
    reading.batch_size = MINIMUM(browsing->most, BATCH_SIZE);
    if (browsing->as_training)
        reading_set_training(&reading);
    reading.negatives = 0;
    Reader *reader = reader_open(&reading, error);
    Next next = reader ? NEXT_BATCH : NEXT_FAILED;
    for (uint64_t seen = 0; next == NEXT_BATCH && seen < browsing->most;) {
        Batch *batch;
        if ((next = reader_next(reader, INFINITY, &batch, error)) != NEXT_BATCH)
            break;
        seen += batch->examples.count;
        reader_advance(reader, batch);
        if (browsing->each && !browsing->each(browsing->context, batch, error))
            next = NEXT_FAILED;
    }
    if (reader) {
        browsing->format = reader_layout(reader, &browsing->columns);
        browsing->synthetic = inputs_are_synthetic(reader_inputs(reader));
    }
    reader_close(reader);
    return next != NEXT_FAILED;
}
