/* The tags of words, such as B-PER, I-PER and O, and the entities that they mark. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/formats/scan.h"

/* How a set of tags marks entities. */
typedef enum IobScheme {
    IOB_PREFIXED, /* B-PER: BIO, IOB1, IOE, BIOES, BILOU and BMES */
    IOB_SUFFIXED, /* the same, written PER-B */
    IOB_RUNS,     /* PER and O: a run of one tag is an entity */
    IOB_WORDS     /* NOUN and VERB, with no O: each word is an entity */
} IobScheme;

IobScheme iob_scheme(const Strings *tags);

/* Where a word stands in its entity. BILOU's and BMES's letters become these. */
typedef enum IobPosition {
    IOB_OUTSIDE = 'O',
    IOB_BEGIN = 'B',
    IOB_INSIDE = 'I',
    IOB_END = 'E',
    IOB_SINGLE = 'S'
} IobPosition;

typedef struct IobTag {
    IobPosition position;
    Slice type; /* empty outside an entity; "_" for a tag that is only a position */
} IobTag;

IobTag iob_parse(Slice tag, IobScheme scheme);
bool iob_same_type(IobTag one, IobTag other);

/* Whether the text is O; and whether it has both a position and a type. */
bool iob_is_outside(Slice text);
bool iob_is_typed(Slice text);

/* The words from `first` to `last`. Its type is that of their tags. */
typedef struct IobEntity {
    size_t first, last;
} IobEntity;

/* Finds the first entity that starts at or after word `from`, by the rules of conlleval and of
 * seqeval's default mode: an entity may start with any position. */
bool iob_find_entity(const IobTag *tags, size_t count, size_t from, IobEntity *entity);
