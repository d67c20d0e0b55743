#include "pipeline/config/config.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/memory.h"
#include "pipeline/config/key_types.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const Key KEYS[] = {
#define SPACE_AND_WORD(constant, word) " " word
#define SECTION(section)
#define END(section)
// NOLINTBEGIN(bugprone-macro-parentheses)
#define KEY(section, name, type, fallback, rule, scope, help) \
    {#section, #name, fallback, rule, scope, help, &KEY_##type, offsetof(Config, section.name)},
#define CHOICE(section, name, type, fallback, choices, scope, help) \
    {#section, #name, fallback,    &choices(SPACE_AND_WORD)[1],     \
     scope,    help,  &KEY_CHOICE, offsetof(Config, section.name)},
// NOLINTEND(bugprone-macro-parentheses)
#include "pipeline/config/keys.def"
};
const size_t KEYS_IN_TABLE = COUNT_OF(KEYS);

const char *key_default(const KeyDefault *defaults, const Key *key)
{
    for (const KeyDefault *at = defaults; at && at->section; at++)
        if (!strcmp(at->section, key->section) && !strcmp(at->name, key->name))
            return at->value;
    return NULL;
}

bool key_takes_a_word(const Key *key)
{
    return key->type == &KEY_CHOICE || key->type == &KEY_NAME;
}

const Key *key_find(const char *section, const char *name)
{
    for (const Key *key = KEYS; key < KEYS + KEYS_IN_TABLE; key++)
        if (!strcmp(key->section, section) && !strcmp(key->name, name))
            return key;
    return NULL;
}

static size_t edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 63 };
    size_t row[LONGEST + 1], length = MINIMUM(strlen(b), (size_t)LONGEST);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; a[i] && i < LONGEST; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (a[i] != b[j - 1]);
            diagonal = row[j];
            row[j] = MINIMUM(replaced, MINIMUM(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static bool unknown_key(const Setting *setting, Error *error)
{
    const Key *nearest = KEYS;
    size_t least = SIZE_MAX;
    for (const Key *key = KEYS; key < KEYS + KEYS_IN_TABLE; key++) {
        size_t distance = 3 * edit_distance(setting->key, key->name) +
                          edit_distance(setting->section, key->section);
        if (distance < least) {
            least = distance;
            nearest = key;
        }
    }
    error_usage(error, "%s: unknown key %s.%s", setting->origin, setting->section, setting->key);
    if (edit_distance(setting->section, CHALLENGER_SECTION) <= 2 && strchr(setting->key, '.'))
        return error_hint(error, "A challenger's section is [" CHALLENGER_SECTION " NAME].");
    static const char *const OPEN_SECTIONS[] = {"fields", "features", "lookups"};
    for (size_t i = 0; i < COUNT_OF(OPEN_SECTIONS); i++)
        if (edit_distance(setting->section, OPEN_SECTIONS[i]) <= 2)
            return error_hint(error, "The nearest section is [%s].", OPEN_SECTIONS[i]);
    return error_hint(error, "The nearest known key is %s.%s.", nearest->section, nearest->name);
}

static char *to_lower(char *text)
{
    for (char *c = text; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return text;
}

static void setting_free(Setting *setting)
{
    free(setting->section);
    free(setting->key);
    free(setting->value);
    free(setting->origin);
}

static bool is_same_key(const Setting *a, const Setting *b)
{
    return !strcmp(a->section, b->section) && !strcasecmp(a->key, b->key);
}

bool setting_names_field(const Setting *setting)
{
    if (strcmp(setting->section, "features") != 0)
        return !strcmp(setting->section, "fields") || !strcmp(setting->section, "lookups");
    char *lower = to_lower(string_copy(setting->key));
    bool is_key = key_find("features", lower);
    free(lower);
    return !is_key;
}

/* What follows "challenger" and a space in a section's title, or NULL. */
static const char *challenger_in(const char *section)
{
    size_t size = strlen(CHALLENGER_SECTION);
    if (strncasecmp(section, CHALLENGER_SECTION, size) != 0 ||
        !isspace((unsigned char)section[size]))
        return NULL;
    return section + size + strspn(section + size, " \t");
}

const char *setting_challenger(const Setting *setting)
{
    return challenger_in(setting->section);
}

/* The name becomes that of a folder, and the value of a metric's label. */
bool config_is_challenger_name(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
    return size && size <= LONGEST_CHALLENGER_NAME && !name[size];
}

/* Whether a challenger may set the key is decided in challenger_config.c. */
static bool check_challenger_setting(Setting *setting, const char *name, Error *error)
{
    free(setting->section);
    setting->section = string_format(CHALLENGER_SECTION " %s", name);
    if (!config_is_challenger_name(name))
        return error_usage(
            error, "%s: \"%s\" is no name for a challenger: use up to %d letters, digits, _ and -",
            setting->origin, name, LONGEST_CHALLENGER_NAME);
    const char *key = to_lower(setting->key), *dot = strchr(key, '.');
    if (!*key && !*setting->value)
        return true;
    char *section = dot ? string_slice(key, (size_t)(dot - key)) : string_copy(CHALLENGER_SECTION);
    Setting meant = {section, setting->key + (dot ? dot + 1 - key : 0), .origin = setting->origin};
    const Key *known = key_find(meant.section, meant.key);
    bool is_kafka = !strcmp(section, "kafka");
    bool is_valid = known || is_kafka || setting_names_field(&meant) || unknown_key(&meant, error);
    setting->secret = is_kafka || (known && known->type == &KEY_SECRET);
    if (known && key_takes_a_word(known))
        to_lower(setting->value);
    free(section);
    return is_valid;
}

bool config_open_section(Config *config, const char *section, const char *origin, Error *error)
{
    return !challenger_in(section) || config_add(config, section, "", "", origin, error);
}

bool config_add(Config *config, const char *section, const char *key, const char *value,
                const char *origin, Error *error)
{
    ARRAY_RESERVE(config->settings, config->setting_capacity, config->setting_count + 1);
    Setting *setting = &config->settings[config->setting_count++];
    *setting = (Setting){.section = to_lower(string_copy(section)),
                         .key = string_copy(key),
                         .value = string_copy(value),
                         .origin = string_copy(origin)};
    const char *challenger = challenger_in(section);
    if (challenger)
        return check_challenger_setting(setting, challenger, error);
    if (setting_names_field(setting))
        return true;
    to_lower(setting->key);
    if (!strcmp(setting->section, "kafka") && strchr(key, '.')) {
        setting->secret = true; /* librdkafka's keys change; take no chances on which are safe */
        return true;
    }
    const Key *known = key_find(setting->section, setting->key);
    if (!known)
        return unknown_key(setting, error);
    setting->secret = known->type == &KEY_SECRET;
    if (known->type == &KEY_URL && strchr(value, '@'))
        return error_usage(error,
                           "%s: %s.%s takes no login; set registry.username and registry.password",
                           origin, setting->section, setting->key);
    if (key_takes_a_word(known))
        to_lower(setting->value);
    return true;
}

bool config_override(Config *config, const char *argument, Error *error)
{
    const char *equals = strchr(argument, '='), *dot = strchr(argument, '.');
    if (!equals || !dot || dot > equals)
        return error_usage(error, "\"%s\" is not of the form section.key=value", argument);
    const char *second_dot = memchr(dot + 1, '.', (size_t)(equals - dot));
    size_t size = (size_t)(dot - argument);
    bool names_challenger = second_dot && size == strlen(CHALLENGER_SECTION) &&
                            !strncasecmp(argument, CHALLENGER_SECTION, size);
    if (names_challenger)
        dot = second_dot;
    char *section = string_slice(argument, (size_t)(dot - argument));
    if (names_challenger)
        section[size] = ' ';
    char *key = string_slice(dot + 1, (size_t)(equals - dot - 1));
    bool added = config_add(config, section, key, equals + 1, "command line", error);
    free(section);
    free(key);
    if (!added)
        return false;

    /* In a list of thousands of inputs, only the first has anything to replace. */
    Setting *last = &config->settings[config->setting_count - 1];
    last->overriding = true;
    if (last > config->settings && last[-1].overriding && is_same_key(last - 1, last))
        return true;

    /* The override takes the position of the first setting that it replaces, since fields have an
     * order. */
    Setting override = config->settings[--config->setting_count];
    size_t kept = 0;
    bool placed = false;
    for (size_t i = 0; i < config->setting_count; i++) {
        Setting setting = config->settings[i];
        if (setting.overriding || !is_same_key(&setting, &override)) {
            config->settings[kept++] = setting;
            continue;
        }
        setting_free(&setting);
        if (!placed)
            config->settings[kept++] = override;
        placed = true;
    }
    if (!placed)
        config->settings[kept++] = override;
    config->setting_count = kept;
    return true;
}

static bool parse_value(Config *config, const Key *key, const char *text)
{
    void *member = (char *)config + key->offset;
    if (!*text || (!strcmp(key->fallback, "auto") && !strcasecmp(text, "auto"))) {
        if (key->type == &KEY_NUMBER)
            *(double *)member = NAN;
        return true;
    }
    return key->type->parse(key, text, member);
}

static bool bad_value(const Key *key, const Setting *setting, Error *error)
{
    const char *dots = strstr(key->rule, "..");
    char *rule;
    if (!dots)
        rule = string_format("%s%s", *key->rule ? ": " : "", key->rule);
    else if (dots[2])
        rule = string_format(" from %.*s to %s", (int)(dots - key->rule), key->rule, dots + 2);
    else
        rule = string_format(" from %.*s up", (int)(dots - key->rule), key->rule);
    error_usage(error, "%s: %s.%s: \"%s\" is not %s%s", setting->origin, key->section, key->name,
                setting->value, key->type->expected, rule);
    free(rule);
    return false;
}

static bool resolve_key(Config *config, const Key *key, const char *fallback, Error *error)
{
    const Setting *last = NULL;
    for (size_t i = 0; i < config->setting_count; i++) {
        const Setting *setting = &config->settings[i];
        if (strcmp(setting->section, key->section) != 0 || strcmp(setting->key, key->name) != 0)
            continue;
        if (key->type == &KEY_LIST)
            parse_value(config, key, setting->value);
        else if (last && !setting->overriding && strcmp(last->value, setting->value) != 0)
            return error_usage(error, "%s: %s.%s is already set, at %s", setting->origin,
                               key->section, key->name, last->origin);
        last = setting;
    }
    if (key->type == &KEY_LIST)
        return true;
    if (!last || !*last->value)
        return parse_value(config, key, fallback ? fallback : key->fallback);
    return parse_value(config, key, last->value) || bad_value(key, last, error);
}

static void clear_members(Config *config)
{
    for (const Key *key = KEYS; key < KEYS + KEYS_IN_TABLE; key++)
        if (key->type == &KEY_LIST)
            strings_free((Strings *)((char *)config + key->offset));
    memset(config, 0, offsetof(Config, settings));
}

static bool check_encoding(const char *encoding, Error *error)
{
    Transcoder transcoder;
    if (!transcoder_open(&transcoder, encoding, error))
        return error_prefix(error, "data.encoding");
    transcoder_close(&transcoder);
    return true;
}

bool config_resolve(Config *config, Error *error)
{
    return config_resolve_with(config, NULL, error);
}

bool config_resolve_with(Config *config, const KeyDefault *defaults, Error *error)
{
    clear_members(config);
    for (const Key *key = KEYS; key < KEYS + KEYS_IN_TABLE; key++)
        if (!resolve_key(config, key, key_default(defaults, key), error))
            return false;
    return !config->data.encoding || check_encoding(config->data.encoding, error);
}

void config_free(Config *config)
{
    clear_members(config);
    for (size_t i = 0; i < config->setting_count; i++)
        setting_free(&config->settings[i]);
    free(config->settings);
    bytes_free(&config->file_text);
    *config = (Config){0};
}

json_t *config_to_json(const Config *config)
{
    json_t *settings = json_object();
    for (const Setting *setting = config->settings;
         setting < config->settings + config->setting_count; setting++) {
        if (setting->secret || !*setting->value || !strcmp(setting->section, "fields"))
            continue;
        char *key = string_format("%s.%s", setting->section, setting->key);
        if (!json_object_get(settings, key))
            json_object_set_new(settings, key, json_array());
        json_array_append_new(json_object_get(settings, key), json_text(setting->value));
        free(key);
    }
    return settings;
}
