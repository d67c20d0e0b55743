#include "trainer/model/features.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

void features_collate(const Collator *collator, const Examples *examples, Features *features)
{
    collator->collate(collator, examples, false, features);
}

void features_collate_slice(const Collator *collator, const Examples *global, Features *features)
{
    features->fingerprint = examples_checksum(global);
    collator->collate(collator, global, true, features);
}

size_t features_take_slice(const Collator *collator, const Examples *global, Features *features)
{
    Examples *slice = &features->slice;
    Partition own = collator->slice;
    size_t first = global->count * own.rank / own.size,
           end = global->count * (own.rank + 1) / own.size;
    if (!slice->offsets)
        examples_init(slice,
                      &(Schema){.labels = global->label_width, .numbers = global->number_width});
    slice->count = 0;
    examples_append(slice, global, first, end - first);
    return first;
}

bool features_reserve(const Collator *collator, Features *features, size_t bytes)
{
    Device *device = collator->device;
    features->size = 0;
    bytes = round_up(bytes, CACHE_LINE) + sizeof(StepDescriptor);
    if (bytes <= features->capacity)
        return true;
    if (features->staging)
        device->release_pinned(device, features->staging);
    features->staging = device->allocate_pinned(device, bytes + bytes / 8, &features->error);
    features->capacity = features->staging ? bytes + bytes / 8 : 0;
    return features->staging;
}

size_t bucket_size(size_t size, size_t per_octave, size_t unit)
{
    while (2 * unit * per_octave <= size)
        unit *= 2;
    return round_up(size, unit);
}

void *features_append(Features *features, size_t count, size_t size)
{
    void *room = features->staging + features->size;
    features->size += round_up(count * size, CACHE_LINE);
    return room;
}

bool features_check(const Features *features, Error *error)
{
    if (features->staging)
        return true;
    *error = features->error;
    return error_hint(error, "Lower train.batch_size.");
}

void features_free(const Collator *collator, Features *features)
{
    if (features->staging)
        collator->device->release_pinned(collator->device, features->staging);
    examples_free(&features->slice);
    free(features->micro_batches);
    free(features->members);
    for (Group group = 0; group < GROUPS; group++) {
        free(features->groups[group].keys);
        free(features->groups[group].fresh);
        free(features->groups[group].uses);
        free(features->groups[group].clicks);
        free(features->groups[group].starts);
        examples_free(&features->expanded[group]);
    }
}
