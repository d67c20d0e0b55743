#include "readers/formats/walk.h"

#include "pipeline/base/memory.h"

#include <stdio.h>
#include <stdlib.h>

enum { FREE_VALUES = 1 << 22, VALUES_PER_BYTE = 8 };

void *walk_open(size_t size, const Format *format, const Decoding *decoding)
{
    WalkDecoder *decoder = memory_allocate(1, size);
    decoder->base = (Decoder){.format = format, .decoding = decoding};
    snprintf(decoder->base.layout.format, sizeof decoder->base.layout.format, "%s", format->name);
    names_init(&decoder->names, decoding);
    return decoder;
}

void walk_close(Decoder *decoder)
{
    names_free(&((WalkDecoder *)decoder)->names);
    input_layout_free(&decoder->layout);
    free(decoder);
}

MemberBinding walk_bind(WalkDecoder *decoder, Slice name)
{
    const Decoding *decoding = decoder->base.decoding;
    char padded[WALK_LONGEST_NAME + BYTES_PADDING] = "";
    if (name.size >= WALK_LONGEST_NAME)
        return (MemberBinding){.is_unused = true};
    name.text = memcpy(padded, name.text, name.size);
    const Field *field = names_find(&decoder->names, name);
    bool is_parent = schema_has_parent(decoding->schema, name.text, name.size);
    unsigned features = ROLE_CATEGORY | ROLE_NUMBER | ROLE_TEXT;
    if (is_parent || (field && (!decoding->labels_optional || (field->roles & features))))
        decoder->has_wanted_member = true;
    if (field && (field->roles & ROLE_TEXT) && !decoding->is_scored)
        strings_add(&decoder->base.layout.texts, field->name);

    if (is_parent || (field && field->is_exploded))
        return (MemberBinding){0};
    if (field) {
        unsigned roles = field->many || field->width > 1 ? 0 : field->direct_roles;
        bool is_direct = roles == ROLE_CATEGORY || roles == ROLE_NUMBER;
        return (MemberBinding){field, !field_is_read(field), is_direct ? roles : 0};
    }
    if (decoding->observer && decoding->observer->unlisted)
        return (MemberBinding){0};
    names_report_unlisted(&decoder->names, name);
    return (MemberBinding){.is_unused = true};
}

bool walk_check_members(const WalkDecoder *decoder, const char *input, Error *error)
{
    const Decoding *decoding = decoder->base.decoding;
    if (decoder->has_wanted_member || !decoding->schema->count)
        return true;
    const char *wanted = decoding->is_scored ? "a feature of the model" : "listed in [fields]";
    if (decoding->schema->has_default_names)
        wanted = "a usual name";
    error_set(error, "%s: none of its schema's fields is %s", input, wanted);
    return error_hint(error, "`pipeline init` lists the fields that it has.");
}

void walk_begin(Walk *walk, size_t size)
{
    walk->row = NULL;
    walk->depth = 0;
    walk->budget = FREE_VALUES + VALUES_PER_BYTE * size;
    walk->problem = NULL;
    *walk->culprit = '\0';
}

void walk_decode(const Decoder *base, Slice record, Block *block, RecordReader *read)
{
    const WalkDecoder *decoder = (const WalkDecoder *)base;
    Row row;
    row_init(&row, base->decoding, block);
    row_begin(&row, 0);
    Walk walk;
    walk_begin(&walk, record.size);
    walk.row = &row;
    walk.names = &decoder->names;
    if (!read(&walk, decoder, record)) {
        char damage[sizeof row.problem];
        walk_describe(&walk, damage, sizeof damage);
        row.failed = false; /* damage explains a value that was refused before it was noticed */
        row_fail(&row, NULL, "damaged, or of another schema: %s", damage);
    }
    Place start = {(uint32_t)(record.text - block->base), block->lines++, 0};
    row_finish(&row, start, (Place){start.bytes + (uint32_t)record.size, block->lines, 0});
}

bool walk_fail(Walk *walk, const char *problem)
{
    walk->problem = problem;
    return false;
}

bool walk_blame(Walk *walk, Slice member)
{
    size_t inner = strlen(walk->culprit), size = MINIMUM(member.size, sizeof walk->culprit / 2);
    if (inner + size + 2 > sizeof walk->culprit)
        return false;
    memmove(walk->culprit + size + 1, walk->culprit, inner + 1);
    memcpy(walk->culprit, member.text, size);
    walk->culprit[size] = inner ? '.' : '\0';
    return false;
}

void walk_describe(const Walk *walk, char *to, size_t size)
{
    snprintf(to, size, "%s%s %s", *walk->culprit ? "field " : "the record", walk->culprit,
             walk->problem);
}

/* An ignored field hides the names within it, unless some are fields. */
uint32_t walk_enter(Walk *walk, Target target)
{
    static const char ANY_OBJECT[8 + BYTES_PADDING] = "{...}"; /* for data.where: it is not null */
    const Field *field = target.field;
    if (!field || field_may_be_object(field))
        return target.prefix;
    if (field->roles)
        row_fail(walk->row, field, "it is a record or a map; list its keys, as in %s.KEY",
                 field->name);
    else if (field->conditions)
        row_put(walk->row, field, (Slice){ANY_OBJECT, strlen(ANY_OBJECT)});
    const Schema *schema = walk->row->schema;
    bool has_fields = (field->conditions || !schema->has_version_1_values) &&
                      schema_has_parent(schema, field->name, strlen(field->name));
    return has_fields ? target.prefix : WALK_LONGEST_NAME;
}

Target walk_member(Walk *walk, uint32_t prefix, Slice name)
{
    size_t size = prefix + name.size;
    if (size >= WALK_LONGEST_NAME - 1)
        return (Target){NULL, WALK_LONGEST_NAME, false};
    memcpy(walk->path + prefix, name.text, name.size);
    walk->path[size] = '.';
    return (Target){names_find(walk->names, (Slice){walk->path, size}), (uint32_t)size + 1, false};
}

void walk_report_unlisted(Walk *walk, Target target)
{
    if (target.prefix > 1 && target.prefix < WALK_LONGEST_NAME)
        names_report_unlisted(walk->names, (Slice){walk->path, target.prefix - 1});
}

/* A null keeps its place in a list of numbers. */
void walk_put_null(Walk *walk, Target target, bool is_parent)
{
    static const char NOTHING[BYTES_PADDING] = "";
    const Field *field = target.field;
    if (!field && !is_parent)
        walk_report_unlisted(walk, target);
    if (field && target.in_list && (field->roles & ROLE_NUMBER) &&
        (!field->is_exploded || walk->row->open_list))
        walk_put_string(walk, target, (Slice){NOTHING, 0});
}

void walk_refuse_type(Walk *walk, Target target, const char *what)
{
    if (target.field && field_is_read(target.field))
        row_fail(walk->row, target.field, "it is %s, which cannot be a feature", what);
}
