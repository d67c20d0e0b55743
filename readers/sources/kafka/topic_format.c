#include "readers/sources/kafka/topic_format.h"

#include <string.h>

enum { SETTLING_STREAK = 8 };

static bool is_delimited(const char *name)
{
    return !strcmp(name, "csv") || !strcmp(name, "tsv");
}

void topic_format_restore(TopicFormat *format, const Config *config, const SavedFormat *saved)
{
    const char *stated = config->data.format;
    bool is_allowed = !stated || !strcmp(stated, saved->name) ||
                      (!strcmp(stated, "csv") && is_delimited(saved->name));
    if (*saved->name && is_allowed && !config->data.separator)
        format->saved = *saved;
}

bool topic_format_is_settled(const TopicFormat *format)
{
    return format->streak >= SETTLING_STREAK;
}

/* Whether the decoder has a header that does not list the columns in the order of [fields]. */
static bool has_own_order(const Decoder *decoder)
{
    const Schema *schema = decoder->decoding->schema;
    bool in_order = decoder->layout.columns.count == schema->count;
    for (size_t i = 0; in_order && i < schema->count; i++)
        in_order = !strcasecmp(decoder->layout.columns.items[i], schema->fields[i].name);
    return decoder->layout.columns.count && !in_order;
}

static bool have_same_layout(const Decoder *one, const Decoder *other)
{
    bool is_same = one->format == other->format &&
                   !strcmp(one->layout.separator.text, other->layout.separator.text) &&
                   one->layout.columns.count == other->layout.columns.count;
    for (size_t i = 0; is_same && i < one->layout.columns.count; i++)
        is_same = !strcmp(one->layout.columns.items[i], other->layout.columns.items[i]);
    return is_same;
}

/* If there is no example, `problem` is filled unless the message may be ignored. */
static bool gives_example(const Decoder *decoder, Slice message, size_t preamble, Error *problem)
{
    Block block;
    block_init(&block, decoder->decoding->schema);
    block_reset(&block, message.text);
    decoder->format->decode(decoder, message.text + preamble, message.size - preamble, &block);
    bool has_example = block.examples.count;
    if (!has_example && block.reject_count)
        error_set(problem, "%s", block.reasons.data);
    else if (!has_example && has_own_order(decoder))
        error_set(problem, "a header applies only to its own message; rows without one must be "
                           "in the order of [fields]");
    block_free(&block);
    return has_example;
}

/* Whether the decoder in use should read a message for which `own` was opened. */
static bool may_keep(const Decoder *used, const Decoder *own, Slice message)
{
    Error ignored;
    if (have_same_layout(used, own))
        return true;
    return !has_own_order(used) && !has_own_order(own) && gives_example(used, message, 0, &ignored);
}

/* Changes to `own`, or to an earlier decoder of its layout. False if there are too many layouts. */
static bool change_decoder(TopicFormat *format, const Decoder *own)
{
    size_t at = 0;
    while (at < format->used_count && !have_same_layout(format->used[at], own))
        at++;
    if (at == MOST_LAYOUTS)
        return false;
    if (at == format->used_count)
        format->used[format->used_count++] = own;
    format->decoder = format->used[at];
    format->streak = 1;
    return true;
}

size_t topic_format_learn(TopicFormat *format, Sink *sink, Part *part, Slice message,
                          Error *problem)
{
    Sample sample = {.name = part->label,
                     .bytes = message.text,
                     .size = message.size,
                     .whole = true,
                     .framed = true,
                     .saved = *format->saved.name ? &format->saved : NULL};
    if (!sink->learn(sink, part, &sample, problem))
        return 0;
    Decoder *own = part->decoder;
    bool is_valid = gives_example(own, message, own->preamble, problem);
    size_t preamble = 0;
    if (is_valid && !(format->decoder && may_keep(format->decoder, own, message))) {
        preamble = change_decoder(format, own) ? own->preamble : 0;
        if (format->decoder == own)
            return preamble;
    } else {
        format->streak += is_valid;
    }
    own->format->close(own);
    part->decoder = NULL;
    return preamble;
}
