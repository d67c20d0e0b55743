#include "trainer/tasks/loading.h"

#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "readers/sources/sources.h"

#include <stdlib.h>

LoaderOptions loading_once(const Decoding *decoding, const Strings *names)
{
    return (LoaderOptions){.schedule = {.names = names, .expand = sources_expand},
                           .decoding = *decoding,
                           .open_decoder = formats_open,
                           .batch_size = SCORING_BATCH};
}

/* train.batch_tokens applies only to texts, which have a codec, and data.negatives only to
 * clicks. */
LoaderOptions loading_for_training(const Decoding *decoding)
{
    const Config *config = decoding->config;
    LoaderOptions loading = loading_once(decoding, &config->data.train);
    loading.schedule.training = true;
    loading.split = SPLIT_TRAIN;
    if (decoding->codec)
        loading.batch_tokens = config->train.batch_tokens;
    else if (config->data.negatives < 1)
        loading.negatives = config->data.negatives;
    loading.batch_size = loading.batch_tokens ? loading.batch_tokens : config->train.batch_size;
    return loading;
}

static Features *features_of(Batch *batch)
{
    if (!batch->features)
        batch->features = memory_allocate(1, sizeof(Features));
    return batch->features;
}

static void limit_time(Batch *batch)
{
    Features *features = batch->features;
    const BatchTime *allowed = &batch->time;
    if (features->time == NO_TIME)
        return;
    if (features->time < allowed->earliest)
        features->time = allowed->now;
    features->time = MINIMUM(features->time, allowed->latest) + allowed->shift;
}

static void collate(const void *collator, Batch *batch)
{
    features_collate(collator, &batch->examples, features_of(batch));
    limit_time(batch);
}

static void collate_slice(const void *collator, Batch *batch)
{
    features_collate_slice(collator, &batch->examples, features_of(batch));
    limit_time(batch);
}

static void discard(const void *collator, void *features)
{
    features_free(collator, features);
    free(features);
}

Preparer loading_collate(const Collator *collator)
{
    return (Preparer){collate, discard, collator};
}

Preparer loading_collate_slice(const Collator *collator)
{
    return (Preparer){collate_slice, discard, collator};
}
