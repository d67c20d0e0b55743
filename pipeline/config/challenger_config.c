#include "pipeline/config/challenger_config.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

static const char *const BATCHING_KEYS[] = {"train.batch_size",
                                            "train.batch_tokens",
                                            "train.epochs",
                                            "train.max_steps",
                                            "train.shuffle",
                                            "train.repeat_input",
                                            "train.shuffle_window",
                                            "train.group_by_length",
                                            "train.train_all",
                                            "train.eval_all",
                                            "data.",
                                            "fields.",
                                            "features.",
                                            "lookups.",
                                            "join.",
                                            "kafka.",
                                            "registry.",
                                            "job.task",
                                            NULL};

static const char *const JOB_WIDE_KEYS[] = {
    "train.precision", "train.log_every",  "train.eval_every", "train.patience",   "train.ties",
    "train.average",   "train.save_every", "train.keep_last",  "train.keep_every", NULL};

static const char *const MODEL_KEYS[] = {"model.",    "table.",   "train.",
                                         "downpour.", "job.seed", NULL};

/* An entry that ends with a dot stands for its whole section. */
static bool is_listed(const char *const *entries, const char *key)
{
    for (; *entries; entries++) {
        size_t size = strlen(*entries);
        if (!strncmp(key, *entries, size) && (!key[size] || key[size - 1] == '.'))
            return true;
    }
    return false;
}

static bool is_model_key(const char *key)
{
    return is_listed(MODEL_KEYS, key) && !is_listed(BATCHING_KEYS, key) &&
           !is_listed(JOB_WIDE_KEYS, key);
}

static bool refuse_batching(const Setting *setting, const char *where, Error *error)
{
    error_usage(error,
                "%s: [%s] cannot set %s%s: it would change the batches, which all models share",
                setting->origin, setting->section, setting->key, where);
    return error_hint(error, "Set it for the whole job, or try it in a job of its own.");
}

static bool check_key(const Setting *setting, const char *name, Error *error)
{
    if (!strchr(setting->key, '.'))
        return true;
    if (is_listed(BATCHING_KEYS, setting->key))
        return refuse_batching(setting, "", error);
    if (!is_model_key(setting->key))
        return error_usage(error, "%s: [%s] cannot set %s: it applies to the whole job",
                           setting->origin, setting->section, setting->key);
    if (strcmp(name, BASE_MODEL) != 0)
        return true;
    error_usage(error, "%s: [%s] cannot set %s: " BASE_MODEL " is the name of the job's own model",
                setting->origin, setting->section, setting->key);
    return error_hint(error, "Give the challenger another name.");
}

static bool add_name(Strings *names, const char *name, const Setting *setting, Error *error)
{
    for (size_t i = 0; i < names->count; i++) {
        if (!strcmp(names->items[i], name))
            return true;
        if (!strcasecmp(names->items[i], name))
            return error_usage(error, "%s: the names %s and %s differ only in case",
                               setting->origin, name, names->items[i]);
    }
    if (names->count > MOST_CHALLENGERS)
        return error_usage(error, "%s: a job can have at most %d challengers", setting->origin,
                           MOST_CHALLENGERS);
    strings_add(names, name);
    return true;
}

bool challenger_config_list(const Config *config, Strings *names, Error *error)
{
    strings_add(names, BASE_MODEL);
    for (const Setting *at = config->settings; at < config->settings + config->setting_count;
         at++) {
        const char *name = setting_challenger(at);
        if (name && !(check_key(at, name, error) && add_name(names, name, at, error)))
            return false;
    }
    return true;
}

/* Whether a setting of a challenger's section stands for the key of the other setting. */
static bool replaces(const Setting *own, const Setting *setting)
{
    const char *dot = strchr(own->key, '.');
    if (!dot)
        return !strcmp(setting->section, CHALLENGER_SECTION) && !strcmp(setting->key, own->key);
    size_t size = (size_t)(dot - own->key);
    return !strncmp(setting->section, own->key, size) && !setting->section[size] &&
           !strcmp(setting->key, dot + 1);
}

static const Setting *find_replacement(const Config *config, const char *name,
                                       const Setting *setting)
{
    for (size_t i = config->setting_count; i-- > 0;) {
        const Setting *own = &config->settings[i];
        if (string_equals(setting_challenger(own), name) && replaces(own, setting))
            return own;
    }
    return NULL;
}

/* The setting has been added to a config before, so its key is known. */
static void add_as(Config *config, const char *section, const char *key, const Setting *setting)
{
    config_add(config, section, key, setting->value, setting->origin, &(Error){0});
    config->settings[config->setting_count - 1].overriding = setting->overriding;
}

/* A job may list thousands of inputs, and no section replaces those. */
static bool may_be_replaced(const Setting *setting)
{
    return strcmp(setting->section, "data") != 0 && !setting_names_field(setting);
}

void challenger_config_derive(const Config *config, const char *name, Config *derived)
{
    const Setting *end = config->settings + config->setting_count;
    for (const Setting *at = config->settings; at < end; at++)
        if (!may_be_replaced(at) || !find_replacement(config, name, at))
            add_as(derived, at->section, at->key, at);
    for (const Setting *at = config->settings; at < end; at++) {
        if (!string_equals(setting_challenger(at), name) || !*at->key)
            continue;
        const char *dot = strchr(at->key, '.');
        char *section =
            dot ? string_slice(at->key, (size_t)(dot - at->key)) : string_copy(CHALLENGER_SECTION);
        add_as(derived, section, dot ? dot + 1 : at->key, at);
        free(section);
    }
}

static bool refuse_own(const Config *config, const char *name, const Setting *key,
                       const char *where, Error *error)
{
    return refuse_batching(find_replacement(config, name, key), where, error);
}

bool challenger_config_check(const Config *base, const Config *derived, const char *name,
                             bool has_feature_state, Error *error)
{
    static const Setting SEED = {.section = "job", .key = "seed"},
                         LIFE = {.section = "table", .key = "evict_after"};
    if (derived->job.seed != base->job.seed && (base->train.shuffle || base->data.negatives < 1))
        return refuse_own(base, name, &SEED, " with train.shuffle or data.negatives", error);
    Interval life = derived->table.evict_after, shared = base->table.evict_after;
    if (life.seconds != shared.seconds)
        return refuse_own(base, name, &LIFE, " to another span of time", error);
    if (life.steps != shared.steps && has_feature_state)
        return refuse_own(base, name, &LIFE, " with a count, rate or history", error);
    return true;
}

json_t *challenger_config_describe(const Config *derived)
{
    json_t *settings = config_to_json(derived), *value;
    const char *key;
    void *next;
    json_object_foreach_safe (settings, next, key, value)
        if (!is_model_key(key) || !strcmp(key, "table.placement"))
            json_object_del(settings, key);
    return settings;
}

void challenger_config_mark_own(Config *derived, const char *name)
{
    for (Setting *at = derived->settings; at < derived->settings + derived->setting_count; at++)
        at->overriding = may_be_replaced(at) && find_replacement(derived, name, at);
}
