#include "trainer/model/text/class_weights.h"

#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"

#include <stdlib.h>

static const double MOST_CLASS_WEIGHT = 1e6;

/* An entry is NAME:WEIGHT, or else the weight of the class with its number. */
static bool read_class_weight(const Strings *entries, size_t index, TextCodec *codec, Error *error)
{
    const char *entry = entries->items[index], *colon = strrchr(entry, ':');
    const char *number = colon ? colon + 1 : entry;
    char *end;
    double weight = strtod(number, &end);
    if (end == number || *end || !(weight >= 0 && weight <= MOST_CLASS_WEIGHT))
        return error_usage(error, "\"%.80s\" is not a class with a weight from 0 to %g, as in a:2",
                           entry, MOST_CLASS_WEIGHT);
    if (!colon && entries->count != codec->labels.count)
        return error_usage(error, "it lists %zu weights without names, and there are %zu classes",
                           entries->count, codec->labels.count);
    int64_t class =
        colon ? label_find(&codec->labels, slice_between(entry, colon)) : (int64_t)index;
    if (class < 0)
        return error_usage(error, "the model has no class %.*s", (int)(colon - entry), entry);
    codec->class_weights[class] = (float)weight;
    return true;
}

bool class_weights_read(const char *list, TextCodec *codec, Error *error)
{
    codec->class_weights = memory_allocate(codec->labels.count, sizeof *codec->class_weights);
    for (size_t i = 0; i < codec->labels.count; i++)
        codec->class_weights[i] = 1;
    Strings entries = {0};
    strings_split(&entries, list, ',');
    bool is_read = true;
    for (size_t i = 0; is_read && i < entries.count; i++)
        is_read = read_class_weight(&entries, i, codec, error);
    strings_free(&entries);
    return is_read;
}
