#include "pipeline/loader/rotation.h"

#include "pipeline/base/memory.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

enum { MOST_GENERATION_DIGITS = 3, FEWEST_DATE_DIGITS = 8 };

size_t rotation_uncompressed_size(const char *name)
{
    static const char *const SUFFIXES[] = {".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT_OF(SUFFIXES); i++)
        if (!strcmp(dot, SUFFIXES[i]))
            return (size_t)(dot - name);
    return strlen(name);
}

size_t rotation_stem_size(const char *name)
{
    size_t size = rotation_uncompressed_size(name), stem = size, digits = 0;
    for (size_t at = size; at-- > 1 && name[at - 1] != '/';) {
        if (isdigit((unsigned char)name[at])) {
            digits++;
            continue;
        }
        if (!strchr("-._", name[at]))
            break;
        bool is_generation = name[at] == '.' && at + 1 + digits == size && digits &&
                             digits <= MOST_GENERATION_DIGITS;
        if (is_generation || digits >= FEWEST_DATE_DIGITS)
            stem = at;
        if (digits >= FEWEST_DATE_DIGITS)
            break;
    }
    return stem;
}
