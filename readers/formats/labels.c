#include "readers/formats/labels.h"

#include <string.h>

Slice label_tidy(Slice text)
{
    text = slice_trim(text);
    size_t end = text.size, start = end && *text.text == '-';
    while (end && text.text[end - 1] == '0')
        end--;
    while (start < text.size && is_digit(text.text[start]))
        start++;
    return start && start + 1 == end && text.text[start] == '.' ? (Slice){text.text, start} : text;
}

bool label_is_marker(Slice text)
{
    static const char *const MARKERS[] = {"-1",   "-100", "-",    "?",         "nan",
                                          "null", "\\N",  "#N/A", "unlabeled", "unlabelled"};
    for (size_t i = 0; i < sizeof MARKERS / sizeof *MARKERS; i++)
        if (slice_is(text, MARKERS[i]))
            return true;
    return false;
}

bool label_is_missing(const Config *config, Slice text)
{
    return !text.size || (config->data.unlabelled == UNLABELLED_SKIP && label_is_marker(text));
}

int64_t label_number(Slice text)
{
    int64_t number = 0;
    for (size_t i = 0; i < text.size; i++)
        number =
            is_digit(text.text[i]) && i < 12 && number >= 0 ? 10 * number + text.text[i] - '0' : -1;
    return text.size ? number : -1;
}

int64_t label_find(const Strings *labels, Slice text)
{
    int64_t alike = -1, number = label_number(text = label_tidy(text));
    for (size_t i = 0; i < labels->count; i++) {
        const char *name = labels->items[i];
        if (strlen(name) == text.size && !memcmp(name, text.text, text.size))
            return (int64_t)i;
        alike = slice_is(text, name) ? (int64_t)i : alike;
        number = is_digit(*name) ? -1 : number;
    }
    return alike >= 0 ? alike : number < (int64_t)labels->count ? number : -1;
}
