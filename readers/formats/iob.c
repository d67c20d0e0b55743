#include "readers/formats/iob.h"

/* 0 if the letter is no position. */
static IobPosition position_of(char letter)
{
    switch (letter) {
    case 'B': return IOB_BEGIN;
    case 'I':
    case 'M': return IOB_INSIDE;
    case 'E':
    case 'L': return IOB_END;
    case 'S':
    case 'U': return IOB_SINGLE;
    default: return 0;
    }
}

/* The position before or after the tag's type, or 0 if it has none there. */
static IobPosition affix_of(Slice tag, bool is_suffix)
{
    if (tag.size < 3)
        return 0;
    char joint = tag.text[is_suffix ? tag.size - 2 : 1];
    return joint == '-' || joint == '_' ? position_of(tag.text[is_suffix ? tag.size - 1 : 0]) : 0;
}

/* Every scheme has one of these two. The other letters also start plain tags, such as E-mail. */
static bool is_common(IobPosition position)
{
    return position == IOB_BEGIN || position == IOB_INSIDE;
}

bool iob_is_outside(Slice text)
{
    return text.size == 1 && *text.text == 'O';
}

bool iob_is_typed(Slice text)
{
    return affix_of(text, false) || affix_of(text, true);
}

IobScheme iob_scheme(const Strings *tags)
{
    size_t prefixed = 0, suffixed = 0, outside = 0, bare = 0;
    for (size_t i = 0; i < tags->count; i++) {
        Slice tag = {tags->items[i], strlen(tags->items[i])};
        prefixed += is_common(affix_of(tag, false));
        suffixed += is_common(affix_of(tag, true));
        outside += iob_is_outside(tag);
        bare += tag.size == 1 && position_of(*tag.text);
    }
    if (suffixed > prefixed)
        return IOB_SUFFIXED;
    if (prefixed || bare + outside == tags->count)
        return IOB_PREFIXED;
    return outside ? IOB_RUNS : IOB_WORDS;
}

IobTag iob_parse(Slice tag, IobScheme scheme)
{
    if (scheme == IOB_WORDS)
        return (IobTag){IOB_SINGLE, tag};
    if (iob_is_outside(tag))
        return (IobTag){IOB_OUTSIDE, {"", 0}};
    if (scheme == IOB_PREFIXED && tag.size == 1 && position_of(*tag.text))
        return (IobTag){position_of(*tag.text), {"_", 1}};
    bool is_suffix = scheme == IOB_SUFFIXED;
    IobPosition position = affix_of(tag, is_suffix);
    if (!position || (scheme == IOB_RUNS && !is_common(position)))
        return (IobTag){IOB_INSIDE, tag};
    return (IobTag){position, {tag.text + (is_suffix ? 0 : 2), tag.size - 2}};
}

bool iob_same_type(IobTag one, IobTag other)
{
    return one.type.size == other.type.size &&
           !memcmp(one.type.text, other.type.text, one.type.size);
}

static bool continues(IobTag before, IobTag tag)
{
    return is_common(before.position) && (tag.position == IOB_INSIDE || tag.position == IOB_END) &&
           iob_same_type(before, tag);
}

bool iob_find_entity(const IobTag *tags, size_t count, size_t from, IobEntity *entity)
{
    while (from < count && tags[from].position == IOB_OUTSIDE)
        from++;
    *entity = (IobEntity){from, from};
    while (entity->last + 1 < count && continues(tags[entity->last], tags[entity->last + 1]))
        entity->last++;
    return from < count;
}
