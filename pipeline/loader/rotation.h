/* The names that log rotation and compression give to a file. */
#pragma once

#include <stddef.h>

/* The length of a name without the suffix of a compressed file: the app.log.1 of app.log.1.gz. */
size_t rotation_uncompressed_size(const char *name);

/* The length also without a generation or a date: the app.log of app.log.1.gz and of
 * app.log-20260101. */
size_t rotation_stem_size(const char *name);
