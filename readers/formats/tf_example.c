/* tf.Example, the message in a TFRecord file: a map from names to lists of strings, floats or
 * integers. A tf.SequenceExample has the same map first, and then one whose values are lists of
 * such lists. The sample is the first record, and each call of `decode` takes one. */
#include "readers/formats/formats.h"

#include "readers/formats/protobuf_wire.h"
#include "readers/formats/walk.h"

enum { EXAMPLE_FEATURES = 1, EXAMPLE_FEATURE_LISTS };
enum { ENTRY_KEY = 1, ENTRY_VALUE };
enum { LIST_OF_BYTES = 1, LIST_OF_FLOATS, LIST_OF_INTEGERS };

static bool fail(Walk *walk)
{
    walk_fail(walk, "is not as tf.Example has it");
    return false;
}

/* Takes a value that must be a message or a string, with a number up to `most`. */
static inline bool take_nested(Walk *walk, Slice *rest, uint32_t most, WireValue *value)
{
    if (LIKELY(wire_take(rest, value) && value->type == WIRE_BYTES && value->number <= most))
        return true;
    return fail(walk);
}

/* One feature that is being read. With `explodes`, each value is an element. */
typedef struct Feature {
    Target target;
    bool explodes;
} Feature;

static bool put_numbers(Walk *walk, Feature feature, WireValue value, WireType type)
{
    Slice packed = value.type == WIRE_BYTES ? value.bytes : (Slice){0};
    if (value.type != WIRE_BYTES && value.type != type)
        return fail(walk);
    for (bool has_more = value.type == type || packed.size; has_more; has_more = packed.size) {
        value.type = type;
        if (packed.size && !wire_take_untagged(&packed, &value))
            return fail(walk);
        if (feature.explodes)
            row_next_element(walk->row);
        walk_wants(walk, feature.target, 1);
        float real;
        memcpy(&real, &value.bits, sizeof real);
        if (type == WIRE_FIXED32)
            row_put_float(walk->row, feature.target.field, real);
        else
            row_put_integer(walk->row, feature.target.field, (int64_t)value.bits);
    }
    return true;
}

/* Every feature is a list, so a string is split only where the field names a separator, or is of
 * several numbers. */
static bool read_feature(Walk *walk, Slice message, Feature feature)
{
    const Field *field = feature.target.field;
    feature.target.in_list = feature.explodes || !(field->separator || field->width > 1);
    for (WireValue list, value; message.size;) {
        if (!take_nested(walk, &message, LIST_OF_INTEGERS, &list))
            return false;
        while (list.bytes.size) {
            if (!wire_take(&list.bytes, &value) || value.number != 1)
                return fail(walk);
            if (list.number != LIST_OF_BYTES) {
                WireType type = list.number == LIST_OF_FLOATS ? WIRE_FIXED32 : WIRE_VARINT;
                if (!put_numbers(walk, feature, value, type))
                    return false;
                continue;
            }
            if (value.type != WIRE_BYTES)
                return fail(walk);
            if (feature.explodes)
                row_next_element(walk->row);
            walk_put_string(walk, feature.target, value.bytes);
        }
    }
    return true;
}

/* In a sequence, each step is an element. */
static bool read_list(Walk *walk, Slice message, Target target, bool is_sequence)
{
    bool explodes = target.field->is_exploded && walk_open_list(walk, target);
    if (!is_sequence && !read_feature(walk, message, (Feature){target, explodes}))
        return false;
    for (WireValue step; is_sequence && message.size;) {
        if (explodes)
            row_next_element(walk->row);
        if (!take_nested(walk, &message, 1, &step) ||
            !read_feature(walk, step.bytes, (Feature){target, false}))
            return false;
    }
    if (explodes)
        row_close_list(walk->row);
    return true;
}

static bool read_entry(Walk *walk, Slice entry, bool is_sequence, bool *has_listed)
{
    Slice parts[] = {[ENTRY_KEY] = {entry.text, 0}, [ENTRY_VALUE] = {entry.text, 0}};
    for (WireValue value; entry.size; parts[value.number] = value.bytes)
        if (!take_nested(walk, &entry, ENTRY_VALUE, &value))
            return false;
    Target target = walk_member(walk, 0, parts[ENTRY_KEY]);
    *has_listed |= target.field != NULL;
    walk->row->has_unlisted |= !target.field;
    if (!target.field)
        walk_report_unlisted(walk, target);
    else if (field_is_read(target.field) &&
             !read_list(walk, parts[ENTRY_VALUE], target, is_sequence))
        return walk_blame(walk, parts[ENTRY_KEY]);
    return true;
}

static bool read_example(Walk *walk, const WalkDecoder *decoder, Slice record)
{
    (void)decoder;
    bool has_listed = false;
    for (WireValue map, entry; record.size;) {
        if (!wire_take(&record, &map))
            return fail(walk);
        if (map.number > EXAMPLE_FEATURE_LISTS)
            continue;
        if (map.type != WIRE_BYTES)
            return fail(walk);
        while (map.bytes.size)
            if (!take_nested(walk, &map.bytes, 1, &entry) ||
                !read_entry(walk, entry.bytes, map.number == EXAMPLE_FEATURE_LISTS, &has_listed))
                return false;
    }
    Row *row = walk->row;
    if (row->has_unlisted && !has_listed && row->schema->count)
        row_fail(row, NULL, "none of its features is %s",
                 row->schema->has_default_names ? "a usual name" : "listed in [fields]");
    row->has_unlisted = false;
    return true;
}

static void decode_example(const Decoder *decoder, const char *bytes, size_t size, Block *block)
{
    walk_decode(decoder, (Slice){bytes, size}, block, read_example);
}

static Decoder *open_example(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (!sample->saved) {
        error_set(error, "%s is not a TFRecord file", sample->name);
        return NULL;
    }
    WalkDecoder *decoder = walk_open(sizeof *decoder, &format_tfrecord, decoding);
    Slice entries = wire_find((Slice){sample->bytes, sample->size}, EXAMPLE_FEATURES).bytes;
    for (WireValue entry; decoding->codec && wire_take(&entries, &entry);)
        walk_bind(decoder, wire_find(entry.bytes, ENTRY_KEY).bytes); /* for the layout's texts */
    return &decoder->base;
}

const Format format_tfrecord = {"tfrecord",     NULL,       open_example, NULL,
                                decode_example, walk_close, NULL};
