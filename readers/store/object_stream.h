/* The bytes of one version of an object. */
#pragma once

#include "readers/containers/stream.h"
#include "readers/store/object_store.h"

/* The stream has a `random` file. Opening fails unless the object still has the status with which
 * it was listed, and so does any read after it has been replaced. A listed size of 0 is not
 * compared. `has_changed` may be NULL. */
Stream *stream_of_object(const char *url, ObjectStatus listed, Patience patience, bool *has_changed,
                         Error *error);
