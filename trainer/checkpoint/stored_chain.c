#include "trainer/checkpoint/stored_chain.h"

#include "trainer/model/io/model_dir.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

Path stored_chain_prefix(const char *url)
{
    size_t size = strlen(url);
    while (url[size - 1] == '/')
        size--;
    Path prefix;
    snprintf(prefix.text, sizeof prefix.text, "%.*s", (int)size, url);
    return prefix;
}

bool stored_chain_list(const char *prefix, Patience patience, PublishedVersion **links,
                       size_t *count, Error *error)
{
    StoredObjects objects = {0};
    Strings names = {0};
    bool is_listed = object_store_list(prefix, false, patience, &objects, error);
    for (size_t i = 0; i < objects.count; i++)
        strings_add(&names, strrchr(objects.items[i].url, '/') + 1);
    delta_chain_of_names(&names, links, count);
    strings_free(&names);
    stored_objects_free(&objects);
    return is_listed;
}

bool stored_chain_is_complete(const char *prefix, PublishedVersion link, Patience patience,
                              bool *is_complete, Error *error)
{
    Path url = path_join(delta_chain_path(prefix, link).text, CHECKSUMS_JSON);
    return object_store_get_tag(url.text, patience, is_complete, &(ObjectTag){""}, error);
}

static bool upload(const char *folder, const char *url, const char *name, Patience patience,
                   Error *error)
{
    return object_store_upload(path_join(folder, name).text, path_join(url, name).text, patience,
                               error);
}

/* The checksums.json of model/ also lists these files of the checkpoint that it came from. */
static bool is_only_in_checkpoint(const char *name)
{
    return !strcmp(name, STATE_JSON) || !strcmp(name, STATE_TENSORS) ||
           !strcmp(name, MANIFEST_JSON);
}

/* Only the files that checksums.json lists are the model's. */
bool stored_chain_add(const char *prefix, PublishedVersion link, const char *folder,
                      Patience patience, Error *error)
{
    Path url = delta_chain_path(prefix, link);
    json_t *checksums = model_dir_read_json(folder, CHECKSUMS_JSON), *unused;
    bool is_added = checksums || error_set(error, "cannot read %s in %s", CHECKSUMS_JSON, folder);
    const char *name;
    json_object_foreach (checksums, name, unused)
        if (is_added && !is_only_in_checkpoint(name))
            is_added = upload(folder, url.text, name, patience, error);
    json_decref(checksums);
    return is_added && upload(folder, url.text, CHECKSUMS_JSON, patience, error);
}

bool stored_chain_prune(const char *prefix, size_t bases, Patience patience, Error *error)
{
    PublishedVersion *links;
    size_t end, kept = 0;
    bool is_pruned = stored_chain_list(prefix, patience, &links, &end, error);
    while (is_pruned && end && kept < bases) {
        bool is_complete = false;
        if (links[--end].is_base)
            is_pruned = stored_chain_is_complete(prefix, links[end], patience, &is_complete, error);
        kept += is_complete;
    }
    for (size_t i = 0; is_pruned && i < end; i++)
        is_pruned =
            object_store_remove_folder(delta_chain_path(prefix, links[i]).text, patience, error);
    free(links);
    return is_pruned;
}
