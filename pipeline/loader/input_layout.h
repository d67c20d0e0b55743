/* How an input's text is laid out, as the config states it or as `auto` has settled it. `init`
 * prints the layout as settings, and a model saves that of its first training input. A choice that
 * the sample has left open stays `auto`. */
#pragma once

#include "pipeline/config/config.h"

enum { LONGEST_SEPARATOR = 7 };

/* A C string. It is empty for a format that has no cells. */
typedef struct Separator {
    char text[LONGEST_SEPARATOR + 1];
} Separator;

/* Start from a zeroed one. */
typedef struct InputLayout {
    char format[16]; /* Format.name */
    Separator separator;
    Separator rival; /* another that fits as well. It is not saved */
    Tristate header, quotes;
    Escape escape;
    DecimalChoice decimal;
    SlotOrder slot_order;
    bool has_titles;  /* lines above the table were passed over */
    bool has_weights; /* libsvm's labels are written LABEL:WEIGHT */
    Strings columns;  /* the header's names in order, if there is one */
    Strings texts;    /* the text fields that the first record has */
} InputLayout;

void input_layout_copy(InputLayout *to, const InputLayout *from);
void input_layout_free(InputLayout *layout);

/* These use the members "format", "columns" and "layout" of a model's metadata. */
void input_layout_save(const InputLayout *layout, json_t *metadata);
void input_layout_load(InputLayout *layout, const json_t *metadata);

/* Reads a value of data.separator. The result is empty for NULL, and for a value that is too long.
 */
Separator separator_parse(const char *setting);

/* The value of data.separator that stands for this one. */
typedef struct SeparatorName {
    char text[4 * LONGEST_SEPARATOR + 1];
} SeparatorName;
SeparatorName separator_name(Separator separator);

static inline bool separator_is(Separator separator, char byte)
{
    return separator.text[0] == byte && !separator.text[1];
}
