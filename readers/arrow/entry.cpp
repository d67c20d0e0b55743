/* The one symbol that the plugin exports. */
#include "readers/arrow/common.h"

#include <arrow/util/config.h>

extern "C" __attribute__((visibility("default"))) const ArrowPlugin pipeline_arrow = {
    ARROW_PLUGIN_VERSION, ARROW_VERSION_STRING, &TABLE_CALLS, &WRITER_CALLS, &STORE_CALLS};
