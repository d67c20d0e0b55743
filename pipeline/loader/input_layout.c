#include "pipeline/loader/input_layout.h"

#include "pipeline/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void copy_strings(Strings *to, const Strings *from)
{
    *to = (Strings){0};
    for (size_t i = 0; i < from->count; i++)
        strings_add(to, from->items[i]);
}

void input_layout_copy(InputLayout *to, const InputLayout *from)
{
    input_layout_free(to);
    *to = *from;
    copy_strings(&to->columns, &from->columns);
    copy_strings(&to->texts, &from->texts);
}

void input_layout_free(InputLayout *layout)
{
    strings_free(&layout->columns);
    strings_free(&layout->texts);
    *layout = (InputLayout){0};
}

static json_t *save_strings(const Strings *strings)
{
    json_t *list = json_array();
    for (size_t i = 0; i < strings->count; i++)
        json_array_append_new(list, json_text(strings->items[i]));
    return list;
}

static void load_strings(Strings *strings, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        char *text = json_copy_text(json_array_get(list, i));
        strings_add(strings, text);
        free(text);
    }
}

void input_layout_save(const InputLayout *layout, json_t *metadata)
{
    json_t *choices =
        json_pack("{so ss ss ss ss ss sb sb so}", "separator", json_text(layout->separator.text),
                  "header", CHOICE_NAME(TRISTATE_CHOICES, layout->header), "quotes",
                  CHOICE_NAME(TRISTATE_CHOICES, layout->quotes), "escape",
                  CHOICE_NAME(ESCAPE_CHOICES, layout->escape), "decimal",
                  CHOICE_NAME(DECIMAL_MARK_CHOICES, layout->decimal), "slot_order",
                  CHOICE_NAME(SLOT_ORDER_CHOICES, layout->slot_order), "titles", layout->has_titles,
                  "weights", layout->has_weights, "texts", save_strings(&layout->texts));
    json_object_update_new(metadata, json_pack("{ss so so}", "format", layout->format, "columns",
                                               save_strings(&layout->columns), "layout", choices));
}

/* An unknown word is taken as the first, which is `auto`. */
static unsigned load_choice(const json_t *choices, const char *key, const char *const *words)
{
    for (unsigned i = 0; words[i]; i++)
        if (!strcmp(words[i], json_get_string(choices, key)))
            return i;
    return 0;
}

#define WORDS(choices) ((const char *const[]){choices(CHOICE_WORD) NULL})

void input_layout_load(InputLayout *layout, const json_t *metadata)
{
    const json_t *choices = json_object_get(metadata, "layout");
    input_layout_free(layout);
    *layout =
        (InputLayout){.header = load_choice(choices, "header", WORDS(TRISTATE_CHOICES)),
                      .quotes = load_choice(choices, "quotes", WORDS(TRISTATE_CHOICES)),
                      .escape = load_choice(choices, "escape", WORDS(ESCAPE_CHOICES)),
                      .decimal = load_choice(choices, "decimal", WORDS(DECIMAL_MARK_CHOICES)),
                      .slot_order = load_choice(choices, "slot_order", WORDS(SLOT_ORDER_CHOICES)),
                      .has_titles = json_is_true(json_object_get(choices, "titles")),
                      .has_weights = json_is_true(json_object_get(choices, "weights"))};
    snprintf(layout->format, sizeof layout->format, "%s", json_get_string(metadata, "format"));
    char *separator = json_copy_text(json_object_get(choices, "separator"));
    snprintf(layout->separator.text, sizeof layout->separator.text, "%s", separator);
    free(separator);
    load_strings(&layout->columns, json_object_get(metadata, "columns"));
    load_strings(&layout->texts, json_object_get(choices, "texts"));
}

Separator separator_parse(const char *setting)
{
    static const char *const NAMES[][2] = {
        {"tab", "\t"}, {"space", " "}, {"comma", ","}, {"semicolon", ";"}, {"pipe", "|"}};
    Separator separator = {0};
    if (!setting)
        return separator;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (!strcasecmp(setting, NAMES[i][0]))
            setting = NAMES[i][1];

    /* Cells are trimmed, so spaces around a separator mean nothing. */
    char *bytes = string_unescape(setting);
    const char *start = bytes + strspn(bytes, " ");
    size_t size = strlen(start);
    while (size && start[size - 1] == ' ')
        size--;
    if (!size)
        separator.text[0] = ' ';
    else if (size <= LONGEST_SEPARATOR && !strpbrk(start, "\n\r"))
        memcpy(separator.text, start, size);
    free(bytes);
    return separator;
}

SeparatorName separator_name(Separator separator)
{
    if (separator_is(separator, '\t'))
        return (SeparatorName){"tab"};
    if (separator_is(separator, ' '))
        return (SeparatorName){"space"};
    SeparatorName name = {0};
    char *to = name.text;
    for (const unsigned char *at = (const unsigned char *)separator.text; *at; at++)
        to += snprintf(to, sizeof "\\x00", *at < ' ' ? "\\x%02x" : "%c", *at);
    return name;
}
