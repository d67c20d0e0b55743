/* Models by name, from the cache that Hugging Face's own tools keep. What is missing is downloaded.
 * HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE mean what they mean to those. */
#pragma once

#include "pipeline/base/files.h"

/* The folder that hf:OWNER/NAME stands for. Any other name is a path already, and stands for
 * itself. */
bool hf_hub_resolve(const char *name, bool with_weights, Path *folder, Error *error);
