/* A job's settings: an INI file, then `section.key=value` overrides, checked against keys.def and
 * laid out as a struct, so that code reads `config->train.batch_size`. */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/base/json.h"
#include "pipeline/config/choices.h"
#include "pipeline/config/registry.h"
#include "pipeline/config/values.h"

#include <stdint.h>

typedef const char *ConfigTEXT, *ConfigSECRET, *ConfigURL,
    *ConfigNAME; /* NULL while unset or auto */
typedef bool ConfigFLAG;
typedef uint64_t ConfigCOUNT, ConfigSIZE;   /* 0 while unset; sizes are in bytes */
typedef double ConfigNUMBER;                /* NaN while unset */
typedef double ConfigSHARE, ConfigDURATION; /* 0 while unset; durations are in seconds */
typedef Strings ConfigLIST;
typedef Counts ConfigCOUNTS;
typedef Interval ConfigINTERVAL;
typedef Amount ConfigAMOUNT;

/* One `key = value` as the user gave it, with quotes removed and variables expanded. */
typedef struct Setting {
    char *section, *key, *value;
    char *origin;    /* "ctr.conf:12" or "command line", for errors */
    bool overriding; /* it came from the command line */
    bool secret;     /* the value must reach no log or file */
} Setting;

typedef struct Config {
#define SECTION(section) struct {
#define KEY(section, name, type, fallback, rule, scope, help) Config##type name;
#define CHOICE(section, name, type, fallback, choices, scope, help) type name;
#define END(section) \
    }                \
    section; // NOLINT(bugprone-macro-parentheses)
#include "pipeline/config/keys.def"
#undef SECTION
#undef KEY
#undef CHOICE
#undef END

    /* All that was set, in order. The names of fields and the dotted keys of [kafka] are found only
     * here. */
    Setting *settings;
    size_t setting_count, setting_capacity;

    Bytes file_text; /* what config_read_file has read, as UTF-8 */

    /* Set by job.task, if its JSON documents hold several records each. See flatten.h. */
    const struct NestedRecords *nested_records;

    /* Set by job.task, if it reads CoNLL, whose records end at blank lines. */
    bool reads_conll;

    /* Set by a binding: the tables in memory that inputs may name. See readers/sources/frame.h. */
    const struct Frame *frames;
} Config;

/* Start from a zeroed Config, add settings, then resolve. */
bool config_read_file(Config *config, const char *path, Error *error);
bool config_read_text(Config *config, const char *name, const char *text, size_t size,
                      Error *error);

/* Takes "section.key=value". It replaces the file's values of that key; an empty one clears it. A
 * challenger's key is "challenger.NAME.section.key". */
bool config_override(Config *config, const char *argument, Error *error);

/* Adds one setting as if a file had it. */
bool config_add(Config *config, const char *section, const char *key, const char *value,
                const char *origin, Error *error);

/* Whether its key is a name that the user chose, as in [fields], [lookups] and [features]. */
bool setting_names_field(const Setting *setting);

#define CHALLENGER_SECTION "challenger"
enum { LONGEST_CHALLENGER_NAME = 40 };

bool config_is_challenger_name(const char *name);

/* The NAME of a setting in [challenger NAME], or NULL. The key of such a setting is "section.key",
 * or a key of [challenger]; or it is empty, for the line that opens the section. */
const char *setting_challenger(const Setting *setting);

/* Notes that the section exists. Only a challenger's section means something without any key. */
bool config_open_section(Config *config, const char *section, const char *origin, Error *error);

/* Fills the typed members from the settings and the defaults. */
bool config_resolve(Config *config, Error *error);

/* A task's own default for a key. A list of them ends with a zeroed one. */
typedef struct KeyDefault {
    const char *section, *name, *value;
} KeyDefault;

/* As config_resolve, with these defaults in place of those of keys.def. */
bool config_resolve_with(Config *config, const KeyDefault *defaults, Error *error);

void config_free(Config *config);

/* From "section.key" to the values that were set. Secrets are left out, and so are the fields. */
json_t *config_to_json(const Config *config);

typedef struct TaskDefaults {
    const char *task;
    const KeyDefault *defaults;
} TaskDefaults;

/* Appends every key with its defaults and help, as plain text or as Markdown tables. */
void config_describe(Bytes *out, const TaskDefaults *tasks, size_t task_count, bool markdown);

/* Appends a key or value so that config_read_text gives it back, quoted only if it must be. */
void config_append_quoted(Bytes *out, const char *text, bool is_key);
