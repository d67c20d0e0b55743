#include "pipeline/loader/source.h"

#include "pipeline/base/memory.h"

#include <isa-l/crc64.h>
#include <stdlib.h>
#include <string.h>

uint64_t cursor_checksum(uint64_t checksum, const void *bytes, size_t size)
{
    return size ? crc64_ecma_refl(checksum, bytes, size) : checksum;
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

void chunk_reset(Chunk *chunk)
{
    chunk->bytes.size = 0;
    chunk->span_count = 0;
    chunk->reasons.size = 0;
    chunk->progress = 0;
    bytes_reserve(&chunk->bytes, 0);
}

void chunk_free(Chunk *chunk)
{
    bytes_free(&chunk->bytes);
    free(chunk->spans);
    bytes_free(&chunk->reasons);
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

void inputs_free(Inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->items[i].state)
            inputs->items[i].source->release(inputs->items[i].state);
        free(inputs->items[i].name);
        free(inputs->items[i].identity);
        strings_free(&inputs->items[i].click_parts);
    }
    free(inputs->items);
    *inputs = (Inputs){0};
}

bool inputs_are_synthetic(const Inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        if (inputs->items[i].synthetic)
            return true;
    return false;
}

void inputs_divide(Inputs *inputs, const Config *config, uint64_t size)
{
    Inputs pieces = {0};
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        if (input->source->divide && input->source->divide(input, config, size, &pieces))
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
