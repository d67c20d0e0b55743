#pragma once

#include "pipeline/base/bytes.h"

/* Appends the bytes that the text stands for. Returns false if it is empty, or is not base64. */
bool base64_decode(const char *text, Bytes *out);
