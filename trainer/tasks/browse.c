#include "trainer/tasks/browse.h"

#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/tasks/loading.h"
#include "trainer/tasks/value_review.h"

#include <math.h>

enum { BATCH_SIZE = 1024 };

bool browse(Browsing *browsing, Error *error)
{
    LoaderOptions loading = loading_once(&browsing->decoding, browsing->names);
    loading.batch_size = MINIMUM(browsing->most, BATCH_SIZE);
    if (browsing->as_training)
        loading = loading_for_training(&browsing->decoding);
    loading.negatives = 0;
    loading.features = browsing->features;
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
        const Position *position = loader_position(loader);
        loader_layout(loader, &browsing->layout);
        value_counts_add(&browsing->values, &position->values);
        browsing->totals = position->totals[TRAINED];
        browsing->synthetic = inputs_are_synthetic(loader_inputs(loader));
    }
    loader_close(loader);
    return next != NEXT_FAILED;
}

json_t *browsing_account(const Browsing *browsing)
{
    const FeatureStore *store = browsing->features.store;
    const Schema *schema = store ? store->plan->schema : browsing->decoding.schema;
    ValueReview review = {0};
    value_review_warn(&review, &browsing->values, schema, &browsing->totals, true);
    value_review_free(&review);
    json_t *account = json_object();
    drops_save(browsing->totals.dropped, false, account);
    json_object_set_new(account, "values", value_counts_save(&browsing->values, schema, false));
    return account;
}

void browsing_free(Browsing *browsing)
{
    input_layout_free(&browsing->layout);
    value_counts_free(&browsing->values);
}
