#include "readers/arrow/load.h"

#include "pipeline/base/plugin.h"

#include <stdatomic.h>

static const ArrowPlugin *_Atomic loaded;

const ArrowPlugin *arrow_load(const char *purpose, Error *error)
{
    const ArrowPlugin *plugin = loaded;
    if (plugin)
        return plugin;
    Path path = plugin_path(ARROW_PLUGIN_FILE);
    if (!file_exists(path.text))
        error_set(error, "it is not installed");
    else
        plugin = plugin_load(path.text, ARROW_PLUGIN_ENTRY, error);
    if (plugin && plugin->version == ARROW_PLUGIN_VERSION) {
        loaded = plugin;
        return plugin;
    }
    if (plugin)
        error_set(error, "%s is from another release", path.text);
    error_prefix(error, "%s needs the Arrow plugin", purpose);
    error_hint(error, "Run `make arrow`, and `make install` if the program is installed.");
    return NULL;
}

void arrow_shut_down(void)
{
    const ArrowPlugin *plugin = loaded;
    if (plugin)
        plugin->store->disconnect();
}
