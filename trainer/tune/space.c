#include "trainer/tune/space.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/config/key_types.h"
#include "readers/formats/row.h"
#include "trainer/tasks/facts.h"

#include <stdlib.h>
#include <string.h>

static const Setting *find_setting(const Config *config, const char *section, const char *name)
{
    for (size_t i = config->setting_count; name && i-- > 0;) {
        const Setting *setting = &config->settings[i];
        if (!strcmp(setting->section, section) && !strcmp(setting->key, name))
            return setting;
    }
    return NULL;
}

static bool is_on_command_line(const Config *config, const char *section, const char *name)
{
    const Setting *setting = find_setting(config, section, name);
    return setting && setting->overriding;
}

static bool is_searched(const Space *space, const Tunable *key)
{
    const Config *given = space->given;
    if ((key->shapes_model && given->model.init) ||
        (key->needs_whole_input && !space->cache->is_repeatable))
        return false;
    const char *names[] = {key->name, key->follows[0], key->follows[1]};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (is_on_command_line(given, key->section, names[i]))
            return false;
    return true;
}

static const char *given_value(const Config *config, const Tunable *key)
{
    const char *names[] = {key->name, key->follows[0], key->follows[1]};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const Setting *setting = find_setting(config, key->section, names[i]);
        if (setting && *setting->value && strcasecmp(setting->value, "auto") != 0)
            return setting->value;
    }
    return key->usual;
}

/* The count of the values, if it is not among them. */
static size_t find_value(const Strings *values, const char *value)
{
    size_t index = 0;
    while (index < values->count && strcmp(values->items[index], value) != 0)
        index++;
    return index;
}

/* Returns its index. A new value goes before the first larger number, or else last. */
static size_t include_value(Strings *values, const char *value)
{
    size_t index = find_value(values, value);
    if (index < values->count)
        return index;
    strings_add(values, value);
    char *added = values->items[index];
    for (; index && strtod(values->items[index - 1], NULL) > strtod(value, NULL); index--)
        values->items[index] = values->items[index - 1];
    values->items[index] = added;
    return index;
}

void space_init(Space *space, const Config *given, const Tunables *tunables, const DataCache *cache)
{
    *space = (Space){.given = given, .cache = cache, .tunables = tunables, .origin.is_given = true};
    space->searches_epochs = cache->is_repeatable && !cache->is_partial &&
                             !given->train.max_steps &&
                             !is_on_command_line(given, "train", "epochs");
    for (const Tunable *key = tunables->keys; key < tunables->keys + tunables->key_count; key++) {
        if (!is_searched(space, key))
            continue;
        Dimension *dimension = &space->dimensions[space->count];
        dimension->key = key;
        strings_split(&dimension->values, key->values, ' ');
        space->origin.choices[space->count++] =
            (uint8_t)include_value(&dimension->values, given_value(given, key));
    }
}

void space_free(Space *space)
{
    for (size_t i = 0; i < space->count; i++)
        strings_free(&space->dimensions[i].values);
}

Candidate space_start(const Space *space, size_t index)
{
    Candidate candidate = space->origin;
    candidate.is_given = false;
    candidate.family = (uint8_t)(index + 1);
    Strings settings = {0};
    strings_split(&settings, space->tunables->starts[index], ' ');
    for (size_t i = 0; i < settings.count; i++) {
        char *value = settings.items[i], *name = strsep(&value, "=");
        for (size_t j = 0; j < space->count; j++) {
            const Dimension *dimension = &space->dimensions[j];
            size_t choice = find_value(&dimension->values, value);
            if (!strcmp(dimension->key->name, name) && choice < dimension->values.count)
                candidate.choices[j] = (uint8_t)choice;
        }
    }
    strings_free(&settings);
    return candidate;
}

/* One or two places up or down. */
static uint8_t move_choice(const Dimension *dimension, uint8_t choice, uint64_t seed)
{
    int count = (int)dimension->values.count;
    if (dimension->key->is_unordered || count == 2)
        return (uint8_t)((choice + 1 + (int)random_below(seed, (uint32_t)count - 1)) % count);
    static const int MOVES[] = {-2, -1, -1, 1, 1, 2};
    int move = MOVES[random_below(seed, COUNT_OF(MOVES))];
    if ((choice == 0 && move < 0) || (choice == count - 1 && move > 0))
        move = -move;
    return (uint8_t)MAXIMUM(0, MINIMUM(choice + move, count - 1));
}

Candidate space_mutate(const Space *space, Candidate parent, double changes, uint64_t seed)
{
    parent.is_given = false;
    for (size_t i = 0; i < space->count; i++)
        if (random_unit(random_at(seed, 2 * i)) * (double)space->count < changes)
            parent.choices[i] =
                move_choice(&space->dimensions[i], parent.choices[i], random_at(seed, 2 * i + 1));
    return parent;
}

Candidate space_cross(const Space *space, Candidate one, Candidate other, uint64_t seed)
{
    one.is_given = false;
    for (size_t i = 0; i < space->count; i++)
        if (random_below(random_at(seed, i), 2))
            one.choices[i] = other.choices[i];
    return one;
}

static const char *chosen_value(const Space *space, Candidate candidate, size_t dimension)
{
    return space->dimensions[dimension].values.items[candidate.choices[dimension]];
}

/* The keys are those of a resolved config or of the task's table, so they are known. */
static void add_setting(Config *config, const Setting *setting)
{
    config_add(config, setting->section, setting->key, setting->value, setting->origin,
               &(Error){0});
    config->settings[config->setting_count - 1].overriding = setting->overriding;
}

static void remove_setting(Config *config, const char *section, const char *name)
{
    Config kept = {0};
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (strcmp(at->section, section) != 0 || strcmp(at->key, name) != 0)
            add_setting(&kept, at);
    config_free(config);
    *config = kept;
}

/* A key that has this value already, or has it by default, is left as it is. */
static void choose(Config *config, const char *section, const char *name, const char *value)
{
    const Setting *setting = find_setting(config, section, name);
    if (!strcmp(setting ? setting->value : key_find(section, name)->fallback, value))
        return;
    remove_setting(config, section, name);
    if (strcmp(value, TUNABLE_UNSET) != 0)
        config_add(config, section, name, value, "tune", &(Error){0});
}

static Facts facts_of(const Config *config)
{
    Facts facts = facts_of_config(config);
    facts_add(&facts, FACET_MODEL, config->model.type);
    return facts;
}

/* Removes the settings that the candidate has put out of their scope. */
static bool remove_unused(const Space *space, Config *config)
{
    Facts before = facts_of(space->given), after = facts_of(config);
    Config kept = {0};
    bool keeps_command_line = true;
    for (const Setting *at = config->settings; at < config->settings + config->setting_count;
         at++) {
        bool was_unused = strcmp(at->origin, "tune") != 0 &&
                          !scope_holds(space->given, &before, at->section, at->key);
        if (was_unused || !*at->value || scope_holds(config, &after, at->section, at->key))
            add_setting(&kept, at);
        else if (at->overriding)
            keeps_command_line = false;
    }
    config_free(config);
    *config = kept;
    return keeps_command_line;
}

bool space_configure(const Space *space, Candidate candidate, uint64_t epochs, Config *config)
{
    const Config *given = space->given;
    for (size_t i = 0; i < given->setting_count; i++)
        add_setting(config, &given->settings[i]);
    for (size_t i = 0; !candidate.is_given && i < space->count; i++) {
        const Tunable *key = space->dimensions[i].key;
        choose(config, key->section, key->name, chosen_value(space, candidate, i));
    }
    if (space->searches_epochs) {
        char *text = string_format("%zu", (size_t)epochs);
        choose(config, "train", "epochs", text);
        free(text);
        if (!is_on_command_line(given, "train", "patience") &&
            !is_on_command_line(given, "train", "ties"))
            remove_setting(config, "train", "patience");
    }
    Error ignored;
    if (!task_resolve_config(config, &ignored) || !remove_unused(space, config) ||
        !task_resolve_config(config, &ignored))
        return false;
    if (candidate.is_given)
        return true;
    RowLimits limits = row_limits(&(Decoding){.config = config});
    return space->tunables->suits(config) && space->cache->largest_weight <= limits.weight &&
           space->cache->largest_value <= limits.value;
}

char *space_describe(const Space *space, Candidate candidate, const Config *config)
{
    Facts facts = facts_of(config);
    Bytes text = {0};
    bytes_append(&text, "", 0);
    for (size_t i = 0; i < space->count; i++) {
        const Tunable *key = space->dimensions[i].key;
        if (candidate.choices[i] != space->origin.choices[i] &&
            scope_holds(config, &facts, key->section, key->name))
            bytes_print(&text, "%s%s=%s", text.size ? " " : "", key->name,
                        chosen_value(space, candidate, i));
    }
    return text.data;
}
