/* A planted fault for library_sweep.c: an interrupted call releases nothing. */
#include "pipeline/base/recovery.h"

__typeof__(resources_close) __real_resources_close, __wrap_resources_close;

void __wrap_resources_close(Resources *resources)
{
    resources->was_interrupted = false;
    __real_resources_close(resources);
}
