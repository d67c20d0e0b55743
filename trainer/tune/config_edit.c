#include "trainer/tune/config_edit.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/init/settings.h"

#include <stdlib.h>
#include <string.h>

typedef struct Edit {
    Bytes *out;
    Config file;
    const Config *wanted;
    bool *is_written; /* by setting of `wanted` */
} Edit;

/* The origin of a file's setting ends with a colon and the line's number. */
static size_t line_of(const Setting *setting)
{
    return strtoul(strrchr(setting->origin, ':') + 1, NULL, 10);
}

static bool is_from_file(const Setting *setting)
{
    return strchr(setting->origin, ':');
}

/* Writes the settings that the file lacks: those of one key, or with NULL of the whole section. */
static void write_new(Edit *edit, const char *section, const char *key)
{
    for (size_t i = 0; i < edit->wanted->setting_count; i++) {
        const Setting *setting = &edit->wanted->settings[i];
        if (edit->is_written[i] || strcmp(setting->section, section) != 0 ||
            (key && strcasecmp(setting->key, key) != 0))
            continue;
        edit->is_written[i] = true;
        if (setting->secret)
            settings_append_secret(edit->out, setting);
        else
            settings_append(edit->out, setting->key, setting->value,
                            setting->overriding ? NULL : "tuned");
    }
}

static bool is_wanted(const Edit *edit, const Setting *setting)
{
    for (size_t i = 0; i < edit->wanted->setting_count; i++) {
        const Setting *other = &edit->wanted->settings[i];
        if (is_from_file(other) && line_of(other) == line_of(setting))
            return true;
    }
    return false;
}

static bool ends_section(const Edit *edit, const Setting *setting)
{
    const Setting *end = edit->file.settings + edit->file.setting_count;
    for (const Setting *later = setting + 1; later < end; later++)
        if (!strcmp(later->section, setting->section))
            return false;
    return true;
}

static void write_setting(Edit *edit, const Setting *setting, const char *line)
{
    if (!is_wanted(edit, setting))
        write_new(edit, setting->section, setting->key);
    else if (setting->secret && *setting->value && !strstr(line, "${"))
        settings_append_secret(edit->out, setting);
    else
        bytes_print(edit->out, "%s\n", line);
    if (ends_section(edit, setting))
        write_new(edit, setting->section, NULL);
}

/* Lines end as they do for config_read_text. A byte order mark may only start a file. */
static void write_lines(Edit *edit, const char *text)
{
    const Setting *next = edit->file.settings;
    size_t left = edit->file.setting_count;
    text += strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
    for (size_t number = 1; *text; number++) {
        size_t size = strcspn(text, "\r\n");
        char *line = string_slice(text, size);
        if (left && line_of(next) == number) {
            write_setting(edit, next++, line);
            left--;
        } else {
            bytes_print(edit->out, "%s\n", line);
        }
        free(line);
        text += size + (text[size] != '\0') + !strncmp(text + size, "\r\n", 2);
    }
}

bool config_edit(Bytes *out, const Bytes *text, const Config *wanted, Error *error)
{
    Edit edit = {out, .wanted = wanted,
                 .is_written = memory_allocate(wanted->setting_count, sizeof(bool))};
    /* A key that the command line has cleared needs no line. */
    for (size_t i = 0; i < wanted->setting_count; i++)
        edit.is_written[i] = is_from_file(&wanted->settings[i]) || !*wanted->settings[i].value;
    char *lines = string_slice(text->size ? text->data : "", text->size);
    bool is_read = config_read_text(&edit.file, "the config", lines, text->size, error);
    if (is_read)
        write_lines(&edit, lines);
    for (size_t i = 0; is_read && i < wanted->setting_count; i++) {
        if (edit.is_written[i])
            continue;
        bytes_print(out, "\n[%s]\n", wanted->settings[i].section);
        write_new(&edit, wanted->settings[i].section, NULL);
    }
    free(lines);
    free(edit.is_written);
    config_free(&edit.file);
    return is_read;
}
