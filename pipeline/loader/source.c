#include "pipeline/loader/source.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t cursor_checksum(uint64_t checksum, const void *bytes, size_t size)
{
    return size ? crc64_ecma_refl(checksum, bytes, size) : checksum;
}

void cursor_add_bytes(Cursor *cursor, const char *bytes, size_t size)
{
    if (cursor->bytes < HEAD_SIZE && cursor->bytes + size >= HEAD_SIZE)
        cursor->head = cursor_checksum(cursor->checksum, bytes, HEAD_SIZE - cursor->bytes);
    cursor->checksum = cursor_checksum(cursor->checksum, bytes, size);
    cursor->bytes += size;
}

Span *chunk_add_span(Chunk *chunk, Part *part, SpanKind kind)
{
    ARRAY_RESERVE(chunk->spans, chunk->span_capacity, chunk->span_count + 1);
    Span *span = &chunk->spans[chunk->span_count++];
    *span = (Span){.part = part,
                   .decoder = part->decoder,
                   .kind = kind,
                   .end = (uint32_t)chunk->bytes.size,
                   .time = NO_TIME};
    return span;
}

Span *chunk_add_bad_span(Chunk *chunk, Part *part, const char *reason)
{
    Span *span = chunk_add_span(chunk, part, SPAN_BAD);
    span->reason = (uint32_t)chunk->reasons.size;
    bytes_append(&chunk->reasons, reason, strlen(reason) + 1);
    return span;
}

static void close_own_decoder(Chunk *chunk)
{
    if (chunk->own_decoder)
        chunk->own_decoder->format->close(chunk->own_decoder);
    chunk->own_decoder = NULL;
}

void chunk_reset(Chunk *chunk)
{
    close_own_decoder(chunk);
    chunk->bytes.size = 0;
    chunk->span_count = 0;
    chunk->reasons.size = 0;
    chunk->progress = 0;
    bytes_reserve(&chunk->bytes, 0);
}

void chunk_free(Chunk *chunk)
{
    close_own_decoder(chunk);
    bytes_free(&chunk->bytes);
    free(chunk->spans);
    bytes_free(&chunk->reasons);
}

bool sink_learn_lines(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    (void)sink, (void)sample, (void)error;
    static const Format LINES = {.boundary = lines_boundary};
    static Decoder decoder = {.format = &LINES};
    part->decoder = &decoder;
    return true;
}

Input *inputs_add(Inputs *inputs, const Source *source, const char *name, const char *identity)
{
    ARRAY_RESERVE(inputs->items, inputs->capacity, inputs->count + 1);
    Input *input = &inputs->items[inputs->count++];
    *input =
        (Input){.source = source, .name = string_copy(name), .identity = string_copy(identity)};
    return input;
}

Input *inputs_add_by_name(Inputs *inputs, const Source *source, const char *name)
{
    Input *input = inputs_add(inputs, source, name, name);
    input->stamp = cursor_checksum(0, name, strlen(name)) | 1;
    return input;
}

void input_free(Input *input)
{
    if (input->state)
        input->source->release(input->state);
    free(input->name);
    free(input->identity);
    strings_free(&input->click_parts);
}

bool inputs_have_endless(const Inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        if (inputs->items[i].endless)
            return true;
    return false;
}

void inputs_free(Inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        input_free(&inputs->items[i]);
    free(inputs->items);
    strings_free(&inputs->empty_places);
    *inputs = (Inputs){0};
}

/* A name that is given twice, or two names that the user has both written out, are meant. */
static bool is_further_link(const Input *input, const Input *earlier)
{
    if (input->is_optional)
        return true;
    return (input->may_be_empty || earlier->may_be_empty) &&
           strcmp(input->name, earlier->name) != 0;
}

void inputs_drop_links(Inputs *inputs, size_t first)
{
    json_t *seen = json_object();
    size_t kept = first;
    for (Input *input = inputs->items + first; input < inputs->items + inputs->count; input++) {
        char key[24];
        snprintf(key, sizeof key, "%" PRIx64, input->node);
        const json_t *index = input->node ? json_object_get(seen, key) : NULL;
        Input *earlier = index ? &inputs->items[json_integer_value(index)] : NULL;
        if (earlier && (earlier->is_optional || is_further_link(input, earlier))) {
            earlier->is_optional &= input->is_optional;
            input_free(input);
            continue;
        }
        json_object_set_new(seen, key, json_count(kept));
        inputs->items[kept++] = *input;
    }
    inputs->count = kept;
    json_decref(seen);
}

bool identity_has_file(const char *identity)
{
    bool exists = file_exists(identity);
    for (const char *const *mark = (const char *const[]){"::", PIECE_SUFFIX, NULL};
         !exists && *mark; mark++) {
        const char *end = strstr(identity, *mark);
        char *path = end ? string_slice(identity, (size_t)(end - identity)) : NULL;
        exists = path && file_exists(path);
        free(path);
    }
    return exists;
}

bool inputs_are_synthetic(const Inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        if (inputs->items[i].synthetic)
            return true;
    return false;
}

bool inputs_divide(Inputs *inputs, const Config *config, uint64_t size, Error *error)
{
    Inputs pieces = {0};
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        size_t before = pieces.count;
        if (input->source->divide && !input->source->divide(input, config, size, &pieces, error)) {
            inputs_free(&pieces);
            return false;
        }
        if (pieces.count > before)
            continue;
        Input *same = inputs_add(&pieces, input->source, input->name, input->identity),
              named = *same;
        *same = *input;
        same->name = named.name;
        same->identity = named.identity;
        input->click_parts = (Strings){0}; /* `same` owns this and the state now */
        input->state = NULL;
    }
    inputs_free(inputs);
    *inputs = pieces;
    return true;
}

uint32_t part_number(const char *name)
{
    const char *slash = strchr(name, '/');
    return slash ? (uint32_t)strtoul(slash + 1, NULL, 10) : 0;
}

bool part_is_own(Partition assigned, const char *name, bool is_joined)
{
    return partition_has(assigned,
                         (is_joined ? 0 : (uint16_t)cursor_checksum(0, name, strcspn(name, "/"))) +
                             (uint64_t)part_number(name));
}

bool input_has_clicks(const Input *input, const char *part)
{
    for (size_t i = 0; i < input->click_parts.count; i++)
        if (!strncmp(part, input->click_parts.items[i], strlen(input->click_parts.items[i])))
            return true;
    return false;
}
