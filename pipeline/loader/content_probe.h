/* Finds out whether an input starts with the bytes that a cursor has passed, by reading it through
 * its source. So the bytes are compared after decompression. */
#pragma once

#include "pipeline/loader/source.h"

typedef enum ProbeDepth { PROBE_HEAD, PROBE_ALL } ProbeDepth;

/* It compares the part named `part`, or with NULL the input's first part. With PROBE_HEAD it
 * compares only the first HEAD_SIZE bytes, and returns the part if their checksum was never saved.
 * Returns the name of the part if it matches, for the caller to free. Returns NULL if it differs or
 * cannot be read. */
char *content_probe(const Input *input, const Config *config, const char *part,
                    const Cursor *cursor, ProbeDepth depth);
