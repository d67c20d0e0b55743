#include "trainer/tasks/init/settings.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/config/schema.h"
#include "readers/tokenizers/unicode.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { COMMENT_COLUMN = 36, LONGEST_COMMENT = 1024 };

void settings_append_comment(Bytes *out, const char *format, ...)
{
    char text[LONGEST_COMMENT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *at = text; *at; at++)
        if (iscntrl((unsigned char)*at))
            *at = ' ';

    /* A value may have been cut in the middle of a character, and the file has to be UTF-8. */
    bytes_print(out, "# ");
    Slice rest = {text, strlen(text)};
    for (size_t at = 0, start = 0; at < rest.size; start = at)
        if (unicode_take(rest, &at) != REPLACEMENT_CHARACTER)
            bytes_append(out, text + start, at - start);
    bytes_print(out, "\n");
}

void settings_append(Bytes *out, const char *key, const char *value, const char *comment)
{
    size_t start = out->size;
    config_append_quoted(out, key, true);
    bytes_print(out, " = ");
    config_append_quoted(out, value, false);
    if (!comment) {
        bytes_print(out, "\n");
        return;
    }
    bytes_print(out, "%*s ", (int)(COMMENT_COLUMN - MINIMUM(out->size - start, COMMENT_COLUMN)),
                "");
    settings_append_comment(out, "%s", comment);
}

const char *settings_given(const Config *config, const char *section, const char *key)
{
    const char *value = NULL;
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, section) && !strcasecmp(at->key, key))
            value = at->value;
    return value;
}

Config settings_with_fields(const Config *config, const Config *fields)
{
    Config both = *config;
    both.settings = fields->settings;
    both.setting_count = fields->setting_count;
    return both;
}

typedef struct Merge {
    Bytes *out;
    const Config *given;
    bool *is_printed; /* by setting */
    Slice section;
} Merge;

/* A secret must reach no file, so the config takes it from the environment. */
static void append_secret(Bytes *out, const Setting *setting)
{
    char *variable = string_format("%s_%s", setting->section, setting->key);
    for (char *at = variable; *at; at++)
        *at = (char)(isalnum((unsigned char)*at) ? toupper((unsigned char)*at) : '_');
    config_append_quoted(out, setting->key, true);
    bytes_print(out, " = ${%s}\n", variable);
    log_warning("%s.%s may be a secret, so the config reads it from the variable %s",
                setting->section, setting->key, variable);
    free(variable);
}

static void append_given(Merge *merge, size_t index)
{
    const Setting *setting = &merge->given->settings[index];
    if (merge->is_printed[index] || !slice_is(merge->section, setting->section))
        return;
    merge->is_printed[index] = true;
    if (setting->secret && *setting->value)
        append_secret(merge->out, setting);
    else
        settings_append(merge->out, setting->key, setting->value, NULL);
}

static bool line_has_key(Slice line, const char *key)
{
    Bytes start = {0};
    config_append_quoted(&start, key, true);
    bytes_print(&start, " =");
    bool has_key = line.size >= start.size && !strncasecmp(line.text, start.data, start.size);
    bytes_free(&start);
    return has_key;
}

/* A field may be given as a range, such as C1..C26. */
static bool overrules(const Setting *setting, Slice line)
{
    Strings names = {0};
    schema_expand_range(setting->key, &names, &(Error){0});
    bool found = false;
    for (size_t i = 0; i < names.count && !found; i++)
        found = line_has_key(line, names.items[i]);
    strings_free(&names);
    return found;
}

/* The task is settled already, and inputs to train on are added to those that were sampled. */
static void merge_line(Merge *merge, Slice line)
{
    bool is_overruled = false;
    for (size_t i = 0; i < merge->given->setting_count; i++) {
        const Setting *setting = &merge->given->settings[i];
        if (!slice_is(merge->section, setting->section) || !overrules(setting, line))
            continue;
        if (slice_is(merge->section, "job") && !strcmp(setting->key, "task")) {
            merge->is_printed[i] = true;
        } else if (!slice_is(merge->section, "data") || strcmp(setting->key, "train") != 0) {
            append_given(merge, i);
            is_overruled = true;
        }
    }
    if (!is_overruled)
        bytes_print(merge->out, "%.*s\n", (int)line.size, line.text);
}

static void end_section(Merge *merge)
{
    for (size_t i = 0; i < merge->given->setting_count; i++)
        append_given(merge, i);
}

void settings_merge(Bytes *out, const char *guessed, const Config *given)
{
    Merge merge = {out, given, memory_allocate(given->setting_count, sizeof(bool)), {"", 0}};
    for (Slice rest = {guessed, strlen(guessed)}; rest.size;) {
        Slice line = slice_take(&rest, '\n');
        if (!line.size && *rest.text == '[')
            end_section(&merge);
        if (line.size && *line.text == '[')
            merge.section = (Slice){line.text + 1, line.size - 2};
        merge_line(&merge, line);
    }
    end_section(&merge);
    for (size_t i = 0; i < given->setting_count; i++) {
        if (merge.is_printed[i])
            continue;
        const char *section = given->settings[i].section;
        merge.section = (Slice){section, strlen(section)};
        bytes_print(out, "\n[%s]\n", section);
        end_section(&merge);
    }
    free(merge.is_printed);
}
