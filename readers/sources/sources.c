#include "readers/sources/sources.h"

#include "readers/formats/stated_schema.h"
#include <string.h>

#define ADDRESS(name) &source_##name,
static const Source *const SOURCES[] = {ALL_SOURCES(ADDRESS)};

#define NAME(name) #name,
static const char *const NAMES[] = {ALL_SOURCES(NAME)};

static size_t find_source(const char *input)
{
    size_t i = 0;
    while (strncmp(input, SOURCES[i]->prefix, strlen(SOURCES[i]->prefix)) != 0)
        i++;
    return i;
}

const char *sources_name_of(const char *input)
{
    return NAMES[find_source(input)];
}

static bool expand_each(const Strings *names, const Config *config, bool training, Inputs *inputs,
                        Error *error)
{
    for (size_t i = 0; i < names->count; i++) {
        const Source *source = SOURCES[find_source(names->items[i])];
        if (!source->expand(names->items[i], config, training, inputs, error))
            return false;
    }
    return true;
}

static bool expand_distinct(const Strings *names, const Config *config, bool training,
                            Inputs *inputs, Error *error)
{
    size_t first = inputs->count;
    if (!expand_each(names, config, training, inputs, error))
        return false;
    inputs_drop_links(inputs, first);
    return true;
}

/* A cluster's topics are one input, whose parts are named by topic. */
static bool expand_clicks(const Config *config, Inputs *inputs, Error *error)
{
    size_t first = inputs->count;
    for (size_t i = 0; i < first; i++)
        inputs->items[i].has_impressions = true;
    if (!expand_distinct(&config->data.clicks, config, true, inputs, error))
        return false;
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        if (input->source != &source_kafka && !input->has_impressions)
            strings_add(&input->click_parts, "");
        for (size_t i = 0; input->source == &source_kafka && i < config->data.clicks.count; i++)
            kafka_list_parts(config->data.clicks.items[i], &input->click_parts);
    }
    return true;
}

bool sources_expand(const Strings *names, const Config *config, bool training, Inputs *inputs,
                    Error *error)
{
    const __typeof__(config->data) *data = &config->data;
    if (!stated_schema_check(config, error))
        return false;
    const Strings *aligned = &data->test_target;
    if (training || names == &data->train)
        aligned = &data->train_target;
    else if (names == &data->dev)
        aligned = &data->dev_target;
    if (training && data->clicks.count)
        return expand_distinct(names, config, true, inputs, error) &&
               expand_clicks(config, inputs, error);
    if (!aligned->count || !names->count)
        return expand_distinct(names, config, training, inputs, error);
    Inputs sources = {0}, targets = {0};
    bool paired = expand_each(names, config, training, &sources, error) &&
                  expand_each(aligned, config, training, &targets, error) &&
                  inputs_pair(&sources, &targets, inputs, error);
    inputs_free(&sources);
    inputs_free(&targets);
    return paired;
}
