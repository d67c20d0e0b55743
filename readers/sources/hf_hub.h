/* Finds a model by name in the cache that Hugging Face's own tools keep, and downloads the files
 * that are missing. HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE have their
 * usual meanings. */
#pragma once

#include "pipeline/base/files.h"

/* Sets `folder` to the cached folder of hf:OWNER/NAME. Any other name is a path, and is copied
 * unchanged. */
bool hf_hub_resolve(const char *name, bool with_weights, Path *folder, Error *error);
