#include "readers/formats/rank_request.h"

#include "pipeline/base/memory.h"

#include <stdio.h>
#include <stdlib.h>

/* Each candidate has room for all of the model's numbers, whether or not it names them. */
enum { MOST_NUMBERS = 1 << 24 };

void rank_request_init(RankRequest *request, const Decoding *decoding, const Schema *schema)
{
    const Schema *input = decoding->schema;
    *request = (RankRequest){.decoding = decoding};
    names_init(&request->names, decoding);
    request->fields = (const Field **)memory_allocate(schema->named_count, sizeof(Field *));
    for (size_t i = 0; i < input->named_count; i++)
        request->fields[input->fields[i].index] = &input->fields[i];
    request->field_count = schema->named_count;
    request->is_named = memory_allocate(schema->named_count, sizeof(bool));
    block_init(&request->context_block, schema);
    block_init(&request->block, schema);
    const Field *id = field_with_role(input, ROLE_ID);
    request->members.watched = id ? id : schema_find(input, "id", 2);
}

void rank_request_free(RankRequest *request)
{
    names_free(&request->names);
    free((void *)request->fields);
    block_free(&request->context_block);
    block_free(&request->block);
    free(request->is_named);
    free(request->candidates);
    free(request->members.fields);
    bytes_free(&request->ids);
    *request = (RankRequest){0};
}

typedef struct Reader {
    RankRequest *request;
    JsonParser parser;
    Row row, context_row;
    Error *error; /* it holds the first bad candidate's problem, while the others are read */
} Reader;

static const char *skip_digits(const char *at, const char *end)
{
    while (at < end && is_digit(*at))
        at++;
    return at;
}

/* The parser also takes numbers that JSON forbids, such as 007 and .5. */
static bool is_json_number(Slice text)
{
    const char *end = slice_end(text), *start = text.text + (*text.text == '-');
    const char *at = skip_digits(start, end);
    if (at == start || (*start == '0' && at > start + 1))
        return false;
    if (at < end && *at == '.') {
        start = at + 1;
        at = skip_digits(start, end);
    }
    if (at > start && at < end && (*at | 0x20) == 'e') {
        start = at + 1 + (at + 1 < end && (at[1] == '+' || at[1] == '-'));
        at = skip_digits(start, end);
    }
    return at > start && at == end;
}

/* Writes the id again as valid JSON, with the type that it has in the request. */
static void keep_id(Reader *reader, Candidate *record)
{
    Bytes *ids = &reader->request->ids;
    JsonParser *parser = &reader->parser;
    const char *resumed = parser->at;
    parser->at = reader->request->members.watched_value;
    record->first_id_byte = (uint32_t)ids->size;
    Slice id;
    if (json_take(parser, '"')) {
        json_take_string(parser, &id);
        bytes_append_json(ids, id.text, id.size);
    } else if (strchr("[{", *parser->at) || !json_take_bare(parser, &id) || slice_is(id, "null")) {
        bytes_append(ids, "null", 4);
    } else if (is_json_number(id)) {
        bytes_append(ids, id.text, id.size);
    } else {
        bytes_append_json(ids, id.text, id.size);
    }
    record->id_size = (uint32_t)(ids->size - record->first_id_byte);
    parser->at = resumed;
}

static void add_empty_example(Row *row)
{
    row_begin(row, 0);
    Examples *examples = &row->block->examples;
    examples->offsets[++examples->count] = (uint32_t)row->ids;
}

static bool add_one_example(Row *row)
{
    Examples *examples = &row->block->examples;
    size_t first = examples->count;
    if (row->block->scratch[SCRATCH_LENGTHS].size)
        row_finish_exploded(row, (Place){0}, (Place){0});
    else
        row_add_example(row, (Place){0}, 0);
    size_t made = examples->count - first;
    if (made == 1)
        return true;
    examples->count = first;
    return row_fail(row, NULL, "data.explode makes %zu examples of it, and it must be one", made);
}

/* After the opening brace. */
static bool read_record(Reader *reader, Row *row, Candidate *record)
{
    JsonMembers *members = &reader->request->members;
    *record = (Candidate){.first_member = (uint32_t)members->count};
    members->watched_value = NULL;
    reader->parser.row = row;
    row_begin(row, 0);
    if (!json_parse_record(&reader->parser) || !add_one_example(row))
        return false;
    record->end_member = (uint32_t)members->count;
    record->keys = reader->parser.keys;
    if (members->watched_value)
        keep_id(reader, record);
    return true;
}

static bool refuse_syntax(Reader *reader, const char *expected)
{
    json_expected(&reader->parser, expected);
    return error_usage(reader->error, "%s", reader->parser.row->problem);
}

static bool take_null(JsonParser *parser)
{
    bool is_null =
        json_peek(parser) == 'n' && parser->end - parser->at >= 4 && !memcmp(parser->at, "null", 4);
    parser->at += is_null ? 4 : 0;
    return is_null;
}

static bool read_context(Reader *reader)
{
    if (take_null(&reader->parser))
        return true;
    if (!json_take(&reader->parser, '{'))
        return error_usage(reader->error, "context: it must be an object");
    if (!read_record(reader, &reader->context_row, &reader->request->context))
        return error_usage(reader->error, "context: %s", reader->context_row.problem);
    return true;
}

static bool blame_candidate(Reader *reader, size_t index)
{
    return error_usage(reader->error, "candidates[%zu]: %s", index, reader->row.problem);
}

/* Returns false if data.max_bad cannot cover the candidate, however many others there are. */
static bool mark_bad(Reader *reader, size_t index)
{
    RankRequest *request = reader->request;
    request->candidates[index] = (Candidate){.is_bad = true};
    if (!request->bad_count++)
        blame_candidate(reader, index);
    Amount most = request->decoding->config->data.max_bad;
    return most.share > 0 || request->bad_count <= most.count;
}

static bool read_candidate(Reader *reader)
{
    RankRequest *request = reader->request;
    size_t index = request->count++;
    size_t most =
        MINIMUM(MOST_CANDIDATES, MOST_NUMBERS / (request->block.examples.number_width + 1));
    if (index == most)
        return error_usage(reader->error, "a request may have up to %zu candidates", most);
    if (!json_take(&reader->parser, '{'))
        return error_usage(reader->error, "candidates[%zu]: it must be an object", index);
    ARRAY_RESERVE(request->candidates, request->capacity, request->count);
    const char *start = reader->parser.at;
    if (read_record(reader, &reader->row, &request->candidates[index]))
        return true;
    if (!mark_bad(reader, index))
        return false;
    add_empty_example(&reader->row);
    reader->parser.at = start;
    if (!json_skip_record(&reader->parser))
        return blame_candidate(reader, index);
    return true;
}

static bool read_candidates(Reader *reader)
{
    if (!json_take(&reader->parser, '['))
        return error_usage(reader->error, "candidates: it must be a list of objects");
    if (json_take(&reader->parser, ']'))
        return true;
    do {
        if (!read_candidate(reader))
            return false;
    } while (json_take(&reader->parser, ','));
    return json_take(&reader->parser, ']') || refuse_syntax(reader, "a comma or ]");
}

/* JSON has one type of number, so 10.0 and 1e1 are whole. */
static bool read_top(Reader *reader)
{
    if (take_null(&reader->parser))
        return true;
    Slice text;
    float top;
    if (!json_take_bare(&reader->parser, &text) || !is_json_number(text) ||
        !number_parse(text, &top) || top < 0 || top != floorf(top))
        return error_usage(reader->error, "top: it must be a whole number, 0 or more");
    reader->request->top = (size_t)fminf(top, MOST_CANDIDATES);
    return true;
}

static const struct {
    const char *key;
    bool (*read)(Reader *reader);
} PARTS[] = {{"candidates", read_candidates}, {"context", read_context}, {"top", read_top}};

static bool read_part(Reader *reader, bool seen[COUNT_OF(PARTS)])
{
    enum { SHOWN = 40 };
    JsonParser *parser = &reader->parser;
    Slice key;
    if (!json_take(parser, '"') || !json_take_string(parser, &key))
        return refuse_syntax(reader, "a key in double quotes");
    if (!json_take(parser, ':'))
        return refuse_syntax(reader, "a colon");
    for (size_t i = 0; i < COUNT_OF(PARTS); i++) {
        if (key.size != strlen(PARTS[i].key) || memcmp(key.text, PARTS[i].key, key.size) != 0)
            continue;
        if (seen[i])
            return error_usage(reader->error, "the request has \"%s\" twice", PARTS[i].key);
        seen[i] = true;
        return PARTS[i].read(reader);
    }
    return error_usage(reader->error,
                       "the request has the key \"%.*s\"; its keys are context, candidates and top",
                       (int)MINIMUM(key.size, SHOWN), key.text);
}

static bool read_parts(Reader *reader)
{
    JsonParser *parser = &reader->parser;
    bool seen[COUNT_OF(PARTS)] = {0};
    if (!json_take(parser, '{'))
        return refuse_syntax(reader, "an object with context, candidates and top");
    if (json_peek(parser) != '}') {
        do {
            if (!read_part(reader, seen))
                return false;
        } while (json_take(parser, ','));
    }
    if (!json_take(parser, '}'))
        return refuse_syntax(reader, "a comma or }");
    json_peek(parser);
    if (parser->at < parser->end)
        return refuse_syntax(reader, "the end of the request");
    return seen[0] || error_usage(reader->error, "the request has no \"candidates\"");
}

/* A candidate need not name a feature if the context does. */
static bool check_merged_keys(Reader *reader)
{
    const RankRequest *request = reader->request;
    JsonKeys context = request->context.keys;
    for (size_t i = 0; i < request->count; i++) {
        JsonKeys own = request->candidates[i].keys;
        JsonKeys merged = {own.roles | context.roles, own.has_listed || context.has_listed,
                           own.has_unlisted || context.has_unlisted};
        if (request->candidates[i].is_bad || !json_keys_are_wrong(merged, request->decoding))
            continue;
        reader->row.failed = false;
        json_refuse_keys(&reader->row);
        if (!mark_bad(reader, i))
            return false;
    }
    return true;
}

static void find_named_fields(RankRequest *request)
{
    const uint16_t *fields = request->members.fields;
    size_t first = request->context.first_member, end = request->context.end_member,
           count = request->members.count;
    bool *is_named = memset(request->is_named, 0, request->field_count * sizeof *is_named);
    for (size_t i = 0; i < first; i++)
        is_named[fields[i]] = true;
    for (size_t i = end; i < count; i++)
        is_named[fields[i]] = true;
    request->has_overlap = false;
    for (size_t i = first; i < end; i++)
        request->has_overlap |= is_named[fields[i]];
}

bool rank_request_read(RankRequest *request, Slice text, Error *error)
{
    if (text.size > UINT32_MAX / 8) /* an escape makes one byte of an id six */
        return error_usage(error, "a request to rank may have up to 512 MB");
    block_reset(&request->context_block, text.text);
    block_reset(&request->block, text.text);
    request->count = request->bad_count = request->members.count = request->ids.size = 0;
    request->context = (Candidate){0};
    request->top = SIZE_MAX;

    Reader reader = {.request = request, .error = error};
    row_init(&reader.context_row, request->decoding, &request->context_block);
    row_init(&reader.row, request->decoding, &request->block);
    json_begin(&reader.parser, &request->names, text, &reader.row);
    reader.parser.at += bom_size(text.text, text.size);
    reader.parser.members = &request->members;
    if (!read_parts(&reader) || !check_merged_keys(&reader))
        return false;
    size_t results = MINIMUM(request->count, request->top);
    if (request->context.id_size * results > MOST_REPEATED_BYTES)
        return error_usage(
            error, "the context's id of %zu bytes in each of %zu results is more than %d bytes",
            (size_t)request->context.id_size, results, MOST_REPEATED_BYTES);
    if (!request->context_block.examples.count)
        add_empty_example(&reader.context_row);
    find_named_fields(request);
    Amount most = request->decoding->config->data.max_bad;
    return !(most.share > 0) || (double)request->bad_count <= most.share * (double)request->count;
}

Slice rank_request_id(const RankRequest *request, size_t index)
{
    const Candidate *record = &request->candidates[index];
    if (!record->id_size)
        record = &request->context;
    if (!record->id_size)
        return (Slice){"null", 4};
    return (Slice){request->ids.data + record->first_id_byte, record->id_size};
}

static size_t copy_ids(const Examples *from, size_t first, size_t end, Examples *to, size_t at)
{
    memcpy(to->keys + at, from->keys + first, (end - first) * sizeof *to->keys);
    memcpy(to->fields + at, from->fields + first, (end - first) * sizeof *to->fields);
    memcpy(to->values + at, from->values + first, (end - first) * sizeof *to->values);
    return at + end - first;
}

/* Both lists of ids are in order of field, and so is the result. */
static void merge_ids(const Examples *candidates, size_t index, const Examples *context,
                      const bool *is_replaced, Examples *to)
{
    size_t own = candidates->offsets[index], own_end = candidates->offsets[index + 1];
    size_t at = examples_id_count(to);
    for (size_t first = 0, end, count = examples_id_count(context); first < count; first = end) {
        uint16_t field = context->fields[first];
        for (end = first; end < count && context->fields[end] == field;)
            end++;
        if (is_replaced[field])
            continue;
        size_t before = own;
        while (own < own_end && candidates->fields[own] < field)
            own++;
        at = copy_ids(candidates, before, own, to, at);
        at = copy_ids(context, first, end, to, at);
    }
    to->offsets[to->count + 1] = (uint32_t)copy_ids(candidates, own, own_end, to, at);
}

/* Puts the candidate's values in place of the context's, even those that are missing. */
static void replace_named_fields(const RankRequest *request, size_t index, bool *is_replaced,
                                 Examples *to)
{
    const Examples *candidates = &request->block.examples;
    const Candidate *candidate = &request->candidates[index];
    size_t width = to->number_width;
    for (size_t i = candidate->first_member; i < candidate->end_member; i++) {
        const Field *field = request->fields[request->members.fields[i]];
        for (size_t column = field->number; column < field->number + field->width; column++)
            to->numbers[to->count * width + column] = candidates->numbers[index * width + column];
        if (field->roles & ROLE_CATEGORY)
            is_replaced[field->category] = true;
        if (field->roles & ROLE_TIME)
            to->contexts[to->count].time = candidates->contexts[index].time;
    }
}

void rank_request_merge(const RankRequest *request, size_t index, const Examples *context,
                        bool *is_replaced, Examples *to)
{
    const Examples *candidates = &request->block.examples;
    size_t own_ids = candidates->offsets[index + 1] - candidates->offsets[index];
    examples_reserve(to, 1, examples_id_count(context) + own_ids);
    size_t row = to->count, width = to->number_width;
    float *numbers = to->numbers + row * width;
    const float *own = candidates->numbers + index * width, *shared = context->numbers;
    for (size_t i = 0; i < width; i++) {
        const float choices[] = {own[i], shared[i]};
        numbers[i] = choices[isnan(own[i]) != 0];
    }
    for (size_t i = 0; i < to->label_width; i++)
        to->labels[row * to->label_width + i] = NAN;
    to->contexts[row] = context->contexts[0];
    if (candidates->contexts[index].time != NO_TIME)
        to->contexts[row].time = candidates->contexts[index].time;
    if (request->has_overlap)
        replace_named_fields(request, index, is_replaced, to);
    merge_ids(candidates, index, context, is_replaced, to);
    if (request->has_overlap)
        memset(is_replaced, 0, request->decoding->schema->categories * sizeof *is_replaced);
    to->count++;
}
