#include "trainer/model/io/delta_chain.h"

#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Path delta_chain_path(const char *folder, PublishedVersion link)
{
    char name[32];
    snprintf(name, sizeof name, "%s_%" PRIu64, link.is_base ? "base" : "delta", link.version);
    return path_join(folder, name);
}

static int compare_versions(const void *one, const void *other)
{
    uint64_t a = ((const PublishedVersion *)one)->version,
             b = ((const PublishedVersion *)other)->version;
    return (a > b) - (a < b);
}

void delta_chain_of_names(const Strings *names, PublishedVersion **links, size_t *count)
{
    *links = memory_allocate(names->count, sizeof **links);
    *count = 0;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i], *underscore = strchr(name, '_');
        PublishedVersion link = {underscore ? strtoull(underscore + 1, NULL, 10) : 0, *name == 'b'};
        if (link.version && !strcmp(delta_chain_path("", link).text, path_join("", name).text))
            (*links)[(*count)++] = link;
    }
    qsort(*links, *count, sizeof **links, compare_versions);
}

bool delta_chain_list(const char *folder, PublishedVersion **links, size_t *count, Error *error)
{
    Strings names = {0};
    bool listed = folder_list(folder, &names, error);
    delta_chain_of_names(&names, links, count);
    strings_free(&names);
    return listed;
}

bool delta_chain_prune(const char *folder, size_t bases, Error *error)
{
    PublishedVersion *links;
    size_t end, kept = 0;
    bool pruned = delta_chain_list(folder, &links, &end, error);
    while (end && kept < bases)
        kept += links[--end].is_base;
    for (size_t i = 0; pruned && i < end; i++)
        pruned = path_remove(delta_chain_path(folder, links[i]).text, error);
    free(links);
    if (!bases)
        rmdir(folder);
    return pruned;
}
