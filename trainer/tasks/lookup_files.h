/* Reads the side tables of [lookups] through the ordinary data loader, so they may be in any format
 * and come from any source that ends. */
#pragma once

#include "pipeline/features/stage.h"
#include "pipeline/loader/format.h"

typedef struct LookupFiles LookupFiles;

/* Reads every table, and completes the store's plan. A store that has been loaded keeps a table of
 * the same columns until the first poll, so that a partly trained shuffle window is read as it was.
 * The observer may be NULL. */
LookupFiles *lookup_files_open(FeatureStore *store, const Config *config,
                               const DecodeObserver *observer, Error *error);
void lookup_files_close(LookupFiles *files); /* which may be NULL */

/* For a data loader that trains with the store, and picks up changed tables. */
FeatureOptions lookup_files_options(LookupFiles *files);
