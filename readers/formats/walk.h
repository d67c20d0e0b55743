/* What Avro, Protobuf and tf.Example share: a walk through one binary record, which gives each
 * value to the field of its dotted name, by the rules of JSON Lines.
 *
 * A value that a field refuses fails the row, and the walk goes on, since data.where may yet drop
 * the record. Only damage ends a walk, and its functions then return false. */
#pragma once

#include "readers/formats/names.h"
#include "readers/formats/typed.h"

#include <math.h>

enum { WALK_MOST_DEPTH = 64, WALK_LONGEST_NAME = 256 };

/* A format's own decoder starts with this. */
typedef struct WalkDecoder {
    Decoder base;
    Names names;
    bool has_wanted_member; /* walk_bind has found a member that the task can use */
} WalkDecoder;

typedef struct Walk {
    Row *row; /* NULL if the record is only being measured */
    const Names *names;
    int depth;

    /* How many more values the record may have. Nulls and defaults take no bytes, so without this
     * limit a few bytes could stand for any number of them. */
    size_t budget;

    const char *problem; /* the damage, or NULL */
    char culprit[96];    /* the dotted name of the damaged value */
    char path[WALK_LONGEST_NAME + BYTES_PADDING];
} Walk;

/* Where a value goes. */
typedef struct Target {
    const Field *field; /* or NULL */

    /* The length of the value's name and a dot in Walk.path. It is 0 for the record itself, and
     * WALK_LONGEST_NAME if the names within the value are not to be looked up. */
    uint32_t prefix;
    bool in_list;
} Target;

/* What is known in advance about a member of the record itself, which saves looking it up. */
typedef struct MemberBinding {
    const Field *field; /* if set, the value and nothing within it goes to this field */
    bool is_unused;

    /* ROLE_CATEGORY or ROLE_NUMBER, if the field takes one value and may be given it directly. */
    unsigned direct_role;
} MemberBinding;

/* Allocates `size` zeroed bytes that start with a WalkDecoder. */
void *walk_open(size_t size, const Format *format, const Decoding *decoding);
void walk_close(Decoder *decoder);

/* Call it for each member of the record's own type. It logs those that [fields] does not list. */
MemberBinding walk_bind(WalkDecoder *decoder, Slice name);

/* After that: fails if no member is of use, as with another topic's records. */
bool walk_check_members(const WalkDecoder *decoder, const char *input, Error *error);

/* Starts a walk through so many bytes, with no row. */
void walk_begin(Walk *walk, size_t size);

/* Format.decode, for one record. */
typedef bool RecordReader(Walk *walk, const WalkDecoder *decoder, Slice record);
void walk_decode(const Decoder *decoder, Slice record, Block *block, RecordReader *read);

/* These two return false. walk_blame is called for each member around the damage, from the inside
 * out. */
bool walk_fail(Walk *walk, const char *problem);
bool walk_blame(Walk *walk, Slice member);

/* Writes the damage and its place: field user.id runs past the end. */
void walk_describe(const Walk *walk, char *to, size_t size);

static inline bool walk_spend(Walk *walk, uint64_t values)
{
    if (!LIKELY(values <= walk->budget))
        return walk_fail(walk, "has too many values for its size");
    walk->budget -= values;
    return true;
}

/* Enters a record, list or map. To leave it, decrement Walk.depth. */
static inline bool walk_descend(Walk *walk)
{
    if (!LIKELY(walk->depth++ < WALK_MOST_DEPTH))
        return walk_fail(walk, "is nested more than 64 deep");
    return true;
}

/* For a value that is a record or a map: the prefix of its members. */
uint32_t walk_enter(Walk *walk, Target target);

Target walk_member(Walk *walk, uint32_t prefix, Slice name);

/* As walk_member. The binding counts only in the record itself. */
static inline Target walk_bound_member(Walk *walk, uint32_t prefix, Slice name,
                                       MemberBinding binding)
{
    if (!prefix && binding.field)
        return (Target){binding.field, WALK_LONGEST_NAME, false};
    return walk_member(walk, prefix, name);
}

/* As row_open_list. */
static inline bool walk_open_list(Walk *walk, Target target)
{
    if (!target.prefix || target.prefix >= WALK_LONGEST_NAME)
        return false;
    return row_open_list(walk->row, (Slice){walk->path, target.prefix - 1});
}

void walk_report_unlisted(Walk *walk, Target target);

/* Call it before a value is put, which may give so many ids. False if it goes to no field. */
static inline bool walk_wants(Walk *walk, Target target, size_t ids)
{
    if (!target.field) {
        walk_report_unlisted(walk, target);
        return false;
    }
    row_ensure_room(walk->row, ids);
    return true;
}

/* The text is padded like Bytes. */
static inline void walk_put_string(Walk *walk, Target target, Slice text)
{
    if (!walk_wants(walk, target, text.size + 1))
        return;
    if (target.in_list)
        row_put(walk->row, target.field, text);
    else
        row_put_cell(walk->row, target.field, text);
}

/* For a member with a direct role. Whether a value is null is hard to predict, so these two take
 * nulls without a branch: an empty text gives no id. */
static inline void walk_store_category(Walk *walk, const Field *field, Slice text)
{
    walk_wants(walk, (Target){.field = field}, 1);
    row_put_category(walk->row, field, text, 1);
}

static inline void walk_store_number(Walk *walk, const Field *field, int64_t value, bool is_present)
{
    Row *row = walk->row;
    const float choices[] = {NAN, (float)value};
    if (LIKELY(!row->filled[field->number])) {
        row->numbers[field->number] = choices[is_present];
        row->filled[field->number] = is_present;
    } else if (is_present) {
        row_put_number(row, field, (float)value);
    }
}

/* `is_parent` says that the value would have had members, had it not been null. */
void walk_put_null(Walk *walk, Target target, bool is_parent);

/* Fails the row if a field reads the value. `what` completes "it is ...". */
void walk_refuse_type(Walk *walk, Target target, const char *what);
