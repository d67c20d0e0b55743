#include "pipeline/base/plugin.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

Path program_path(const char *name)
{
    Path folder = {""};
    if (readlink("/proc/self/exe", folder.text, sizeof folder.text - 1) > 0)
        *strrchr(folder.text, '/') = '\0';
    for (char *slash; !strncmp(name, "../", 3) && (slash = strrchr(folder.text, '/')); name += 3)
        *slash = '\0';
    return path_join(folder.text, name);
}

Path plugin_path(const char *name)
{
    Path beside = program_path(name);
    return file_exists(beside.text) ? beside
                                    : program_path(path_join("../lib/pipeline", name).text);
}

/* Open MPI's own plugins need its symbols to be global. */
void *plugin_load(const char *path, const char *symbol, Error *error)
{
    void *library =
        dlopen(strchr(path, '/') ? path : path_join(".", path).text, RTLD_NOW | RTLD_GLOBAL);
    void *address = library ? dlsym(library, symbol) : NULL;
    if (!address)
        error_set(error, "cannot load a plugin: %s", dlerror());
    return address;
}
