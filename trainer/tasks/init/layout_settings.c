#include "trainer/tasks/init/layout_settings.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/init/words.h"

#include <stdio.h>

enum { MOST_COMPARED = 16 };

static bool differ(unsigned choice, unsigned other)
{
    return choice && other && choice != other;
}

static void keep_common(InputLayout *common, const InputLayout *other)
{
    if (!*other->separator.text)
        return;
    if (strcmp(common->separator.text, other->separator.text) != 0)
        *common = (InputLayout){.header = common->header};
    if (differ(common->header, other->header))
        common->header = TRISTATE_AUTO;
    if (differ(common->quotes, other->quotes))
        common->quotes = TRISTATE_AUTO;
    if (differ(common->escape, other->escape))
        common->escape = ESCAPE_AUTO;
    if (differ(common->decimal, other->decimal))
        common->decimal = DECIMAL_MARK_AUTO;
}

static void compare_inputs(InputLayout *common, const Decoding *decoding, const Strings *names,
                           size_t first)
{
    Inputs inputs = {0};
    sources_expand(names, decoding->config, false, &inputs, &(Error){0});
    for (size_t i = first; i < MINIMUM(inputs.count, MOST_COMPARED); i++) {
        if (inputs.items[i].once || inputs.items[i].source != &source_file)
            continue;
        Browsing browsing = {
            .decoding = *decoding, .names = &(Strings){&inputs.items[i].name, 1, 1}, .most = 1};
        if (browse(&browsing, &(Error){0}))
            keep_common(common, &browsing.layout);
        browsing_free(&browsing);
    }
    inputs_free(&inputs);
}

/* Between tabs or spaces, quotes around a cell may be part of its text, unless others are escaped.
 */
static bool settles_quotes(const InputLayout *layout)
{
    return layout->quotes == TRISTATE_FALSE ||
           (layout->quotes && (layout->escape || name_is(layout->separator.text, ", ; ")));
}

static void append_choices(Bytes *out, const InputLayout *layout)
{
    static const char *const ESCAPES[] = {[ESCAPE_DOUBLE] = "\"\" within quotes is a quote",
                                          [ESCAPE_BACKSLASH] = "\\\" within quotes is a quote",
                                          [ESCAPE_EVERYWHERE] = "a backslash escapes in any cell"};
    if (*layout->separator.text)
        settings_append(out, "separator", separator_name(layout->separator).text, NULL);
    if (layout->header)
        settings_append(out, "header", CHOICE_NAME(TRISTATE_CHOICES, layout->header),
                        layout->header == TRISTATE_FALSE ? "so columns match fields by order"
                                                         : NULL);
    if (settles_quotes(layout))
        settings_append(out, "quotes", CHOICE_NAME(TRISTATE_CHOICES, layout->quotes),
                        layout->quotes == TRISTATE_FALSE ? "they are plain text" : NULL);
    if (layout->escape)
        settings_append(out, "escape", CHOICE_NAME(ESCAPE_CHOICES, layout->escape),
                        ESCAPES[layout->escape]);
    if (layout->decimal)
        settings_append(out, "decimal", CHOICE_NAME(DECIMAL_MARK_CHOICES, layout->decimal), NULL);
}

void layout_settings_append(Bytes *out, const InputLayout *layout, const Decoding *decoding,
                            const Strings *inputs)
{
    char found[sizeof "this input is " + sizeof layout->format];
    snprintf(found, sizeof found, "this input is %s", layout->format);
    settings_append(out, "format", "auto", found);
    if (layout->slot_order)
        settings_append(out, "slot_order", CHOICE_NAME(SLOT_ORDER_CHOICES, layout->slot_order),
                        NULL);
    if (!name_is(layout->format, "csv tsv "))
        return;

    InputLayout common = *layout;
    compare_inputs(&common, decoding, inputs, 1);
    compare_inputs(&common, decoding, &decoding->config->data.dev, 0);
    compare_inputs(&common, decoding, &decoding->config->data.test, 0);
    if (string_equals(decoding->config->data.format, "tsv"))
        common.separator = (Separator){0};
    if (*layout->rival.text) {
        log_warning("%s is split at %s, but data.separator = %s would fit it as well",
                    inputs->items[0], separator_name(layout->separator).text,
                    separator_name(layout->rival).text);
        common.separator = (Separator){0};
    }
    append_choices(out, &common);
}
