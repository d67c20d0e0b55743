/* Turns the MODEL of a command line into a local folder. A model in an object store is copied to a
 * temporary folder, which then follows the store. Each version appears there by one rename. */
#pragma once

#include "pipeline/base/files.h"

typedef struct ModelSource {
    Path folder;
    Path url;        /* empty if the model is not in a store */
    uint64_t copied; /* the newest version in `folder`, or 0 */
    uint64_t single; /* a hash of the listing of a model that is no chain, once it is copied */
} ModelSource;

/* It copies nothing from a store yet. */
bool model_source_open(ModelSource *source, const char *name, const Strings *overrides,
                       Error *error);
void model_source_close(ModelSource *source);

/* Copies what is new, up to the version `pin` if that is not 0. The URL may name what publish.to
 * names, a model's own folder, or a folder with model/ in it. That there is no model yet is an
 * error only if one is `required`. `seconds` is as in Patience. */
bool model_source_update(ModelSource *source, bool required, uint64_t pin, double seconds,
                         Error *error);

/* Copies the newest model, which must exist. The model's own settings are not known yet, so
 * job.store_timeout is taken from the overrides. */
bool model_source_fetch(ModelSource *source, const Strings *overrides, Error *error);
