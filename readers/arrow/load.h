/* Loads the Arrow plugin when something first needs it. */
#pragma once

#include "readers/arrow/plugin.h"

/* `purpose` starts the error: "reading Parquet". Any thread may call. */
const ArrowPlugin *arrow_load(const char *purpose, Error *error);

/* For `main`, once no other thread uses the plugin. */
void arrow_shut_down(void);
