#include "tools/cli/command.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/plugin.h"
#include "trainer/tasks/facts.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Whether the word is section.key=value. A file of that name, such as dt.day=3, takes
 * precedence. */
static bool is_override(const char *word)
{
    size_t section = 0;
    while (isalpha((unsigned char)word[section]))
        section++;
    return section && word[section] == '.' && word[strcspn(word, "=/")] == '=' &&
           !file_exists(word);
}

static bool add_flag(Arguments *arguments, const Command *command, char ***words, Error *error)
{
    const char *word = **words;
    size_t size = strcspn(word, "=");
    for (size_t i = 0; i < MAX_FLAGS && command->flags[i]; i++) {
        const char *flag = command->flags[i];
        bool takes_value = strchr(flag, '=');
        if (strcspn(flag, "=") != size || strncmp(flag, word, size) != 0)
            continue;
        if (word[size] && !takes_value)
            return error_usage(error, "%s takes no value", flag);
        const char *value = "";
        if (word[size])
            value = word + size + 1;
        else if (takes_value)
            value = *++*words;
        if (!value)
            return error_usage(error, "%s needs a value", word);
        strings_add_slice(&arguments->flags, word, size);
        strings_add(&arguments->flag_values, value);
        return true;
    }
    return error_usage(error, "unknown flag %.*s", (int)size, word);
}

bool arguments_parse(Arguments *arguments, const Command *command, char **words, Error *error)
{
    bool parsed = true;
    for (; parsed && *words; words++) {
        if ((*words)[0] == '-' && (*words)[1])
            parsed = add_flag(arguments, command, &words, error);
        else
            strings_add(is_override(*words) ? &arguments->overrides : &arguments->operands, *words);
    }
    const Strings *operands = &arguments->operands;
    if (parsed && operands->count > command->max_operands)
        parsed =
            error_usage(error, "did not expect \"%s\"", operands->items[command->max_operands]);
    if (parsed && operands->count < command->min_operands)
        parsed = error_usage(error, "%s needs more arguments", command->name);
    return parsed || error_hint(error, "Usage: pipeline %s%s%s", command->name,
                                *command->name ? " " : "", command->synopsis);
}

void arguments_free(Arguments *arguments)
{
    strings_free(&arguments->operands);
    strings_free(&arguments->overrides);
    strings_free(&arguments->flags);
    strings_free(&arguments->flag_values);
}

const char *arguments_flag(const Arguments *arguments, const char *flag)
{
    for (size_t i = arguments->flags.count; i-- > 0;)
        if (!strcmp(arguments->flags.items[i], flag))
            return arguments->flag_values.items[i];
    return NULL;
}

bool arguments_count(const Arguments *arguments, const char *flag, uint64_t *value, Error *error)
{
    const char *text = arguments_flag(arguments, flag);
    if (!text)
        return true;
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        return error_usage(error, "%s: \"%s\" is not a whole number", flag, text);
    return true;
}

/* A missing conf/NAME falls back to the installed copy, so the manual's commands work in any
 * folder. */
static bool read_config(Config *config, const char *path, Error *error)
{
    Path shipped = program_path(path_join("../share/pipeline", path).text);
    if (strncmp(path, "conf/", 5) != 0 || file_exists(path) || !file_exists(shipped.text))
        return config_read_file(config, path, error);
    log_info("there is no %s here, so taking %s", path, shipped.text);
    return config_read_file(config, shipped.text, error);
}

/* Whether the file holds a share out, as `init` has it do, and the command line gives dev inputs.
 */
static bool replaces_dev_share(const Config *config)
{
    bool has_share = false, has_inputs = false;
    for (const Setting *at = config->settings; at < config->settings + config->setting_count;
         at++) {
        if (strcmp(at->section, "data") != 0 || !*at->value)
            continue;
        has_share |= !at->overriding && !strcmp(at->key, "dev_share");
        has_inputs |= at->overriding && !strcmp(at->key, "dev");
    }
    return has_share && has_inputs;
}

bool arguments_config(const Arguments *arguments, Config *config, Error *error)
{
    const char *path = arguments_flag(arguments, "-c");
    if (path && !read_config(config, path, error))
        return false;
    for (size_t i = 0; i < arguments->overrides.count; i++)
        if (!config_override(config, arguments->overrides.items[i], error))
            return false;
    if (replaces_dev_share(config)) {
        log_info("data.dev takes the place of the file's data.dev_share");
        if (!config_override(config, "data.dev_share=", error))
            return false;
    }
    return task_resolve_config(config, error);
}

bool arguments_data(const Arguments *arguments, Config *config, Error *error)
{
    if (!arguments_config(arguments, config, error))
        return false;
    if (!config->data.train.count)
        return error_usage(error, "the config needs [fields] and data.train");
    Facts facts = facts_of_config(config);
    scope_warn(config, &facts);
    return true;
}

void arguments_warn_unused(const Arguments *arguments, const char *command)
{
    for (size_t i = 0; i < arguments->overrides.count; i++) {
        const char *setting = arguments->overrides.items[i];
        log_warning("%.*s has no effect: `%s` uses no settings", (int)strcspn(setting, "="),
                    setting, command);
    }
}

static bool fail_to_print(Error *error)
{
    if (errno != EPIPE)
        return error_system(error, "cannot write the output");
    *error = (Error){.kind = ERROR_FAILED};
    return false;
}

bool command_print(const void *bytes, size_t size, Error *error)
{
    return !size || fwrite(bytes, 1, size, stdout) == size || fail_to_print(error);
}

bool command_flush(Error *error)
{
    return fflush(stdout) == 0 || fail_to_print(error);
}

bool command_print_text(const Bytes *text, Error *error)
{
    return text ? command_print(text->data, text->size, error) : command_flush(error);
}

bool command_print_json(json_t *value, Error *error)
{
    Bytes text = {0};
    json_append(&text, value, false);
    json_decref(value);
    bool printed = command_print(text.data, text.size, error);
    bytes_free(&text);
    return printed;
}
