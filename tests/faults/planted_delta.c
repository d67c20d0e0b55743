/* A planted fault for library_sweep.c: the process ends if memory runs out while a delta is being
 * applied. Finding it shows that the sweep fails allocations in the middle of a delta. */
#include "trainer/model/io/delta.h"

#include <unistd.h>

__typeof__(delta_remove_added_keys) __wrap_delta_remove_added_keys;

void __wrap_delta_remove_added_keys(Delta *delta)
{
    (void)delta;
    _exit(1);
}
