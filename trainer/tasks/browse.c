#include "trainer/tasks/browse.h"

#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/tasks/loading.h"

#include <math.h>

enum { BATCH_SIZE = 1024 };

bool browse(Browsing *browsing, Error *error)
{
    LoaderOptions loading = loading_once(&browsing->decoding, browsing->names);
    loading.batch_size = MINIMUM(browsing->most, BATCH_SIZE);
    if (browsing->as_training)
        loading = loading_for_training(&browsing->decoding);
    loading.negatives = 0;
    DataLoader *loader = loader_open(&loading, error);
    Next next = loader ? NEXT_BATCH : NEXT_FAILED;
    for (uint64_t seen = 0; next == NEXT_BATCH && seen < browsing->most;) {
        Batch *batch;
        if ((next = loader_next(loader, INFINITY, &batch, error)) != NEXT_BATCH)
            break;
        seen += batch->examples.count;
        loader_advance(loader, batch);
        if (browsing->each && !browsing->each(browsing->context, batch, error))
            next = NEXT_FAILED;
    }
    if (loader) {
        browsing->format = loader_layout(loader, &browsing->columns);
        browsing->synthetic = inputs_are_synthetic(loader_inputs(loader));
    }
    loader_close(loader);
    return next != NEXT_FAILED;
}
