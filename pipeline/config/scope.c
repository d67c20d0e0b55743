#include "pipeline/config/scope.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/config/key_types.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FACET_ENTRY(constant, name, subject) {name, subject},
static const struct {
    const char *name, *subject;
} FACET_NAMES[] = {FACETS(FACET_ENTRY)};

typedef struct Term {
    char name[64];
    const char *words; /* NULL if the term asks whether a key is set */
    bool is_negated;
    Facet facet;    /* FACET_COUNT if it is about a key */
    const Key *key; /* NULL if it is about a facet */
} Term;

static Term term_parse(const char *text)
{
    Term term = {.is_negated = strchr(text, '!'), .facet = FACET_COUNT};
    const char *name = text + (*text == '!'), *equals = strchr(text, '=');
    snprintf(term.name, sizeof term.name, "%.*s", (int)strcspn(name, "!="), name);
    term.words = equals ? equals + 1 : NULL;
    for (Facet facet = 0; equals && facet < FACET_COUNT; facet++)
        if (!strcmp(term.name, FACET_NAMES[facet].name))
            term.facet = facet;
    char *dot = strchr(term.name, '.');
    if (dot) {
        *dot = '\0';
        term.key = key_find(term.name, dot + 1);
        *dot = '.';
    }
    return term;
}

static const char *next_word(const char *words)
{
    words += strcspn(words, ",");
    return words + (*words == ',');
}

/* `word` ends at a comma, or at the end of its string. */
static bool has_word(const char *words, const char *word)
{
    size_t size = strcspn(word, ",");
    for (; *words; words = next_word(words))
        if (strcspn(words, ",") == size && !strncmp(words, word, size))
            return true;
    return false;
}

void facts_add(Facts *facts, Facet facet, const char *word)
{
    char *words = facts->words[facet];
    size_t size = strlen(words);
    if (!has_word(words, word))
        snprintf(words + size, sizeof *facts->words - size, "%s%s", size ? "," : "", word);
}

/* The last value that the key was given, or NULL. */
static const char *given_value(const Config *config, const Key *key)
{
    for (size_t i = config->setting_count; i-- > 0;) {
        const Setting *setting = &config->settings[i];
        if (!strcmp(setting->section, key->section) && !strcmp(setting->key, key->name))
            return *setting->value ? setting->value : NULL;
    }
    return NULL;
}

static bool is_set(const Config *config, const Key *key)
{
    const void *member = (const char *)config + key->offset;
    if (key->type == &KEY_FLAG)
        return *(const bool *)member;
    if (key->type == &KEY_LIST)
        return ((const Strings *)member)->count;
    if (key->type == &KEY_SHARE || key->type == &KEY_DURATION)
        return *(const double *)member > 0;
    const char *value = given_value(config, key);
    return value && strcasecmp(value, "auto") != 0;
}

/* The words that a term's facet or key has in this run. */
static const char *actual_words(const Term *term, const Config *config, const Facts *facts)
{
    if (!term->key)
        return term->facet < FACET_COUNT ? facts->words[term->facet] : "";
    const char *value = given_value(config, term->key);
    return value ? value : term->key->fallback;
}

static bool term_holds(const Term *term, const Config *config, const Facts *facts)
{
    if (!term->words)
        return !term->key || is_set(config, term->key) != term->is_negated;
    const char *actual = actual_words(term, config, facts);
    for (const char *word = actual; *word; word = next_word(word))
        if (has_word(term->words, word) != term->is_negated)
            return true;
    return !*actual;
}

static void append_words(Bytes *out, const char *words, const char *conjunction)
{
    for (const char *word = words; *word; word = next_word(word)) {
        if (word > words)
            bytes_print(out, "%s", *next_word(word) ? ", " : conjunction);
        bytes_append(out, word, strcspn(word, ","));
    }
}

static bool describe_term(Bytes *out, const Term *term)
{
    const char *subject = term->facet < FACET_COUNT ? FACET_NAMES[term->facet].subject : term->name;
    bytes_print(out, "%s is %s", subject, term->is_negated ? "not " : "");
    if (term->words)
        append_words(out, term->words, " or ");
    else
        bytes_print(out, "%s", term->key && term->key->type == &KEY_FLAG ? "true" : "set");
    return term->key || term->facet < FACET_COUNT;
}

static bool describe_clause(Bytes *out, const Strings *terms)
{
    bool valid = true;
    for (size_t i = 0; i < terms->count; i++) {
        Term term = term_parse(terms->items[i]);
        bytes_print(out, "%s", i ? ", or " : "");
        valid &= describe_term(out, &term);
    }
    return valid;
}

bool scope_describe(Bytes *out, const char *scope)
{
    Strings clauses = {0};
    strings_split(&clauses, scope, ' ');
    bool valid = true;
    for (size_t i = 0, described = 0; i < clauses.count; i++) {
        if (!*clauses.items[i])
            continue;
        Strings terms = {0};
        strings_split(&terms, clauses.items[i], '|');
        bytes_print(out, "%s", described++ ? "; " : "");
        valid &= describe_clause(out, &terms);
        strings_free(&terms);
    }
    strings_free(&clauses);
    return valid;
}

/* Appends nothing if the clause holds. */
static void explain_clause(Bytes *reason, const char *clause, const Config *config,
                           const Facts *facts)
{
    Strings terms = {0};
    strings_split(&terms, clause, '|');
    bool holds = false;
    for (size_t i = 0; i < terms.count; i++) {
        Term term = term_parse(terms.items[i]);
        holds |= term_holds(&term, config, facts);
    }
    if (!holds) {
        Term first = term_parse(terms.items[0]);
        describe_clause(reason, &terms);
        if (terms.count == 1 && first.words && !first.is_negated) {
            bytes_print(reason, ", and not ");
            append_words(reason, actual_words(&first, config, facts), " or ");
        }
    }
    strings_free(&terms);
}

/* The first clause of the scope that does not hold, in words; or NULL. */
static char *find_reason(const char *scope, const Config *config, const Facts *facts)
{
    Strings clauses = {0};
    Bytes reason = {0};
    strings_split(&clauses, scope, ' ');
    for (size_t i = 0; !reason.size && i < clauses.count; i++)
        if (*clauses.items[i])
            explain_clause(&reason, clauses.items[i], config, facts);
    strings_free(&clauses);
    return reason.data;
}

bool scope_holds(const Config *config, const Facts *facts, const char *section, const char *name)
{
    const Key *key = key_find(section, name);
    char *reason = key ? find_reason(key->scope, config, facts) : NULL;
    bool holds = !reason;
    free(reason);
    return holds;
}

/* The scope of a setting that asks for something; or NULL. A cleared key, `auto`, and the default
 * of a flag or a choice ask for nothing. */
static const char *scope_of(const Config *config, const Setting *setting)
{
    if (!strcmp(setting->section, "fields") || !*setting->value)
        return NULL;
    if (setting_challenger(setting))
        return NULL; /* see scope_warn_challenger */
    if (setting_names_field(setting))
        return "task=ctr";
    const Key *key = key_find(setting->section, setting->key);
    if (!key)
        return key_find("kafka", "start")->scope; /* the other keys are librdkafka's */
    if (!strcasecmp(setting->value, "auto"))
        return NULL;
    if (key->type == &KEY_FLAG && is_set(config, key) == !strcmp(key->fallback, "true"))
        return NULL;
    if (key->type == &KEY_CHOICE && !strcmp(setting->value, key->fallback))
        return NULL;
    return key->scope;
}

typedef enum Selection { ALL_SETTINGS, ONLY_OVERRIDES } Selection;

/* Returns an object from each reason to an object whose keys are the settings' names. With
 * `excused`, a setting that is out of its scope by those facts too is left out. */
static json_t *collect(const Config *config, const Facts *facts, const Facts *excused,
                       Selection selection)
{
    json_t *reasons = json_object();
    Facts of_file = *facts;
    if (*facts->words[FACET_COMMAND])
        facts_add(&of_file, FACET_COMMAND, "serve");
    for (const Setting *at = config->settings; at < config->settings + config->setting_count;
         at++) {
        const char *scope = scope_of(config, at);
        if (!scope || (selection == ONLY_OVERRIDES && !at->overriding))
            continue;
        char *other = excused ? find_reason(scope, config, excused) : NULL;
        char *reason = find_reason(scope, config, facts);
        char *if_shared = at->overriding ? NULL : find_reason(scope, config, &of_file);
        if (reason && !other && (at->overriding || if_shared)) {
            char *name = string_format("%s.%s", at->section, at->key);
            if (!json_object_get(reasons, reason))
                json_object_set_new(reasons, reason, json_object());
            json_object_set_new_nocheck(json_object_get(reasons, reason), name, json_null());
            free(name);
        }
        free(if_shared);
        free(reason);
        free(other);
    }
    return reasons;
}

/* `place` starts each line. */
static void log_reasons(json_t *reasons, const char *place)
{
    const char *reason, *name;
    json_t *names, *unused;
    json_object_foreach (reasons, reason, names) {
        Bytes list = {0};
        size_t left = json_object_size(names);
        bool is_one = left == 1;
        json_object_foreach (names, name, unused) {
            if (list.size)
                bytes_print(&list, "%s", left > 1 ? ", " : " and ");
            bytes_print(&list, "%s", name);
            left--;
        }
        log_once("warning: %s%s %s no effect: %s only where %s", place, list.data,
                 is_one ? "has" : "have", is_one ? "it applies" : "they apply", reason);
        bytes_free(&list);
    }
    json_decref(reasons);
}

void scope_warn(const Config *config, const Facts *facts)
{
    log_reasons(collect(config, facts, NULL, ALL_SETTINGS), "");
}

void scope_warn_overrides(const Config *config, const Facts *facts)
{
    log_reasons(collect(config, facts, NULL, ONLY_OVERRIDES), "");
}

void scope_warn_challenger(const Config *config, const Facts *facts, const char *name)
{
    char *place = string_format("in [" CHALLENGER_SECTION " %s], ", name);
    log_reasons(collect(config, facts, NULL, ONLY_OVERRIDES), place);
    free(place);
}

/* The formats of the inputs that this process has opened. */
static Facts formats_read;
static pthread_mutex_t formats_lock = PTHREAD_MUTEX_INITIALIZER;

/* Leaves out the settings that have had a warning for another reason. */
void scope_warn_formats(const Config *config, const Facts *formats, bool only_overrides)
{
    log_reasons(
        collect(config, formats, &(Facts){0}, only_overrides ? ONLY_OVERRIDES : ALL_SETTINGS), "");
}

/* Every file and many requests open a decoder, so only the first of a format starts a check. */
void scope_warn_format(const Config *config, const char *format, bool only_overrides)
{
    pthread_mutex_lock(&formats_lock);
    bool is_first = !has_word(formats_read.words[FACET_FORMAT], format);
    facts_add(&formats_read, FACET_FORMAT, format);
    pthread_mutex_unlock(&formats_lock);
    if (!is_first || !string_equals(config->data.format, format))
        return;
    Facts stated = {0};
    facts_add(&stated, FACET_FORMAT, format);
    scope_warn_formats(config, &stated, only_overrides);
}

void scope_warn_formats_read(const Config *config, bool only_overrides)
{
    pthread_mutex_lock(&formats_lock);
    Facts formats = formats_read;
    pthread_mutex_unlock(&formats_lock);
    if (!has_word(formats.words[FACET_FORMAT], config->data.format ? config->data.format : ""))
        scope_warn_formats(config, &formats, only_overrides);
}
