/* Splits an uncompressed text file into pieces at line ends, so that several trainers can read
 * it. */
#pragma once

#include "pipeline/loader/source.h"

/* Implements Source.divide. */
bool divide_file(const Input *input, const Config *config, uint64_t size, Inputs *pieces);
