/* Fetches a model's files from Hugging Face's hub into the cache that huggingface_hub keeps, so
 * that either client finds what the other has downloaded:
 *
 *     models--OWNER--NAME/blobs/HASH               a file's content
 *                         snapshots/COMMIT/FILE    a link to its blob
 *                         refs/BRANCH              the commit that it last pointed to
 *                         .no_exist/COMMIT/FILE    the hub has said that there is no such file
 *     .locks/models--OWNER--NAME/HASH.lock         held while that blob is downloaded
 *
 * Any number of processes may share the cache. Every entry appears by one rename or link. */
#pragma once

#include "readers/sources/hf_request.h"

enum { LONGEST_HUB_NAME = 200 };

typedef struct HubModel {
    char name[LONGEST_HUB_NAME], revision[LONGEST_HUB_NAME], commit[LONGEST_HUB_TAG];
    Path repository, locks;
    Path folder; /* the commit's snapshot */

    bool is_reached;    /* the hub has answered */
    char offline[1024]; /* why only the cache is used; empty if the hub may be asked */
    bool insists, gave_up_early;
} HubModel;

/* Whether it starts with hf:, and is not a path that exists. */
bool hf_hub_is_name(const char *name);

/* Finds the commit of hf:OWNER/NAME or hf:OWNER/NAME@REVISION, and fetches its config.json. If the
 * hub does not answer, a branch is at the commit that the cache has for it. `commit` overrides the
 * revision unless it is empty. Unless it `insists`, a cached model is used after one failed try. */
bool hf_hub_open(HubModel *model, const char *name, const char *commit, bool insists, Error *error);

/* Whether the commit has this file, as far as can be known. Nothing is downloaded. */
bool hf_hub_find(HubModel *model, const char *file, bool *exists, Error *error);

/* Puts the file in model->folder. A missing file is an error only if it is needed. */
bool hf_hub_fetch(HubModel *model, const char *file, bool is_needed, Error *error);

bool hf_hub_is_cached(const HubModel *model, const char *file);

/* Whether the cache records that the commit has no such file. */
bool hf_hub_is_absent(const HubModel *model, const char *file);

/* The error for a needed file that was not found. Returns false. */
bool hf_hub_refuse_missing(const HubModel *model, const char *file, Error *error);
