/* The one spelling of a value that all formats agree on before it is hashed or compared, so that
 * 1005, "1005" and 1005.0 are one value.
 *
 * If a Windows-1252 value cannot be converted, both functions return a Slice whose text is NULL.
 * The caller must then fail with CONVERSION_FAILED, and not take the value as missing. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/formats/number.h"

#define CONVERSION_FAILED \
    "the text is not UTF-8, and iconv cannot load Windows-1252; memory may have run out"

/* Returns UTF-8 text unchanged. Other text is converted from Windows-1252 into `scratch`. */
Slice text_to_utf8(Slice text, Bytes *scratch);

/* Trimmed UTF-8, with true and false in lower case and no zero fraction on a whole number. It is
 * empty if the text means "missing". */
Slice text_canonical(Slice text, Decimal decimal, Bytes *scratch);

/* Writes out a whole number that has a signed exponent, such as NumPy's 1.800000e+01 or R's 1e+05.
 * Any other text is returned unchanged, so a hex id such as 12e45678 stays text. */
Slice text_without_exponent(Slice text, Decimal decimal, Bytes *scratch);
