/* A request to rank: {"context": {...}, "candidates": [{...}, ...], "top": K}, in any order.
 *
 * The context and each candidate are parsed once, by the rules of JSON Lines. A candidate's merged
 * record has the fields that the candidate names, and the context's values for all other fields. */
#pragma once

#include "readers/formats/json_parser.h"

enum { MOST_CANDIDATES = 1 << 16 };

/* The most ids that the context may add to all merged records together. */
enum { MOST_REPEATED_IDS = 1 << 24 };

/* The most bytes that the context's value of the id field may add to all results together. */
enum { MOST_REPEATED_BYTES = 1 << 24 };

typedef struct Candidate {
    uint32_t first_member, end_member; /* in RankRequest.members */
    uint32_t first_id_byte, id_size;   /* in RankRequest.ids; the size is 0 if it has no id */
    JsonKeys keys;
    bool is_bad; /* within data.max_bad. Its example is empty */
} Candidate;

typedef struct RankRequest {
    const Decoding *decoding;
    Names names;
    const Field **fields; /* by Field.index; NULL for one that is computed or looked up */

    Block context_block,
        block; /* the first has one example, and the second one for each candidate */
    Candidate context, *candidates;
    size_t count, capacity, bad_count;
    size_t top; /* SIZE_MAX if the request has none */
    JsonMembers members;
    bool *is_named; /* by Field.index: some candidate names it */
    size_t field_count;
    bool has_overlap; /* the context names one of those too */
    Bytes ids;        /* the id field's values as JSON, end to end */
} RankRequest;

/* `schema` is the model's, of which the decoding's may be a part. Both must outlive each read. */
void rank_request_init(RankRequest *request, const Decoding *decoding, const Schema *schema);

/* It accepts a zeroed request. */
void rank_request_free(RankRequest *request);

/* The text is padded like Bytes. Each failure is an ERROR_USAGE, which names the part at fault. */
bool rank_request_read(RankRequest *request, Slice text, Error *error);

/* Whether the model has a field that identifies a record: one with the role id, or else one whose
 * name is id. */
static inline bool rank_request_has_ids(const RankRequest *request)
{
    return request->members.watched;
}

/* That field's value in a candidate's merged record, as JSON. */
Slice rank_request_id(const RankRequest *request, size_t index);

/* Appends a candidate's merged record to `to`. `context` has one example, which stands for the
 * context. `is_replaced` is scratch, with a false for each category. */
void rank_request_merge(const RankRequest *request, size_t index, const Examples *context,
                        bool *is_replaced, Examples *to);
