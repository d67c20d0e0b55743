/* Cuts a file into pieces for the trainers: plain text at the ends of lines, and a columnar file
 * between its row groups. */
#pragma once

#include "pipeline/loader/source.h"
#include "readers/containers/stream.h"

/* A Source.divide. */
bool divide_file(const Input *input, const Config *config, uint64_t size, Inputs *pieces,
                 Error *error);

/* Whether it is worth opening the input for divide_table. */
bool table_may_be_divided(const Input *input, const Config *config, uint64_t size);

/* As Source.divide, for a stream at its start. It adds nothing unless the stream is columnar. */
bool divide_table(const Input *input, Stream *stream, const Config *config, uint64_t size,
                  Inputs *pieces, Error *error);
